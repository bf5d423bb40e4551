"""Cuts a failing row down to the smallest size at which it still fails."""

from collections.abc import Callable
from dataclasses import replace

from tensorfuzz_core.findings.example import Example
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.spec.descriptions import Axis

# A failure may come and go with the size, as at odd ones. So the smallest are tried in turn.
_SIZES_IN_TURN = 16
_SHARE_OF_BUDGET = 0.6


def smallest(
    row: Example,
    limits: Limits,
    failing: Callable[[Example], Example | None],
    spent: Callable[[], float],
) -> Example:
    def failing_crop(axis: Axis, size: int) -> Example | None:
        for from_end in (False, True) if spent() < _SHARE_OF_BUDGET else ():
            columns = dict(row.inputs)
            for name, axes in limits.axes.by_column.items():
                kept = slice(-size, None) if from_end else slice(size)
                columns[name] = columns[name][
                    :, *(kept if a == axis else slice(None) for a in axes)
                ]
            inputs, valid = limits.enforce(columns, row.seed_ids)
            if valid[0] and (found := failing(replace(row, inputs=inputs))):
                return found
        return None

    before = None
    while before is not row:  # Cutting one axis can free another.
        before = row
        for axis in limits.axes.varying.values():
            name, axes = next(each for each in limits.axes.by_column.items() if axis in each[1])
            sizes = range(axis.low, row.inputs[name].shape[1 + axes.index(axis)], axis.step)
            tried = 0
            while sizes:
                at = 0 if tried < _SIZES_IN_TURN else len(sizes) // 2
                cropped, tried = failing_crop(axis, sizes[at]), tried + 1
                row, sizes = (cropped, sizes[:at]) if cropped else (row, sizes[at + 1 :])
    return row
