"""The source's matrices, and finding the one that a stored row comes from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array
from tensorfuzz.language.weights.rounding import Rows, fit

_SKETCH = 64  # The columns by which rows are first compared.
_CANDIDATES = 8  # So many of the nearest sketches are then compared in full.
_PRODUCTS = 4e9  # What one search for nearest rows may cost, if more than sketches fit in that.
_BLOCK = 2**22  # The distances that are held at a time.


@dataclass(frozen=True, eq=False)
class Matrix:
    """A source tensor or one expert of a stack, seen along one of its axes. It is a view."""

    name: str
    rows: Array
    first: int
    """The rows of the experts before it."""


class Place(NamedTuple):
    matrix: Matrix
    row: int

    @property
    def values(self) -> Array:
        return np.asarray(self.matrix.rows[self.row], np.float32)


class Pool:
    """The source's matrices whose rows have one length."""

    def __init__(self, matrices: list[Matrix], is_transposed: bool) -> None:
        self.matrices, self.is_transposed = matrices, is_transposed
        self._starts = np.cumsum([0, *(len(matrix.rows) for matrix in matrices)])

    def find(self, probe: Rows, anywhere: bool) -> Place | None:
        """Return the nearest row, if `probe` fits it. Unless `anywhere`, only each matrix's first
        row is tried, which is quick and nearly always enough."""
        if anywhere:
            sketches, lengths = self._sketches
            distances = lengths - 2 * (sketches @ probe.values[:_SKETCH])
            places = [self._place(index) for index in _least(distances)]
            rows = np.stack([place.values for place in places])
        else:
            places, rows = self._heads
        best = int(np.argmin(np.square(rows - probe.values).sum(axis=1)))
        return places[best] if fit(probe, rows[best]) else None

    def likely(self, row: Array) -> list[Place]:
        """Return the rows that `row` may be a damaged or scaled form of."""
        sketches, lengths = self._sketches
        likeness = np.abs(sketches @ row[:_SKETCH]) / np.sqrt(lengths)
        return [self._place(index) for index in _least(-likeness)]

    @cached_property
    def _heads(self) -> tuple[list[Place], Array]:
        places = [Place(matrix, 0) for matrix in self.matrices]
        return places, np.stack([place.values for place in places])

    @cached_property
    def _sketches(self) -> tuple[Array, Array]:
        parts = [matrix.rows[:, :_SKETCH] for matrix in self.matrices]
        sketches = np.concatenate(parts, dtype=np.float32)
        return sketches, np.einsum("ij,ij->i", sketches, sketches)

    def _place(self, index: int) -> Place:
        which = int(np.searchsorted(self._starts, index, side="right")) - 1
        return Place(self.matrices[which], int(index - self._starts[which]))


def pools(source: Mapping[str, Array]) -> dict[tuple[int, bool], Pool]:
    """Return the pools by their rows' length, and by whether those are the tensors' columns."""
    groups = defaultdict(list)
    for name, tensor in source.items():
        for is_transposed in False, True:
            for matrix in _matrices(name, np.squeeze(tensor), is_transposed):
                groups[matrix.rows.shape[1], is_transposed].append(matrix)
    return {key: Pool(matrices, key[1]) for key, matrices in groups.items()}


def nearest(stored: Array, rows: Array, source: Array) -> Array:
    """Return the index of the nearest row of `source` for each of the stored `rows`."""
    width = max(_SKETCH, int(_PRODUCTS / (len(rows) * len(source))))
    sketches = np.ascontiguousarray(source[:, :width], np.float32)
    halves = np.einsum("ij,ij->i", sketches, sketches) / 2
    size = max(1, _BLOCK // len(source))
    blocks = (stored[rows[start : start + size], :width] for start in range(0, len(rows), size))
    return np.concatenate([np.argmin(halves - block @ sketches.T, axis=1) for block in blocks])


def _matrices(name: str, tensor: Array, is_transposed: bool) -> Iterator[Matrix]:
    if tensor.ndim < 2 or not tensor.size:
        return
    for index, matrix in enumerate(tensor.reshape(-1, *tensor.shape[-2:])):
        rows = matrix.T if is_transposed else matrix
        yield Matrix(name, rows, index * len(rows))


def _least(values: Array) -> Array:
    count = min(_CANDIDATES, len(values))
    return np.sort(np.argpartition(values, count - 1)[:count])
