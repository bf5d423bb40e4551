"""Copies from a .pt2 archive only what is known to be data.

torch.export.load unpickles entries, evaluates shape expressions, and pastes names into Python
source. So it gets a new archive in which each of those has been checked or left out.
"""

import ast
import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

_RAW = re.compile(
    r"data/weights/weight_\d+|data/constants/tensor_\d+"
    r"|archive_format|archive_version|byteorder|\.data/version|\.data/serialization_id"
)
_JSON = re.compile(r"models/model\.json|data/(weights|constants)/model_\1_config\.json")
_SAMPLE_INPUTS = "data/sample_inputs/model.pt"
_OPERATOR = re.compile(
    r"torch\.ops\.(aten|prims|quantized_decomposed)\.(?!from_file|save|__(?!\w*(and|or|shift)__))\w+\.\w+"
    r"|torch\.ops\.higher_order\.(cond|while_loop|map_impl|scan|wrap_with_\w+)"
    r"|_operator\.(getitem|add|sub|mul|floordiv|truediv|mod|pow|neg|pos|eq|ne|[lg][et]|and_|or_)"
    r"|torch\._?sym_[a-z]+|math\.(trunc|floor|ceil)"
)
_SYMBOLIC = re.compile(
    r"Symbol|Integer|Rational|Float|Add|Mul|Pow|Max|Min|Mod|PythonMod|(Floor|Ceil|Clean|IntTrue)Div"
    r"|(Trunc|Floor|Ceil)ToInt|ToFloat|FloatTrueDiv|(Une|E)quality|(Strict)?(Less|Greater)Than"
    r"|And|Or|Not|true|false"
)
_NAME = re.compile(r"[\w.+-]*")
# For the keys whose strings are more than names.
_ALLOWED = {
    "target": _OPERATOR,
    "as_operator": _OPERATOR,
    "as_string": re.compile(r"[\w.,>+ -]*"),
    "path_name": re.compile(r"(weight|tensor)_\d+"),
}
_DROPPED: dict[str, Any] = {"metadata": {}, "guards_code": []}


class MayRunCodeError(Exception):
    """Its message names what was found."""


def without_code(path: Path) -> io.BytesIO:
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
        for entry in source.infolist():
            name = entry.filename.partition("/")[2]
            if _RAW.fullmatch(name):
                content = source.read(entry)
            elif _JSON.fullmatch(name):
                content = json.dumps(_vetted(json.loads(source.read(entry)), "")).encode()
            elif name == _SAMPLE_INPUTS:  # A pickle, and of no use here.
                content = b""
            elif name.startswith("extra/"):
                continue
            else:
                raise MayRunCodeError(f"the entry {name!r}")
            target.writestr(f"model/{name}", content)
    copy.seek(0)
    return copy


def _vetted(value: Any, key: str) -> Any:
    if key == "use_pickle" and value:
        raise MayRunCodeError("a pickle")
    if key in _DROPPED and type(value) is type(_DROPPED[key]) and not _describes_tensor(value):
        return _DROPPED[key]
    if isinstance(value, list):
        return [_vetted(each, key) for each in value]
    if isinstance(value, dict):
        allowed = re.compile(r"[su\d*+ -]+") if key == "range_constraints" else _NAME
        return {_matched(name, allowed): _vetted(each, name) for name, each in value.items()}
    if not isinstance(value, str):
        return value
    if key == "expr_str":
        _check_expression(value)
    elif key in ("in_spec", "out_spec"):
        _check_structure(json.loads(value or "[]"))
    else:
        _matched(value, _ALLOWED.get(key, _NAME))
    return value


def _describes_tensor(value: Any) -> bool:
    """A tensor or a weight may itself be called "metadata"."""
    return "sizes" in value or "path_name" in value


def _matched(text: str, allowed: re.Pattern[str]) -> str:
    if not allowed.fullmatch(text):
        raise MayRunCodeError(repr(text[:80]))
    return text


def _check_expression(text: str) -> None:
    plain = ast.Expression | ast.Call | ast.keyword | ast.Load | ast.UnaryOp | ast.USub
    for node in ast.walk(ast.parse(text, mode="eval")):
        if isinstance(node, ast.Name):
            _matched(node.id, _SYMBOLIC)
        elif isinstance(node, ast.Constant):
            _matched(str(node.value), re.compile(r"True|False|[a-z]{1,3}\d+|[\d.e+-]+"))
        elif not isinstance(node, plain):
            raise MayRunCodeError(repr(text[:80]))


def _check_structure(spec: Any) -> None:
    """The nesting of inputs or outputs. An object for a context would name a module to import."""
    if isinstance(spec, list):
        for each in spec:
            _check_structure(each)
    elif isinstance(spec, dict):
        context = json.dumps(spec["context"]).replace('\\"', "")
        _matched(context, re.compile(r'"?[\w.,\[\] -]*"?'))
        _check_structure(spec["children_spec"])
