"""Saying in a few words how stored weights differ from the source's."""

from collections import Counter

import numpy as np

from tensorfuzz import Array
from tensorfuzz.language.weights import limits
from tensorfuzz.language.weights.pairing import Pairing, spread
from tensorfuzz.language.weights.rounding import Rows
from tensorfuzz.language.weights.source import Place

_SAMPLE = 16  # The damaged rows that are looked at.
_MOST = 0.9  # Damage to this share of the rows is said of the whole tensor.
_LISTED = 3
_LEFT_BY_ROUNDING = 0.36  # An RMS error, in steps. Nearest levels leave 0.29.
_LEAST_SHIFT = 0.7  # In steps. A window's mean error is within 0.4 by rounding alone.


def likeness(row: Array, source: Array) -> float:
    """Return the size of the correlation, which neither a scale nor an offset changes."""
    row, source = (each.astype(np.float64) - each.mean() for each in (row, source))
    return float(np.nan_to_num(abs(row @ source) / np.sqrt((row @ row) * (source @ source))))


def explain(pairing: Pairing, damaged: Array) -> tuple[str | None, str]:
    """Return the source tensor that the rows were meant to be, and how they differ from it."""
    stored, partners = pairing.stored, _likely_partners(pairing, damaged)
    source = _likely_source(partners, len(damaged))
    if source is None:
        return None, manner(stored.pick(damaged), None, None)
    meant = np.stack([place.values for place in partners.values()])
    return source, manner(stored.pick(damaged), stored.pick(np.array([*partners])), meant)


def _likely_partners(pairing: Pairing, damaged: Array) -> dict[int, Place]:
    """Return the source rows that some of the damaged rows were meant to be."""
    paired = np.flatnonzero(pairing.owners >= 0)
    partners = {}
    for row in spread(damaged, _SAMPLE).tolist():
        values = pairing.stored.values[row]
        places = pairing.pool.likely(values)
        if paired.size:  # A row has likely kept its place beside its nearest neighbour.
            near = paired[np.argmin(np.abs(paired - row))]
            matrix = pairing.matrices[pairing.owners[near]]
            if 0 <= (beside := pairing.partners[near] + row - near) < len(matrix.rows):
                places.insert(0, Place(matrix, int(beside)))
        best = max(places, key=lambda place: likeness(values, place.values))
        if likeness(values, best.values) >= limits.ALIKE:
            partners[row] = best
    return partners


def _likely_source(partners: dict[int, Place], damaged: int) -> str | None:
    """Return the source tensor that most of the damaged rows looked at resemble."""
    names = Counter(place.matrix.name for place in partners.values())
    most = (name for name, count in names.items() if 2 * count > min(damaged, _SAMPLE))
    return next(most, None)


def manner(stored: Rows, alike: Rows | None, source: Array | None) -> str:
    """Say how the damaged rows differ. Those in `alike` were meant to be the rows of `source`."""
    if not np.isfinite(stored.values).all():
        return "not finite"
    if not stored.values.any():
        return "zero"
    if alike is None or source is None:
        return "unlike the source's"
    values, steps = alike.values.astype(np.float64), alike.steps()
    scale = (values * source).sum() / np.square(source, dtype=np.float64).sum()
    is_rounding_left = _rms((values - scale * source) / steps) <= _LEFT_BY_ROUNDING
    is_little_left = _rms(values - scale * source) < _rms(values - source) / 2
    if (is_rounding_left or is_little_left) and f"{scale:.3g}" != "1":
        return f"{scale:.3g} times the source's"
    errors = (values - source) / steps
    if (np.abs(errors) > limits.FAR_PEAK).any() and not values[np.abs(errors) > 1].any():
        return "zero in part"
    if alike.spacing is not None and _is_offset(errors):
        return "offset by whole steps"
    offset = np.mean(values - source)
    if _rms(values - source - offset) < abs(offset) / 2:
        return f"offset by {offset:.3g}"
    return f"off by up to {np.abs(values - source).max():.2g}"


def phrase(damaged: Array, count: int, noun: str, how: str) -> str:
    """Return words that follow the tensor's name, if all is damaged, and else a clause."""
    if len(damaged) >= _MOST * count:
        return f"is {how}"
    if len(damaged) == 1:
        return f"{noun} {damaged[0]} is {how}"
    if damaged[-1] - damaged[0] == len(damaged) - 1 and len(damaged) > 2:
        return f"{noun}s {damaged[0]} to {damaged[-1]} are {how}"
    listed = [str(row) for row in damaged[:_LISTED]]
    last = f"{len(damaged) - _LISTED:,} more" if len(damaged) > _LISTED else listed.pop()
    return f"{noun}s {', '.join(listed)} and {last} are {how}"


def _is_offset(errors: Array) -> bool:
    """Whether each short block is off by the same all along, as when its zero point is wrong."""
    if errors.shape[-1] % limits.LEAST_BLOCK:
        return False
    blocks = errors.reshape(-1, limits.LEAST_BLOCK)
    shifts = np.median(blocks, axis=1, keepdims=True)
    return bool(np.abs(shifts).max() > _LEAST_SHIFT and _rms(blocks - shifts) < limits.ROW_RMS)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
