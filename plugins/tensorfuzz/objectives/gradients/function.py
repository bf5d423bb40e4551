"""A model as a function from rows to vectors, with its backward pass."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from tensorfuzz import Array, Arrays, ModelInfo
from tensorfuzz._outputs import take
from tensorfuzz.metrics.gaps import relative_error
from tensorfuzz.objectives.experiments import filled
from tensorfuzz.sdk import row_count
from tensorfuzz.sdk.inspection import Inspector, Recorded

Layout: TypeAlias = dict[str, tuple[int, ...]]
"""The float outputs, each with the shape that it has for one row."""

_MOST_ROWS, _MOST_ELEMENTS = 1024, 2**18
_FEW_ROWS = 32
_SAME = 1e-4
# A backward pass may be right only while all the rows of a batch have the same incoming gradients.
_FIRST_ROWS_SCALE = -0.6


class Function:
    """Rows run together only if that is seen to give each of them its own result."""

    def __init__(
        self, inspector: Inspector, model: ModelInfo, wanted: Sequence[str], seeds: Arrays
    ) -> None:
        self._inspector, self.wanted, self._fixed_size = inspector, wanted, model.batch_size
        most = _MOST_ELEMENTS // max(1, sum(column[:1].size for column in seeds.values()))
        most = _FEW_ROWS if model.is_large else int(np.clip(most, _FEW_ROWS, _MOST_ROWS))
        self._most = model.batch_size or min(most, model.max_batch_size or most)
        self.runs_together = False
        self.runs_together = self._most > 2 and not model.coupling and self._keeps_apart(seeds)

    def layout(self, row: Arrays) -> Layout:
        outputs = self._inspector.forward(self._batch(row))
        first = int(self.runs_together)
        return {n: o.shape[first:] for n, o in sorted(outputs.items()) if o.dtype.kind == "f"}

    def values(self, rows: Arrays, layout: Layout) -> Array:
        """Return `(n, elements)`. A row that the model refuses is all NaN."""
        return np.concatenate(
            [self._values(each, layout) for each in self._calls(rows, self._most)]
        )

    def slopes(self, rows: Arrays, layout: Layout, incoming: Array) -> dict[str, Array]:
        """Return `(n, elements)` for each input. `incoming` is shaped as `values` are."""
        parts = []
        for call in self._calls({**rows, "": incoming}, self._most - 1):
            batch, weights = self._backward_batch(call, layout)
            found = self._inspector.backward(batch, self.wanted, weights)
            parts.append({n: self.own_slopes(found[n], row_count(call)) for n in self.wanted})
        return {name: np.concatenate([each[name] for each in parts]) for name in self.wanted}

    def record(self, row: Arrays, first: Arrays, layout: Layout, incoming: Array) -> list[Recorded]:
        """`first` goes before the row, if rows run together."""
        # The results inside a mapped function are out of reach.
        if self.runs_together and not self._inspector.batched:
            return self._inspector.record(row, self.wanted, _split(incoming[0], layout))
        batch, weights = self._backward_batch({**row, "": incoming}, layout)
        for name in self.wanted if self.runs_together else ():
            batch[name][0] = first[name][0]
        return self._inspector.record(batch, self.wanted, weights)

    def own_slopes(self, found: Array, count: int) -> Array:
        found = found.reshape(len(found), -1).astype(float)
        if self.runs_together and len(found) > 1:
            return found[1 : count + 1]
        return np.asarray(found.sum(axis=0, keepdims=True))

    def _backward_batch(self, call: Arrays, layout: Layout) -> tuple[Arrays, Arrays]:
        """The column with no name holds the incoming gradients."""
        count, rows = row_count(call), {name: column for name, column in call.items() if name}
        if not self.runs_together:
            return self._batch(rows), _split(call[""][0], layout)
        batch = self._batch(take(rows, [0, *range(count)]))
        weights = np.zeros((row_count(batch), call[""].shape[1]))
        weights[0], weights[1 : count + 1] = _FIRST_ROWS_SCALE * call[""][0], call[""]
        return batch, _split(weights, layout)

    def _calls(self, rows: Arrays, most: int) -> Iterator[Arrays]:
        size = most if self.runs_together else 1
        for start in range(0, row_count(rows), size):
            yield {name: column[start : start + size] for name, column in rows.items()}

    def _batch(self, rows: Arrays) -> Arrays:
        if self._fixed_size:
            return filled(rows, self._fixed_size)
        if self.runs_together and self._inspector.compiles:
            return filled(rows, _FEW_ROWS if row_count(rows) <= _FEW_ROWS else self._most)
        if self.runs_together and not self._inspector.batched:  # Or it would have no batch axis.
            return filled(rows, max(2, row_count(rows)))
        return rows

    def _values(self, rows: Arrays, layout: Layout) -> Array:
        count, width = row_count(rows), sum(map(math.prod, layout.values()))
        try:
            outputs = self._inspector.forward(self._batch(rows))
        except Exception:  # A step may leave the function's domain, and then gives no evidence.
            if count == 1:
                return np.full((1, width), np.nan)
            halves = (list(range(count // 2)), list(range(count // 2, count)))
            return np.concatenate([self._values(take(rows, each), layout) for each in halves])
        own = {n: o[:count] if self.runs_together else o[None] for n, o in outputs.items()}
        if any(name not in own or own[name].shape[1:] != shape for name, shape in layout.items()):
            return np.full((count, width), np.nan)
        return np.concatenate([own[name].reshape(count, -1) for name in layout], 1, dtype=float)

    def _keeps_apart(self, seeds: Arrays) -> bool:
        """Run a seed alone, and then last among rows that differ from it."""
        alone = self._inspector.forward(self._batch(take(seeds, [0])))
        size = self._fixed_size or min(self._most, _FEW_ROWS)
        rows = take(seeds, np.arange(size)[::-1] % row_count(seeds))
        for name in self.wanted:
            rows[name][0] *= 0.9
        try:
            together = self._inspector.forward(rows)
        except Exception:
            return False
        for name in (n for n, each in alone.items() if each.dtype.kind == "f"):
            ours = alone[name][-1] if self._fixed_size and alone[name].ndim else alone[name]
            if together[name].shape[:1] != (size,) or together[name][-1].size != ours.size:
                return False
            if relative_error(together[name][-1].ravel(), ours.ravel()) > _SAME:
                return False
        return True


def _split(weights: Array, layout: Layout) -> dict[str, Array]:
    """Give each output its part of the last axis."""
    parts = np.split(weights, np.cumsum([*map(math.prod, layout.values())])[:-1], axis=-1)
    return {
        name: part.reshape(weights.shape[:-1] + shape).astype(np.float32)
        for (name, shape), part in zip(layout.items(), parts, strict=True)
    }
