"""Gives long rows fewer turns, where a model's time goes by the size of a row."""

import numpy as np

from tensorfuzz import Array, Context, Corpus
from tensorfuzz._outputs import flat

_FREE_GROWTH = 2


class LengthPenalty:
    """Left alone, the longest rows lead most signals, and leave the short ones next to no time.

    Long rows still get most of the time. In a run that counts executions they keep all of their
    turns too, or a fault that needs a long row would take more of them to find.
    """

    def __init__(self, context: Context) -> None:
        is_large = any(each.is_large for each in (context.model, context.reference) if each)
        varying = {n: c for n, c in context.columns.items() if c.max_length or c.axes}
        self._free = {
            name: _FREE_GROWTH * max(1, _sizes(context.seeds[name]).max())
            for name in (varying if is_large and context.is_timed else ())
        }
        """For each column, the size up to which a row keeps all of its turns."""

    def thinned(self, rows: Array, corpus: Corpus, rng: np.random.Generator) -> Array:
        """A parent of ten times the free size gives nine turns in ten to its seed."""
        if not self._free:
            return rows
        costs = [_sizes(corpus.inputs[name][rows]) / free for name, free in self._free.items()]
        return np.where(
            rng.random(len(rows)) * np.max(costs, axis=0) < 1, rows, corpus.seed_ids[rows]
        )


def _sizes(column: Array) -> Array:
    if column.dtype.kind == "T":
        return np.asarray(flat(np.strings.str_len(column)).sum(axis=1))
    return np.array([row.size for row in column])
