"""The one table of operations: their edges, a hint for their faults, and each framework's names."""

from collections.abc import Mapping
from enum import Enum, auto
from functools import cache, partial
from typing import NamedTuple

from tensorfuzz.models.numerics import edges, hints
from tensorfuzz.models.numerics.edges import RESULT, Rule, above, nonzero


class Role(Enum):
    """What a step of a walk does to the values that it reads."""

    INPUT = auto()
    QUANTISER = auto()
    CAST = auto()
    """It changes their type."""
    COPY = auto()
    """It changes nothing at all."""
    MOVE = auto()
    """It picks or arranges them."""
    ADDITION = auto()
    ARITHMETIC = auto()
    """It subtracts, multiplies or divides, element by element."""
    PRODUCT = auto()
    """It adds up many products, in an order that each runtime chooses for itself."""
    OTHER = auto()

    @property
    def keeps_values(self) -> bool:
        return self in (Role.INPUT, Role.QUANTISER, Role.CAST, Role.COPY)


class Operation(NamedTuple):
    names: Mapping[str, str]
    """By framework, or under "all". Case and underscores do not count."""
    edges: Rule | None
    hint: hints.Hint | None
    limited: bool
    """Its value or its gradient stops being finite somewhere, in any format."""
    elementwise: bool
    decision: str | None = None
    """Its part in a decision, if it can have one. decisions.py has a method for each."""

    @property
    def kind(self) -> str:
        return self.names["all"].partition(" ")[0]


def _row(
    limited: bool,
    elementwise: bool,
    names: str,
    rule: Rule | None = None,
    hint: hints.Hint | None = None,
    **own: str,
) -> Operation:
    return Operation({"all": names, **own}, rule, hint, limited, elementwise)


_limited, _limited_mixing = partial(_row, True, True), partial(_row, True, False)
_plain, _plain_mixing = partial(_row, False, True), partial(_row, False, False)

_SOFTMAX = _plain_mixing(
    "softmax", edges.softmax, hints.masked, torch="safe_softmax masked_softmax"
)
_TABLE = (
    _limited("log log2 log10", above(0), hints.logarithm),
    _limited("log1p", above(-1), hints.logarithm),
    _limited("xlogy", above(0, position=1), hints.logarithm),
    _limited("xlog1py", above(-1, position=1), hints.logarithm),
    _limited("sqrt", above(0), hints.root),
    _limited("rsqrt", above(0), hints.epsilon),
    _limited("lgamma digamma", above(0), torch="gammaln"),
    _limited(
        "acos asin atanh erfinv",
        edges.within_one,
        hints.inverse_function,
        torch="arccos arcsin arctanh",
    ),
    _limited("acosh", above(1), hints.inverse_function, torch="arccosh"),
    _limited("exp expm1", edges.exponential, hints.exponential),
    _limited("sinh cosh", partial(edges.exponential, size=abs), hints.exponential),
    _limited("exp2", edges.overflow, hints.exponential, torch="rpow"),
    _limited("pow", edges.power, hints.power, torch="ipow float_power", jax="integer_pow"),
    _limited(
        "div mod fmod remainder floordiv",
        nonzero("divisor", 1),
        hints.divisor,
        tensorflow="RealDiv FloorMod Xdivy",
        torch="truediv itruediv divide true_divide floor_divide",
        jax="rem",
    ),
    _limited(
        "reciprocal", nonzero("argument", 0), hints.divisor, tensorflow="Inv", torch="rdiv rtruediv"
    ),
    _limited("tan", edges.tangent),
    _limited("angle", nonzero("argument", 0), hints.length),
    _limited("atan2", nonzero("two arguments", 0, 1), hints.length, torch="arctan2"),
    _limited_mixing(
        "norm",
        nonzero("norm", RESULT),
        hints.length,
        tensorflow="EuclideanNorm",
        torch="vector_norm matrix_norm",
        onnx="ReduceL2",
    ),
    _limited_mixing("std", nonzero("std", RESULT)),
    _limited_mixing("normalize", edges.length, hints.divisor, torch="rms_norm"),
    _limited_mixing("cosine_similarity", edges.lengths, hints.divisor),
    _limited_mixing("layer_norm group_norm instance_norm", edges.spread, hints.epsilon),
    _limited_mixing("cdist pdist dist pairwise_distance", nonzero("distance", RESULT)),
    _limited("logit binary_cross_entropy", edges.within_unit, hints.logarithm),
    _limited_mixing("kl_div", above(0, position=1, what="target"), hints.logarithm),
    _limited_mixing("gaussian_nll_loss", above(0, position=2, what="variance"), hints.epsilon),
    _limited_mixing("poisson_nll_loss", edges.exponential, hints.exponential),
    _limited_mixing("eigh svd", edges.gaps, hints.equal_values, tensorflow="SelfAdjointEigV2"),
    _limited_mixing("logdet slogdet", edges.singularity),
    _limited_mixing("cholesky", edges.pivots),
    _limited_mixing(
        "prod cumprod det",
        edges.overflow,
        tensorflow="MatrixDeterminant MatrixInverse MatrixSolve",
        torch="inv inverse solve pinv pinverse solve_triangular cholesky_solve matrix_exp",
        jax="reduce_prod triangular_solve",
        onnx="ReduceProd",
    ),
    _plain("sigmoid", edges.sigmoid, torch="expit", jax="logistic"),
    _plain("tanh", edges.tanh),
    _SOFTMAX,
    _plain_mixing("log_softmax", edges.masking, hints.masked, torch="logsumexp cross_entropy"),
    _plain(
        "cast", edges.cast, torch="to to_copy type type_as half float", jax="convert_element_type"
    ),
    _plain("mul square squared_difference", edges.early_overflow, torch="rmul imul multiply"),
    _plain_mixing(
        "matmul conv conv1d conv2d conv3d linear einsum sum cumsum",
        edges.early_overflow,
        tensorflow="BatchMatMul BatchMatMulV2 BatchMatMulV3 AddN DepthwiseConv2dNative",
        torch="mm bmm addmm baddbmm convolution",
        onnx="Gemm ReduceSum ReduceSumSquare",
        jax="dot_general conv_general_dilated reduce_sum",
    ),
    _plain(
        "add sub neg abs where maximum minimum identity",
        tensorflow="AddV2 Select SelectV2 DivNoNan SqrtGrad RsqrtGrad ReciprocalGrad",
        torch="radd iadd rsub masked_fill",
        jax="add_any select_n max min copy",
    ),
)
# No two frameworks give one of these names different meanings, so they share the lists.
_DECISIONS = {
    "compare": "greater greater_equal GreaterOrEqual gt ge less less_equal LessOrEqual lt le "
    "equal eq not_equal ne isclose",
    "both": "and logical_and bitwise_and iand rand",
    "either": "or logical_or bitwise_or ior ror",
    "negate": "not logical_not bitwise_not invert",
    "every": "all reduce_and",
    "some": "any reduce_or",
    "product": "mul imul rmul multiply",
    "least": "prod reduce_prod reduce_min amin",
    "most": "reduce_max amax",
    "total": "sum reduce_sum mean reduce_mean",
    "move": "reshape view flatten squeeze unsqueeze expand_dims broadcast_in_dim expand identity "
    "getitem float double half bool clone contiguous detach stop_gradient copy",
    "cast": "cast to to_copy type type_as long int astype convert_element_type",
    "whole": "floor ceil round rint trunc",
    "branch": "where select select_v2 select_n if stateless_if cond masked_fill item",
    "clip": "clip clamp clip_by_value hardtanh",
    "larger": "maximum max clamp_min fmax",
    "smaller": "minimum min clamp_max fmin",
    "largest": "argmax top_k TopKV2",
    "smallest": "argmin",
    "bin": "bucketize digitize",
    "activation": "relu relu6 leaky_relu prelu elu selu celu gelu silu swish mish hardswish "
    "hardsigmoid softplus sigmoid logistic tanh erf",
    "add": "add add_v2 radd iadd sub subtract rsub isub",
    "distance": "var std cdist pdist dist pairwise_distance det dot cumsum",
}
_ROLES = {
    Role.INPUT: "input placeholder",
    Role.QUANTISER: "quantize QuantizeLinear DynamicQuantizeLinear",
    Role.CAST: "cast CastLike to_copy convert_element_type dequantize",
    Role.COPY: "identity clone copy",
    Role.MOVE: "reshape view unsafe_view flatten squeeze unsqueeze expand_dims expand transpose "
    "permute slice strided_slice select split split_v split_with_sizes unbind unpack gather "
    "gather_v2 index index_select concat concat_v2 concatenation concatenate cat stack pack",
    Role.ADDITION: "add add_v2 bias_add",
    Role.ARITHMETIC: "sub mul div real_div",
    Role.PRODUCT: "matmul batch_matmul BatchMatMulV2 BatchMatMulV3 FusedMatMul mm bmm addmm "
    "baddbmm mv addmv dot dot_general gemm FusedGemm linear fully_connected einsum conv conv2d "
    "conv3d convolution conv_general_dilated ConvTranspose transpose_conv FusedConv "
    "depthwise_conv2d DepthwiseConv2dNative Conv2DBackpropInput lstm gru rnn mkldnn_rnn_layer",
}


@cache
def find(framework: str, name: str) -> Operation:
    parts = (part for part, names in _DECISIONS.items() if _bare(name) in _bare(names).split())
    return _row_of(framework, name)._replace(decision=next(parts, None))


@cache
def role_of(name: str) -> Role:
    """Any framework's name will do, so an outside back end's steps have roles too."""
    if _is_attention(name):
        return Role.PRODUCT
    roles = (role for role, names in _ROLES.items() if _bare(name) in _bare(names).split())
    return next(roles, Role.OTHER)


def _row_of(framework: str, name: str) -> Operation:
    if _is_attention(name):  # Its softmax is inside it, out of reach.
        return _SOFTMAX._replace(edges=None)
    for row in _TABLE:
        if _bare(name) in _bare(f"{row.names['all']} {row.names.get(framework, '')}").split():
            return row
    return _plain_mixing(name)


def _is_attention(name: str) -> bool:
    """Each runtime has several fused forms of it."""
    return "attention" in _bare(name)


def _bare(name: str) -> str:
    return name.lower().replace("_", "")
