"""Nearest-neighbour search over a growing set of points."""

from typing import Any

import hnswlib
import numpy as np

from tensorfuzz import Array

# While the set is small, one matrix product is faster than the graph, and misses nothing.
_MOST_NUMBERS_TO_SCAN, _MOST_POINTS_TO_SCAN = 2**17, 4096
# A missed neighbour fakes new coverage, so whatever looks new in a quick search gets a long one.
_QUICK_SEARCH, _LONG_SEARCH = 10, 200


class Neighbours:
    def __init__(self, width: int, random_seed: int) -> None:
        self._random_seed = random_seed
        self._points = np.zeros((0, width), np.float32)
        self._table: Array = np.zeros((width + 1, 0))
        self._quick_table: Array = self._table
        self._graph: Any = None

    def __len__(self) -> int:
        return len(self._points) if self._graph is None else int(self._graph.get_current_count())

    def points(self) -> Array:
        return self._points if self._graph is None else self._graph.get_items(np.arange(len(self)))

    def distances(self, points: Array, thorough: bool = False) -> Array:
        """Return each point's distance from the nearest stored one. It is never too low."""
        if self._graph is not None:
            self._graph.set_ef(_LONG_SEARCH if thorough else _QUICK_SEARCH)
            return np.asarray(np.sqrt(self._graph.knn_query(points, k=1, num_threads=1)[1][:, 0]))
        # The nearest q maximises p.q - |q|^2 / 2. Centring keeps that from cancelling away.
        table = self._table if thorough else self._quick_table
        queries = np.ones((len(points), len(table)), table.dtype)
        np.subtract(points, self._points[0], out=queries[:, :-1], dtype=table.dtype)
        gaps = points - self._points[(queries @ table).argmax(axis=1)]
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", gaps, gaps)))

    def add(self, points: Array) -> None:
        if self._graph is None:
            self._points = np.concatenate([self._points, points])
            if self._points.size <= _MOST_NUMBERS_TO_SCAN and len(self) <= _MOST_POINTS_TO_SCAN:
                centred = points.T.astype(float) - self._points[0, :, None]
                columns = np.vstack([centred, -(centred**2).sum(axis=0) / 2])
                self._table = np.hstack([self._table, columns])
                self._quick_table = self._table.astype(np.float32)
                return
            points, self._graph = self._points, hnswlib.Index("l2", points.shape[1])
            self._graph.init_index(len(points), ef_construction=100, random_seed=self._random_seed)
        start, end = len(self), len(self) + len(points)
        if end > self._graph.get_max_elements():
            self._graph.resize_index(2 * end)
        # More threads would not give the same graph twice.
        self._graph.add_items(points, np.arange(start, end), num_threads=1)
