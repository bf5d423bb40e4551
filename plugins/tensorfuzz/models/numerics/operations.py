"""The one table of operations: their edges, a hint for their faults, and each framework's names."""

from collections.abc import Mapping
from functools import cache, partial
from typing import NamedTuple

from tensorfuzz.models.numerics import edges
from tensorfuzz.models.numerics.edges import RESULT, Rule, above, nonzero


class Operation(NamedTuple):
    names: Mapping[str, str]
    """By framework, or under "all". Case and underscores do not count."""
    edges: Rule | None
    hint: str | None
    limited: bool
    """Its value or its gradient stops being finite somewhere, in any format."""
    elementwise: bool

    @property
    def kind(self) -> str:
        return self.names["all"].partition(" ")[0]


def _row(
    limited: bool,
    elementwise: bool,
    names: str,
    rule: Rule | None = None,
    hint: str = "",
    **own: str,
) -> Operation:
    return Operation({"all": names, **own}, rule, hint or None, limited, elementwise)


_limited, _limited_mixing = partial(_row, True, True), partial(_row, True, False)
_plain, _plain_mixing = partial(_row, False, True), partial(_row, False, False)

_LOG = (
    "Clip the argument above 0. For a probability, work from the logits instead, with "
    "log_softmax or a loss that takes logits."
)
_EXP = "Subtract the maximum first, as softmax and logsumexp do, or clip the argument."
_ROUNDING = "Rounding can carry a value just past the edge, so clip the argument."
_EPSILON = "Add an epsilon that the type can hold, and clip the argument above 0."
_DIVISOR = "Keep the divisor away from 0, with an epsilon that its type can hold."
_POWER = "A fractional power needs a base of 0 or more, and a negative one a base that is not 0."
_MASKED = (
    "A row with every entry masked has no softmax. Leave one entry open, or mask with a large "
    "finite number."
)
_SOFTMAX = _plain_mixing("softmax", edges.softmax, _MASKED, torch="safe_softmax masked_softmax")
_TABLE = (
    _limited("log log2 log10", above(0), _LOG),
    _limited("log1p", above(-1), _LOG),
    _limited("xlogy", above(0, position=1), _LOG),
    _limited("xlog1py", above(-1, position=1), _LOG),
    _limited("sqrt", above(0), _ROUNDING),
    _limited("rsqrt", above(0), _EPSILON),
    _limited("lgamma digamma", above(0), torch="gammaln"),
    _limited("acos asin atanh erfinv", edges.within_one, _ROUNDING, torch="arccos arcsin arctanh"),
    _limited("acosh", above(1), _ROUNDING, torch="arccosh"),
    _limited("exp expm1", edges.exponential, _EXP),
    _limited("sinh cosh", partial(edges.exponential, size=abs), _EXP),
    _limited("exp2", edges.overflow, _EXP, torch="rpow"),
    _limited("pow", edges.power, _POWER, torch="ipow float_power"),
    _limited(
        "div mod fmod remainder floordiv",
        nonzero("divisor", 1),
        _DIVISOR,
        tensorflow="RealDiv FloorMod Xdivy",
        torch="truediv itruediv divide true_divide floor_divide",
    ),
    _limited(
        "reciprocal", nonzero("argument", 0), _DIVISOR, tensorflow="Inv", torch="rdiv rtruediv"
    ),
    _limited("tan", edges.tangent),
    _limited("angle", nonzero("argument", 0)),
    _limited("atan2", nonzero("two arguments", 0, 1), torch="arctan2"),
    _limited_mixing(
        "norm",
        nonzero("norm", RESULT),
        tensorflow="EuclideanNorm",
        torch="vector_norm matrix_norm",
        onnx="ReduceL2",
    ),
    _limited_mixing("std", nonzero("std", RESULT)),
    _limited_mixing("normalize", edges.length, _DIVISOR),
    _limited_mixing("cholesky", edges.pivots),
    _limited_mixing(
        "prod cumprod det",
        edges.overflow,
        tensorflow="MatrixDeterminant MatrixInverse MatrixSolve",
        torch="inv inverse solve",
        onnx="ReduceProd",
    ),
    _plain("sigmoid", edges.sigmoid, torch="expit"),
    _plain("tanh", edges.tanh),
    _SOFTMAX,
    _plain_mixing("log_softmax", edges.masking, _MASKED),
    _plain("cast", edges.cast, torch="to to_copy type type_as half float"),
    _plain("mul square squared_difference", edges.early_overflow, torch="rmul imul multiply"),
    _plain_mixing(
        "matmul conv conv1d conv2d conv3d linear einsum sum cumsum",
        edges.early_overflow,
        tensorflow="BatchMatMul BatchMatMulV2 BatchMatMulV3 AddN DepthwiseConv2dNative",
        torch="mm bmm addmm baddbmm convolution",
        onnx="Gemm ReduceSum ReduceSumSquare",
    ),
    _plain(
        "add sub neg abs where maximum minimum identity",
        tensorflow="AddV2 Select SelectV2 DivNoNan SqrtGrad RsqrtGrad ReciprocalGrad",
        torch="radd iadd rsub masked_fill",
    ),
)


@cache
def find(framework: str, name: str) -> Operation:
    if "attention" in (bare := _bare(name)):  # Its softmax is inside it, out of reach.
        return _SOFTMAX._replace(edges=None)
    for row in _TABLE:
        if bare in _bare(f"{row.names['all']} {row.names.get(framework, '')}").split():
            return row
    return _plain_mixing(name)


def _bare(name: str) -> str:
    return name.lower().replace("_", "")
