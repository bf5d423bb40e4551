"""Decides whether a suspect gradient is wrong, or only at a kink, at a jump or lost in rounding.

Over several steps in a row, the slopes on both sides must settle on one value that is not the
gradient. No smaller step may speak against that value. Then the backward pass is asked at points
all around, which shows the kinks that no single element's steps can.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz._outputs import take
from tensorfuzz.objectives.gradients.differences import Points, Suspect

_ONLY = np.zeros(1, int)
_LARGEST_STEP, _MOST_STEPS = 0.73 * 16, 56
_TOO_LARGE = 7  # So many of the first steps can only clear a suspect.
_SETTLED = 3
_AGREEMENT = 8  # How much nearer the slopes are to one another than to the gradient.
_NEIGHBOURS = 16
_NEAREST = 1e-15  # Of an input's usual size. Its square is still a number in float32.
_LARGEST_SLOPE = 1e30


class Mismatch(NamedTuple):
    name: str
    element: int
    gradient: float
    slope: float
    step: float
    is_isolated: bool
    """The gradient is right at the points around this one."""


def mismatch(
    point: Points, suspect: Suspect, in_float64: Callable[[Arrays], Arrays | None]
) -> Mismatch | None:
    """`point` holds one row."""
    name, element = suspect.name, suspect.element
    gradient = float(point.slopes[name][0, element])
    if not (settled := _settled_slope(point, name, element, gradient)):
        return None
    found = Mismatch(name, element, gradient, *settled, is_isolated=False)
    if not np.isfinite(gradient):
        return found
    is_isolated = _is_isolated(point, found)
    if is_isolated is None or _is_rounding(point, found, in_float64):
        return None
    return found._replace(is_isolated=is_isolated)


def _settled_slope(
    point: Points, name: str, element: int, gradient: float
) -> tuple[float, float] | None:
    """Return a slope that is not the gradient, and the smallest step that shows it."""
    size = point.size_of(name, _ONLY, np.array([element]))[0]
    value = abs(float(point.rows[name].ravel()[element]))
    steps = size * _LARGEST_STEP / 2.0 ** np.arange(_MOST_STEPS)
    steps = steps[steps > 2 * point.scales.eps * (value or size)]
    at = np.zeros(len(steps), int)
    sides, steps, has_moved = point.one_sided(name, at, at + element, steps)
    noise = point.noise(_ONLY, np.max(has_moved[_TOO_LARGE:], axis=0)[None])[0]
    for last in reversed(range(_TOO_LARGE + _SETTLED - 1, len(steps))):
        window = sides[:, last + 1 - _SETTLED : last + 1]
        slope, doubt = float(window.mean()), noise / steps[last]
        gap = abs(gradient - slope) if np.isfinite(gradient) else max(abs(slope), 2 * doubt)
        if not (gap > doubt and np.abs(window - slope).max() < gap / _AGREEMENT):
            continue
        is_near = gap <= point.allowed(_ONLY, np.array(gradient), np.array(slope))[0]
        if (is_near and np.isfinite(gradient)) or abs(slope) > _LARGEST_SLOPE:
            return None
        finer = np.abs(sides[:, last:] - slope) - noise / steps[last:]
        # Rounding inside the function makes stairs, and large steps then show the true slope.
        agrees = np.abs(sides[:, :last].mean(axis=0) - gradient) < gap / _AGREEMENT
        is_stairs = (agrees[1:] & agrees[:-1]).any() and abs(gradient) > abs(slope)
        if (finer < gap / 2).all() and not (is_stairs and _has_jumps(sides[:, :last], gradient)):
            return slope, float(steps[last])
        return None
    return None


def _has_jumps(sides: Array, gradient: float) -> bool:
    """On stairs, some step only just reaches the next one, and so is steeper than the gradient."""
    return bool((np.abs(sides) >= abs(gradient)).any())


def _is_isolated(point: Points, found: Mismatch) -> bool | None:
    """Tell whether the gradient is right all around, or wrong all around. None if it is neither."""
    rng, rows = np.random.default_rng(0), take(point.rows, [0] * (_NEIGHBOURS + 2))
    farthest = found.step / 16 / point.size_of(found.name, _ONLY, np.array([found.element]))[0]
    shares = np.geomspace(farthest, _NEAREST, _NEIGHBOURS)
    for name in point.function.wanted:
        near = rows[name][:_NEIGHBOURS].reshape(_NEIGHBOURS, -1)
        sizes = shares[:, None] * np.fmax(np.abs(near), point.scales.inputs[name])
        signs = rng.choice([-1, 1], near.shape)
        signs[::2][near[::2] == 0] = 1  # Many functions end at 0.
        moves = np.fmax(sizes, np.spacing(np.abs(near))) * rng.uniform(1, 4, near.shape) * signs
        rows[name][:_NEIGHBOURS] = (near + moves).reshape(rows[name][:_NEIGHBOURS].shape)
    ends, steps = np.zeros(2, int), found.step * np.array([-1, 1])
    rows[found.name][_NEIGHBOURS:] = point.stepped(found.name, ends, ends + found.element, steps)[
        0
    ][found.name]
    valid = np.flatnonzero(~np.isnan(point.function.values(rows, point.layout)).any(axis=1))
    if len(valid) < _NEIGHBOURS // 4:
        return None
    incoming = point.incoming.repeat(len(valid), axis=0)
    slopes = point.function.slopes(take(rows, valid), point.layout, incoming)
    gap = abs(found.gradient - found.slope)
    is_right = np.abs(slopes[found.name][:, found.element] - found.slope) < gap / 2
    if not is_right.any():
        return False
    # Where many values tie, as in a median, each direction has a gradient of its own.
    spread = np.ptp(np.hstack([*slopes.values()])[valid < _NEIGHBOURS], axis=0).max()
    return True if is_right.all() and spread < gap / 2 else None


def _is_rounding(
    point: Points, found: Mismatch, in_float64: Callable[[Arrays], Arrays | None]
) -> bool:
    """Tell whether it is the forward pass that is off, as more digits would show."""
    ends, steps = np.zeros(2, int), found.step * np.array([-1, 1])
    rows, taken = point.stepped(found.name, ends, ends + found.element, steps)
    sides = []
    for at in range(2):
        if (
            not (outputs := in_float64(take(rows, [at])))
            or not point.layout.keys() <= outputs.keys()
        ):
            return False
        sides.append(np.hstack([outputs[name].ravel() for name in point.layout]))
    if any(len(each) != point.incoming.size for each in sides):
        return False
    changes = np.where(sides[0] == sides[1], 0, sides[1] - sides[0])
    slope = changes @ point.incoming[0] / (taken[1] - taken[0])
    return bool(abs(slope - found.gradient) < abs(found.slope - found.gradient) / 2)
