"""Nearest-neighbour search over a growing set of points."""

from functools import cache
from typing import Any

import hnswlib
import numpy as np
from threadpoolctl import ThreadpoolController

from tensorfuzz import Array

# While the set is small, one matrix product is faster than the graph, and misses nothing.
_MOST_NUMBERS_TO_SCAN, _MOST_POINTS_TO_SCAN = 2**17, 8192
_SCORES_AT_A_TIME = 2**17
# A missed neighbour fakes new coverage, so whatever looks new in a quick search gets a long one.
_QUICK_SEARCH, _LONG_SEARCH = 10, 200


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class Neighbours:
    def __init__(self, width: int, random_seed: int) -> None:
        self._random_seed, self._size = random_seed, 0
        self._points = np.zeros((0, width), np.float32)
        self._table: Array = np.zeros((0, width + 1))
        self._quick_table: Array = self._table.astype(np.float32)
        self._graph: Any = None

    def __len__(self) -> int:
        return self._size

    @property
    def points(self) -> Array:
        return self._points[: self._size]

    def distances(self, points: Array, stored: Array) -> Array:
        """Return each point's distance from the stored one at the position given for it."""
        gaps = points - self._points.take(stored, axis=0)
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", gaps, gaps)))

    def nearest(self, points: Array, thorough: bool = False) -> Array:
        if self._graph is None:
            return self._scan(
                points, (self._table if thorough else self._quick_table)[: self._size]
            )
        self._graph.set_ef(_LONG_SEARCH if thorough else _QUICK_SEARCH)
        return np.asarray(self._graph.knn_query(points, k=1, num_threads=1)[0][:, 0], int)

    def nearest_among(self, candidates: Array, points: Array) -> Array:
        table = self._table_for(self._points[candidates]).astype(np.float32)
        return np.asarray(candidates[self._scan(points, table)])

    def add(self, points: Array) -> None:
        start, self._size = self._size, self._size + len(points)
        self._points = _written(self._points, start, points)
        if self._graph is None:
            if self.points.size <= _MOST_NUMBERS_TO_SCAN and len(self) <= _MOST_POINTS_TO_SCAN:
                self._table = _written(self._table, start, rows := self._table_for(points))
                self._quick_table = _written(self._quick_table, start, rows)
                return
            start, self._graph = 0, hnswlib.Index("l2", points.shape[1])
            self._graph.init_index(len(self), ef_construction=100, random_seed=self._random_seed)
        if len(self) > self._graph.get_max_elements():
            self._graph.resize_index(2 * len(self))
        # More threads would not give the same graph twice.
        self._graph.add_items(self.points[start:], np.arange(start, len(self)), num_threads=1)

    def _table_for(self, points: Array) -> Array:
        # The nearest q maximises p.q - |q|^2 / 2. Centring keeps that from cancelling away.
        centred = points.astype(float) - self._points[0]
        return np.column_stack([centred, -(centred**2).sum(axis=1) / 2])

    def _scan(self, points: Array, table: Array) -> Array:
        queries = np.ones((len(points), table.shape[1]), table.dtype)
        np.subtract(points, self._points[0], out=queries[:, :-1], dtype=table.dtype)
        step = max(32, _SCORES_AT_A_TIME // len(table))
        # After a product, BLAS's idle threads would spin on the cores that the model needs.
        with _blas().limit(limits=1):
            blocks = (queries[start : start + step] for start in range(0, len(points), step))
            return np.concatenate([(block @ table.T).argmax(axis=1) for block in blocks])


def _written(array: Array, start: int, rows: Array) -> Array:
    if (end := start + len(rows)) > len(array):
        array, old = np.empty((2 * end, array.shape[1]), array.dtype), array
        array[:start] = old[:start]
    array[start:end] = rows
    return array
