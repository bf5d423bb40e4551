"""Which elements of a whole-number result have wrapped."""

from dataclasses import replace

import numpy as np

from tensorfuzz import Array
from tensorfuzz.sdk.inspection import Arithmetic

_FLOAT64_ROUNDING = 2.0**-40  # With room for a long sum.


def wrapped(found: Arithmetic) -> Array:
    """Float64 cannot tell the largest int64 from the next number, so results must differ too."""
    exact, ends = found.exact, np.iinfo(found.result.dtype)
    is_outside = (exact >= float(ends.max)) | (exact <= float(ends.min))
    differs = np.abs(exact - found.result) > _FLOAT64_ROUNDING * np.abs(exact)
    # An infinity or NaN that comes from a float is that float's own fault.
    is_from_floats = any(each.dtype.kind == "f" for each in found.arguments)
    return np.asarray(is_outside & (differs | (np.isinf(exact) & (not is_from_floats))))


def unwrapped(found: Arithmetic) -> Array:
    """Return the result with the nearest valid value, or else another, wherever it has wrapped."""
    result, ends = found.result, np.iinfo(found.result.dtype)
    low, high = np.array([ends.min, ends.max], result.dtype)
    nearest = np.where(found.exact > 0, high, low)
    return np.where(
        wrapped(found), np.where(nearest == result, np.invert(nearest), nearest), result
    )


def kept(found: Arithmetic) -> Arithmetic:
    """The model may yet overwrite the arrays."""
    arguments = [each.copy() for each in found.arguments]
    return replace(found, arguments=arguments, result=found.result.copy())


def by_row(values: Array, rows: int) -> Array:
    """A result that cannot be split among the rows counts for each of them."""
    if values.ndim and not len(values) % rows:
        return values.reshape(rows, -1)
    return np.broadcast_to(values.ravel(), (rows, values.size))


def account(found: Arithmetic) -> str:
    result, ends = found.result, np.iinfo(found.result.dtype)
    at = np.unravel_index(wrapped(found).argmax(), result.shape)
    exact = f"{found.exact[at]:.0f}" if abs(found.exact[at]) < 2**53 else f"{found.exact[at]:.4g}"
    text = (
        f"the result is {result[at]} instead of {exact}, since {result.dtype} "
        f"holds {ends.min:,} to {ends.max:,}"
    )
    if len(found.arguments) != 2 or any(a.shape not in ((), result.shape) for a in found.arguments):
        return text
    left, right = (float(each[at] if each.ndim else each) for each in found.arguments)
    signs = {left + right: "+", left - right: "-", left * right: "*"}
    sign = signs.get(float(found.exact[at]))
    return f"for {left:.17g} {sign} {right:.17g}, {text}" if sign else text
