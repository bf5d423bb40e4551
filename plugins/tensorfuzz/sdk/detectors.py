"""Tells a detector's list of results from a batch of results."""

from collections.abc import Callable

import numpy as np

from tensorfuzz import Arrays
from tensorfuzz._outputs import BOX_WIDTHS


def twice(row: Arrays) -> Arrays:
    return {name: np.repeat(column, 2, axis=0) for name, column in row.items()}


def list_outputs(
    row: Arrays, outputs: Arrays, call: Callable[[Arrays], Arrays | None], may_pair: bool
) -> list[str]:
    """Return those of one row's outputs that have a line for each detection, and no batch axis.

    One detection looks like a batch of one, so the image is tried twice over, and so are a dark
    one and a bright one. `call` returns None if the model raises.
    """
    counts = [
        len(each)
        for each in outputs.values()
        if each.ndim == 2 and each.dtype.kind == "f" and each.shape[1] in BOX_WIDTHS
    ]
    images = [name for name, column in row.items() if column.ndim > 2 and column.dtype.kind in "fu"]
    if not (counts and images):
        return []
    names = [name for name, each in outputs.items() if each.shape[:1] == (counts[0],)]
    if counts[0] != 1:
        return names
    trials = [(twice(row), 2)] if may_pair else []
    for level in (np.min, np.max):
        trials.append(({**row, **{n: np.full_like(row[n], level(row[n])) for n in images}}, 1))
    for trial, count in trials:
        other = call(trial) or {}
        if any(name not in other or other[name].shape[:1] != (count,) for name in names):
            return names
    return []
