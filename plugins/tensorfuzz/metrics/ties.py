"""Tells a fault in a detector from a tie, or from a score or an overlap just at its threshold.

The outputs cannot tell them apart: a tie may put another box in a box's place. But a fault holds
for the inputs around it too, and a tie is gone after the least change.
"""

from collections.abc import Callable, Mapping

import numpy as np

from tensorfuzz import Array, Arrays, Column, TensorFuzzError
from tensorfuzz._outputs import take
from tensorfuzz.metrics import thresholds


def are_ties(
    rows: Arrays, columns: Mapping[str, Column], size: float, differ: Callable[[Arrays], Array]
) -> Array:
    """Return a mask of the rows beside which the models agree. `size` is a share of each range."""
    is_tie = np.zeros(len(next(iter(rows.values()))), bool)
    for number in range(thresholds.NUDGES):
        if not len(at := np.flatnonzero(~is_tie)):
            break
        if not (changed := _nudged(some := take(rows, at), columns, size, number)):
            break
        try:
            is_tie[at] = ~differ({**some, **changed})
        except TensorFuzzError:
            raise
        except Exception:  # A row beside which a model raises shows no tie. The others may.
            if len(at) > 1:
                alone = (are_ties(take(rows, [row]), columns, size, differ) for row in at.tolist())
                is_tie[at] = np.concatenate(list(alone))
                break
    return is_tie


def _nudged(rows: Arrays, columns: Mapping[str, Column], size: float, number: int) -> Arrays:
    """Each row gets the same noise, so that its verdict does not depend on its batch."""
    rng, changed = np.random.default_rng(number // 2), {}
    for name, column in columns.items():
        if column.range is None or column.choices or column.whole:
            continue
        values, (low, high) = rows[name], column.range
        noise = (-1) ** number * rng.uniform(-1, 1, values.shape[1:])
        shift = noise * size * np.subtract(high, low)
        if values.dtype == np.uint8:  # Pixels can move no less. Other integers are ids or counts.
            shift = np.rint(noise)
        elif values.dtype.kind != "f":
            continue
        # Turned back at the ends of the range, where ties gather.
        moved = np.where((values + shift < low) | (values + shift > high), -shift, shift) + values
        changed[name] = np.clip(moved, low, high).astype(values.dtype)
    return changed
