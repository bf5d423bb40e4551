"""Finds what a NaN or an infinity should have been, to tell a bug from the mathematics.

The row is run again in float64. If that is not finite either, or hangs on the input's last bit,
the points beside the row are asked whether they lead to one value.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays, Column, Context
from tensorfuzz.metrics.formats import FORMATS, format_of

UNSTABLE, SINGULAR = "unstable", "singular"

_LAST_BITS = 4
"""How many units in the last place an input is moved by, to see whether its value rests on them."""
_SAME_SIZE = 0.5
"""A value that those bits change by less than this share is the input's own."""
_DISTANCES = 10.0 ** -np.arange(1, 6)
"""Of the points beside a row, as shares of each element's size. float32 has no room for less."""
_DIRECTIONS, _DIRECTIONS_IF_LARGE = 6, 2
_CONVERGING, _NOT_CONVERGING = 0.6, 0.9
"""What is left of a gap at a tenth of the distance: 0.32 beside a root, and 1 beside a log."""
_NEAR_ZERO = 1e-4
"""A value of this share of the output's usual size may be all rounding, and still be right."""
_NEGLIGIBLE = 1e-6
"""A gap of this share of the value, or of its usual size, is none. More would hide a slow pole."""


class TrueValue(NamedTuple):
    kind: str
    account: str


class TrueValues:
    """Those of one failing row, which is a batch of one."""

    def __init__(self, context: Context, row: Arrays, seed_ids: Array) -> None:
        assert context.in_float64
        assert context.enforce
        self._run, self._enforce, self._context = context.in_float64, context.enforce, context
        self._row, self._seed_ids = row, seed_ids
        self._count = _DIRECTIONS_IF_LARGE if context.model.is_large else _DIRECTIONS
        self._floats = {
            name: column
            for name, column in context.columns.items()
            if name in row and column.range and column.dtype.kind == "f"
        }
        rng = np.random.default_rng(0)  # A row has one kind, whichever run finds it.
        self._directions = {n: _directions(row[n], self._count, rng) for n in self._floats}
        self._at_the_row = self._run(self._with_last_bits_moved())
        self._beside = cache(lambda *distances: self._run(self._points_beside(distances)))
        self._beside_by_own_size = cache(
            lambda: self._run(self._points_beside(_DISTANCES[-3:].tolist(), by_own_size=True))
        )

    def of(self, name: str, output: Array, is_bad: Array) -> TrueValue | None:
        """Return None if it cannot be told. `is_bad` is a mask of one row of the output."""
        if (at_the_row := self._at_the_row[name]).dtype not in (np.float64, np.complex128):
            return None  # The model has put itself back in its own type.
        usual, largest = self._usual_size(name), self._largest(output)
        value, moved = at_the_row[0][is_bad], at_the_row[1:, is_bad]
        room = _SAME_SIZE * np.abs(value) + _NEAR_ZERO * usual
        is_known = np.isfinite(value) & (np.abs(moved - value) <= room).all(axis=0)
        has_none, source, digits = np.zeros_like(is_known), "by a run in float64", 4
        if not is_known.all():
            # Inside a region that fails, one distance is enough to see that nothing can be told.
            is_alone = np.isfinite(self._beside(_DISTANCES[2])[name][:, is_bad]).all(axis=0)
            if not (is_alone & ~is_known).any():
                return None
            beside = self._beside(*_DISTANCES)[name][:, is_bad]
            beside = beside.reshape(len(_DISTANCES), self._count, -1)
            limit, has_limit, has_none = _limits(beside, usual)
            if (has_limit & ~is_known).any():
                is_pole = self._is_faint_pole(name, is_bad)
                has_limit, has_none = has_limit & ~is_pole, has_none | is_pole
            value, has_none = np.where(is_known, value, limit), has_none & ~is_known
            is_known, source, digits = is_known | has_limit, "by the points beside this input", 3
        too_large = is_known & (np.abs(value) > largest)
        if has_none.any():
            at = _element(name, is_bad, has_none)
            return TrueValue(
                SINGULAR, f"Singular: the points beside this input lead to no one value of {at}"
            )
        if too_large.any():
            at, true = _element(name, is_bad, too_large), value[too_large][0]
            return TrueValue(
                SINGULAR, f"Singular: the true value of {at} is {true:.4g}, too large for its type"
            )
        if not is_known.all():
            return None
        at = _element(name, is_bad, is_known)
        return TrueValue(
            UNSTABLE, f"Unstable: the true value of {at} is {value[0] + 0:.{digits}g}, {source}"
        )

    def _is_faint_pole(self, name: str, is_bad: Array) -> Array:
        """In `1e-6 * log(0)`, moving the factor as far as the 0 hides the pole. With each element
        moved by its own size, the value takes an equal step for each tenth of the distance."""
        beside = self._beside_by_own_size()[name][:, is_bad].reshape(3, self._count, -1)
        first, second = np.diff(beside, axis=0)
        is_even = np.abs(second - first) < (1 - _NOT_CONVERGING) * np.abs(first)
        return np.asarray(
            (is_even & (np.abs(second) > _NEGLIGIBLE * np.abs(beside[2]))).all(axis=0)
        )

    def _with_last_bits_moved(self) -> Arrays:
        """Return the row itself, and then some that rounding could as well have given."""
        steps = {}
        for name, directions in self._directions.items():
            values, floats = self._row[name], format_of(self._row[name].dtype.name)
            step = _LAST_BITS * floats.eps * np.abs(values, dtype=float) * np.sign(directions)
            # Most runtimes read a denormal as 0.
            steps[name] = np.where(np.abs(values) < floats.tiny, -values, step)
        moved = self._moved(steps, self._count)
        return {name: np.concatenate([self._row[name], moved[name]]) for name in self._row}

    def _points_beside(self, distances: Sequence[float], by_own_size: bool = False) -> Arrays:
        """Return a row in each direction, at each distance from the farthest to the nearest."""
        steps = {}
        for name, column in self._floats.items():
            own, sizes = np.abs(self._row[name], dtype=float), _sizes(self._row[name], column)
            step = np.where(by_own_size & (own > 0), own, sizes) * self._directions[name]
            steps[name] = np.concatenate([distance * step for distance in distances])
        count = len(distances) * self._count
        # An element at the end of its range goes the other way.
        tried = self._moved(steps, count)
        for name, step in steps.items():
            step[np.abs(tried[name] - self._row[name]) < np.abs(step) / 2] *= -1
        return self._moved(steps, count)

    def _moved(self, steps: Mapping[str, Array], count: int) -> Arrays:
        """A row that cannot be held to the limits stays where it was, and so tells nothing."""
        rows = {name: column.repeat(count, axis=0) for name, column in self._row.items()}
        moved = {name: (rows[name] + step).astype(rows[name].dtype) for name, step in steps.items()}
        limited, is_valid = self._enforce(rows | moved, self._seed_ids.repeat(count))
        for name, column in rows.items():
            column[is_valid] = limited[name][is_valid]
        return rows

    def _usual_size(self, name: str) -> float:
        sizes = np.abs(self._context.seed_outputs.get(name, np.zeros(0)))
        sizes = sizes[np.isfinite(sizes)]
        return float(np.median(sizes)) if sizes.size else 0

    def _largest(self, output: Array) -> float:
        """A low-precision copy may give its results as float32."""
        types = (output.real.dtype.name, self._context.model.precision)
        return min((FORMATS[name].max for name in types if name in FORMATS), default=np.inf)


def _directions(row: Array, count: int, rng: np.random.Generator) -> Array:
    """Return opposite pairs, in which no element stays still."""
    shape = (count // 2, *row.shape[1:])
    half = rng.uniform(0.3, 1, shape) * rng.choice([-1, 1], shape)
    return np.concatenate([half, -half])


def _sizes(row: Array, column: Column) -> Array:
    """An element near 0 has no size of its own, so it takes 1, or its range's if that is less."""
    assert column.range
    width = np.minimum(np.subtract(column.range.high, column.range.low), column.max_change or 1)
    return np.asarray(np.maximum(np.abs(row, dtype=float), np.minimum(width, 1)))


def _limits(beside: Array, usual: float) -> tuple[Array, Array, Array]:
    """From `(distances, directions, elements)`, return each element's limit, and masks of those
    that surely have one and of those that surely have none."""
    # Very near the row, the rounding of the inputs themselves may be enough to make a NaN.
    while len(beside) > 3 and not np.isfinite(beside[-3:]).all():
        beside = beside[:-1]
    far, middle, near = beside[-3:]
    limit = near.mean(axis=0)
    first, second = (np.abs(step).max(axis=0) for step in (middle - far, near - middle))
    earlier, spread = (np.abs(each - each.mean(axis=0)).max(axis=0) for each in (middle, near))
    negligible = _NEGLIGIBLE * np.maximum(np.abs(limit), usual)
    settles = second <= _CONVERGING * first + negligible
    agrees = spread <= _CONVERGING * earlier + negligible
    grows = (second >= _NOT_CONVERGING * first) & (np.abs(near) > np.abs(middle)).any(axis=0)
    parts = spread >= _NOT_CONVERGING * earlier
    is_finite = np.isfinite(beside[-3:]).all(axis=(0, 1))
    has_none = (grows & ~settles) | (parts & ~agrees)
    # A limit that is no larger than the last step towards it is as likely 0.
    limit = np.where(np.abs(limit) <= second, 0, limit)
    return limit, is_finite & settles & agrees, is_finite & has_none


def _element(name: str, is_bad: Array, chosen: Array) -> str:
    if is_bad.size == 1:
        return name
    return f"{name}{np.argwhere(is_bad)[chosen.argmax()].tolist()}"
