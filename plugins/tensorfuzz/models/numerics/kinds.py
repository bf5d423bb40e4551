"""One vocabulary for the operations of TensorFlow, PyTorch and ONNX."""

_SPELLINGS = {
    "add": "addv2",
    "cast": "tocopy",
    "div": "realdiv truediv floordiv floordivide floormod fmod mod remainder xdivy divnonan",
    "log": "log2 log10 log1p xlogy",
    "exp": "expm1 exp2 sinh cosh",
    "reciprocal": "inv",
    "select": "selectv2 where maskedfill",
    "softmax": "logsoftmax safesoftmax maskedsoftmax",
    "sub": "rsub",
    "acos": "asin atanh acosh erfinv",
}
_KINDS = {name: kind for kind, names in _SPELLINGS.items() for name in names.split()}

# Each element of the result depends only on the same element of the arguments.
ELEMENTWISE = {
    *_SPELLINGS.keys() - {"softmax"},
    *("mul", "neg", "abs", "pow", "square", "sqrt", "rsqrt", "tan", "atan2", "lgamma", "identity"),
    *("maximum", "minimum", "squareddifference", "sqrtgrad", "rsqrtgrad", "reciprocalgrad"),
}


def kind_of(operation: str) -> str:
    bare = operation.lower().replace("_", "")
    return "softmax" if "attention" in bare else _KINDS.get(bare, bare)
