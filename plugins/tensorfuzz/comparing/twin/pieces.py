"""Finds a matrix that a converter has put together from pieces of the source's.

Optimisers join the matrices of queries, keys and values, and exporters cut such a matrix up, or
reorder an LSTM's gates. Each row stays whole, so runs of rows are matched by their values.
"""

from collections.abc import Iterator

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz.metrics import thresholds


def from_pieces(values: Array, slack: Array, source: Arrays) -> Array | None:
    """Return the source's rows, arranged so that none is further from `values` than `slack`."""
    matrices = [m for each in source.values() if (m := np.squeeze(each)).ndim == 2]
    matrices += [each.T for each in matrices]
    for axis, length in list(enumerate(values.shape))[-2:]:
        if values.size > length >= thresholds.FEWEST_TO_SCALE:
            rows, room = (np.moveaxis(e, axis, -1).reshape(-1, length) for e in (values, slack))
            found = _in_runs(rows, room, [each for each in matrices if each.shape[1] == length])
            if found is not None:
                return np.moveaxis(found.reshape(np.moveaxis(values, axis, -1).shape), -1, axis)
    return None


def _in_runs(rows: Array, slack: Array, matrices: list[Array]) -> Array | None:
    runs, done = [], 0
    for _ in range(thresholds.MOST_PIECES):
        options = [run for each in matrices for run in _runs(rows[done:], slack[done:], each)]
        if not options:
            return None
        runs.append(run := max(options, key=len))
        if any(len(each) == len(run) and not np.array_equal(each, run) for each in options):
            return None  # The stored rows tell too little to choose between the two.
        if (done := done + len(run)) == len(rows):
            return np.concatenate(runs)
    return None


def _runs(rows: Array, slack: Array, theirs: Array) -> Iterator[Array]:
    """Yield consecutive rows of `theirs` that round to the first of `rows`."""
    starts = np.arange(len(theirs))
    for at in range(rows.shape[1]):
        starts = starts[np.abs(theirs[starts, at] - rows[0, at]) <= slack[0, at]]
        if len(starts) <= 1:
            break
    for start in starts[: thresholds.MOST_OPTIONS]:
        if (np.abs(theirs[start] - rows[0]) <= slack[0]).all():
            run = theirs[start : start + len(rows)]
            fits = (np.abs(run - rows[: len(run)]) <= slack[: len(run)]).all(axis=1)
            yield run[: np.argmin([*fits, False])]
