"""The operations in which whole numbers can wrap, by every framework's names."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from tensorfuzz import Array
from tensorfuzz.sdk.inspection import Arithmetic, Place, See

_CASTS = "cast castlike tocopy copy convertelementtype astype"
_SHIFTS = "lshift ilshift leftshift shiftleft bitwiseleftshift"
_ARITHMETIC = (
    "add addv2 addn biasadd sub rsub subtract mul multiply neg negative abs absolute square "
    "squareddifference pow power integerpow addcmul sum reducesum reducesumsquare reducel1 cumsum "
    "prod reduceprod cumprod trace matmul batchmatmulv2 batchmatmulv3 mm bmm addmm mv dot "
    "dotgeneral gemm einsum convolution convgeneraldilated reducewindowsum scatteradd scattermul "
    "indexadd indexput tensorscatteradd segmentsum unsortedsegmentsum scatternd scatterelements"
)


@cache
def _kind(name: str) -> str | None:
    bare = name.lower().replace("_", "").replace("-", "")
    kinds = {"cast": _CASTS, "shift": _SHIFTS, "arithmetic": _ARITHMETIC}
    return next((kind for kind, names in kinds.items() if bare in names.split()), None)


def can_wrap(name: str) -> bool:
    return _kind(name) is not None


def shown(
    see: See,
    name: str,
    key: object,
    place: Callable[[], Place],
    arguments: Sequence[Array],
    result: Array,
    in_float64: Callable[[], Array],
) -> Array | None:
    """Show an operation that `can_wrap`, if it gave whole numbers. Return what is to replace them.

    `in_float64` runs it again with that type in place of the integers that it computes with.
    """
    if result.dtype.kind not in "iu" or not result.size:
        return None
    if _kind(name) == "cast":
        if arguments[0].dtype == result.dtype or arguments[0].dtype.kind not in "iuf":
            return None
        exact, arguments = np.trunc(arguments[0].astype(float)), arguments[:1]
    elif _kind(name) == "shift":
        exact = arguments[0] * 2.0 ** arguments[1].astype(float)
    else:
        exact = in_float64()
    exact = np.broadcast_to(exact, result.shape)
    return see(Arithmetic(place=place, key=key, arguments=arguments, result=result, exact=exact))
