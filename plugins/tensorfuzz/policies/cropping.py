"""Cuts a failing row down to the smallest size at which it still fails."""

from collections.abc import Callable
from dataclasses import replace

from tensorfuzz import Axis
from tensorfuzz.engine import Example, RowLimits
from tensorfuzz.policies import columns

# A failure may come and go with the size, as at odd ones. So the smallest are tried in turn.
_SIZES_IN_TURN = 16
_SHARE_OF_BUDGET = 0.6


def smallest(
    row: Example,
    limits: RowLimits,
    failing: Callable[[Example], Example | None],
    spent: Callable[[], float],
) -> Example:
    def failing_crop(axis: Axis, size: int) -> Example | None:
        if spent() >= _SHARE_OF_BUDGET:
            return None
        for kept in (slice(size), slice(-size, None)):
            cut = {}
            for name, column in row.inputs.items():
                along = [
                    kept if each == axis else slice(None) for each in limits.columns[name].axes
                ]
                cut[name] = column[:, *along] if along else column
            inputs, valid = limits.enforce(cut, row.seed_ids)
            if valid[0] and (found := failing(replace(row, inputs=inputs))):
                return found
        return None

    before = None
    while before is not row:  # Cutting one axis can free another.
        before = row
        for axis in columns.sizes(row.inputs, limits):
            sizes = range(axis.low, columns.sizes(row.inputs, limits)[axis], axis.step)
            tried = 0
            while sizes:
                at = 0 if tried < _SIZES_IN_TURN else len(sizes) // 2
                cropped, tried = failing_crop(axis, sizes[at]), tried + 1
                row, sizes = (cropped, sizes[:at]) if cropped else (row, sizes[at + 1 :])
    return row
