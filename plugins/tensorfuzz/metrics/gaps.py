"""The difference between two arrays. NaN agrees with NaN, and an infinity with itself."""

import math

import numpy as np

from tensorfuzz import Array
from tensorfuzz._outputs import flat


def are_same(ours: Array, theirs: Array) -> Array:
    return np.asarray((ours == theirs) | ((ours != ours) & (theirs != theirs)))


def gaps(ours: Array, theirs: Array) -> Array:
    """Return each element's distance, which is infinite if just one of the two is not finite."""
    common = np.result_type(ours, theirs, np.float64)
    with np.errstate(invalid="ignore"):
        distances = np.abs(np.subtract(ours, theirs, dtype=common))
    if np.isfinite(distances).all():
        return np.asarray(distances)
    return np.where(are_same(ours, theirs), 0, np.where(np.isnan(distances), np.inf, distances))


def relative_error(ours: Array, theirs: Array) -> float:
    """Return the norm of the difference, over that of theirs."""
    if not (finite := np.isfinite(ours) & np.isfinite(theirs)).all():
        if not are_same(ours[~finite], theirs[~finite]).all():
            return np.inf
        ours, theirs = ours[finite], theirs[finite]
    gap = norm(np.subtract(ours, theirs, dtype=np.result_type(ours, theirs, np.float32)))
    return gap / (norm(theirs) or norm(ours) or 1)


def norm(values: Array) -> float:
    row = values.ravel().astype(np.result_type(values, np.float32), copy=False)
    return math.sqrt(np.einsum("i,i", row, row, dtype=float))


def cosine(ours: Array, theirs: Array) -> Array:
    """Return one for each row of a batch."""
    ours, theirs = flat(ours).astype(float), flat(theirs).astype(float)
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    with np.errstate(invalid="ignore"):  # A row of zeros has no direction.
        return np.where((ours == theirs).all(axis=1), 1, (ours * theirs).sum(axis=1) / lengths)


def changed_element(name: str, ours: Array, theirs: Array, at: int) -> str:
    values = (each.ravel()[at : at + 1].tolist()[0] for each in (ours, theirs))
    said, right = (f"{v:.5g}" if isinstance(v, float) else f"{v!r:.80}" for v in values)
    place = f"element {at} of {name!r}" if theirs.size > 1 else repr(name)
    return f"{place} is {said} instead of {right}"


def percent(share: float) -> str:
    """Write a share with two digits."""
    if not math.isfinite(share):
        return "infinitely far"
    return np.format_float_positional(100 * share, 2, fractional=False, trim="-") + "%"


def rounded_up(value: float) -> float:
    """Return the next number that has one significant digit."""
    if not 0 < value < math.inf:
        return value
    unit = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / unit) * unit
