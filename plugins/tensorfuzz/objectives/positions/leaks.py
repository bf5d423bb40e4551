"""Measures how far a row's results move when positions change that should not count."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays, Context
from tensorfuzz._outputs import flat, take
from tensorfuzz.metrics import thresholds, tolerances
from tensorfuzz.metrics.gaps import gaps
from tensorfuzz.objectives.positions.axis import PositionAxis, spread
from tensorfuzz.sdk import row_count

_LAST_PLACES = 4
_BEYOND_ROUNDING = 8


class Trial(NamedTuple):
    """Rows, and others that must give the same results at the positions that are `counted`."""

    rows: Arrays
    others: Arrays
    counted: Array

    def take(self, at: list[int]) -> "Trial":
        return Trial(take(self.rows, at), take(self.others, at), self.counted[at])


class Leaks:
    """`real_shapes` gives, for a count of positions, the shapes of the resampled outputs."""

    def __init__(
        self,
        context: Context,
        axis: PositionAxis,
        names: list[str],
        rtol: float | None,
        real_shapes: Callable[[Arrays, int], Mapping[str, tuple[int, ...]]] | None = None,
    ) -> None:
        self._axis, self._names, self._real_shapes = axis, names, real_shapes
        self._floats = [n for n, c in context.columns.items() if c.mutated and c.dtype.kind == "f"]
        self._rtols, self._usual, model = {}, {}, context.model
        least = thresholds.LARGE_SHIFT_IF_QUANTISED if model.precision == "int8" else 0
        if model.coupling == "quantisation scales":
            least = thresholds.SHIFT_BY_DESIGN[model.coupling]
        for name in names:
            output = context.seed_outputs[name]
            floats = tolerances.coarsest_format(context, output, output, with_reference=False)
            own = rtol or max(thresholds.RTOLS[floats.name], thresholds.LEAK, least)
            self._rtols[name] = own if output.dtype.kind == "f" else 0
            self._usual[name] = float(np.median(largest_sizes(output)))

    def sizes(self, trial: Trial, usual: Arrays | None = None) -> Array:
        """Return each row's largest change, where 1 is the most that is allowed.

        It is NaN for a row that the model refuses.
        """
        usual = usual or self._axis.run(trial.rows)
        other = usual and self._axis.run(trial.others)
        count = row_count(trial.rows)
        if (
            usual
            and other
            and all(o[n].dtype != object for o in (usual, other) for n in self._names)
        ):
            changes = [self._changes(name, usual, other, trial) for name in self._names]
            return np.asarray(np.max([flat(each).max(axis=1, initial=0) for each in changes], 0))
        if count == 1:
            return np.full(1, np.nan)
        return np.hstack([self.sizes(trial.take([at])) for at in range(count)])

    def account(self, trial: Trial) -> str | None:
        """Describe the leak in one row, unless a change in the inputs' last digits does as much."""
        usual, other = self._axis.run(trial.rows), self._axis.run(trial.others)
        if not (usual and other):
            return None
        changes = {name: self._changes(name, usual, other, trial) for name in self._names}
        name = max(changes, key=lambda each: changes[each].max(initial=0))
        if (largest := changes[name].max(initial=0)) <= 1:
            return None
        if (
            largest
            <= _BEYOND_ROUNDING * self.sizes(trial._replace(others=self._nudged(trial.rows)))[0]
        ):
            return None
        at = np.unravel_index(changes[name].argmax(), changes[name].shape)
        element = name + (f"[{', '.join(map(str, at[1:]))}]" if at[1:] else "")
        return f"{element} is {float(other[name][at]):.5g} instead of {float(usual[name][at]):.5g}"

    def is_random(self, row: Arrays) -> bool:
        return bool(self.sizes(Trial(row, row, self._axis.real(row)))[0] > 1)

    def _nudged(self, rows: Arrays) -> Arrays:
        rng, nudged = np.random.default_rng(0), dict(rows)
        for name in self._floats:
            column = rows[name]
            moves = rng.integers(_LAST_PLACES + 1, size=column.shape) * np.spacing(column)
            nudged[name] = np.where(column % 1 == 0, column, column - moves).astype(column.dtype)
        return nudged

    def _changes(self, name: str, usual: Arrays, other: Arrays, trial: Trial) -> Array:
        shared = tuple(map(slice, np.minimum(usual[name].shape, other[name].shape)))
        before, after = usual[name][shared].astype(float), other[name][shared].astype(float)
        counts = np.ones(before.shape, bool)
        for at in self._axis.outputs[name]:
            counts &= spread(trial.counted[:, : before.shape[1 + at]], 1 + at, before.ndim)
        if name in self._axis.resampled and self._real_shapes:
            counts[:] = False
            for row, length in enumerate(trial.counted.sum(axis=1).tolist()):
                if shape := self._real_shapes(take(trial.rows, [row]), length).get(name):
                    counts[row][tuple(map(slice, shape))] = True
        peaks = np.fmax(largest_sizes(np.where(counts, before, 0)), self._usual[name])
        allowed = self._rtols[name] * peaks + thresholds.SHIFT_OF_ZEROS
        shares = gaps(after, before) / allowed.reshape(-1, *[1] * (before.ndim - 1))
        return np.where(counts, shares, 0)


def largest_sizes(column: Array) -> Array:
    """A masked logit is no measure of the others' size."""
    values = flat(column).astype(float)
    counts = (values > -thresholds.LEAST_MASK) & np.isfinite(values)
    return np.asarray(np.where(counts, np.abs(values), 0).max(axis=1, initial=0))
