"""The approximate nearest-neighbour index."""

from typing import Any

import hnswlib
import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Array, Arrays, Context, Plugin, hookimpl

_LARGEST = 1e15  # Squared distances must fit in float32.
_CHUNK = 256
_PROJECTED_WIDTH = 32
# A missed neighbour fakes new coverage, so whatever looks new in a quick search gets a long one.
_QUICK_SEARCH, _LONG_SEARCH = 10, 200
_REMEMBERED_DISTANCES = 1024


class Hnsw(Plugin):
    """Admits a row whose coverage is further than `radius` from all that is stored."""

    radius: float | None = Field(None, gt=0, allow_inf_nan=False)
    """A Euclidean distance, not its square. Without it the radius calibrates itself, large values
    are compressed, and vectors wider than 32 are projected down."""

    _graph: Any = None
    _ids: list[int] = PrivateAttr()
    _random_seed: int = 0
    _signs: Array | None = None
    _distances: Array = PrivateAttr()
    _seen: int = 0

    @hookimpl
    def setup(self, context: Context) -> None:
        self._graph, self._signs, self._ids = None, None, []
        self._distances, self._seen = np.zeros(0, np.float32), 0
        self._random_seed = int(context.rng.integers(2**31))

    @hookimpl
    def admit(self, vectors: Array, ids: Array) -> Array:
        new = np.zeros(len(vectors), bool)
        # One NaN would silently ruin every later search.
        usable = np.flatnonzero(np.isfinite(vectors).all(axis=1))
        for start in range(0, len(usable), _CHUNK):
            rows = usable[start : start + _CHUNK]
            points = self._prepare(vectors[rows])
            chosen = self._choose(points)
            self._insert(points[chosen], ids[rows[chosen]])
            new[rows[chosen]] = True
        return new

    @hookimpl
    def forget(self, ids: Array) -> None:
        # Rebuilt, because hnswlib only marks deleted points and keeps their memory.
        state = dict(self.save_state())
        keep = ~np.isin(state["ids"], ids)
        self.load_state(state | {"ids": state["ids"][keep], "points": state["points"][keep]})

    @hookimpl
    def save_state(self) -> Arrays:
        return {
            "ids": np.array(self._ids, np.int64),
            "points": np.asarray(
                self._graph.get_items(self._ids) if self._ids else np.zeros((0, 1))
            ),
            "distances": self._distances,
            "seen": np.array(self._seen),
        }

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        # Inserting again in order is exact; hnswlib's own files lose its random state.
        self._graph, self._ids = None, []
        self._distances, self._seen = state["distances"], int(state["seen"])
        self._insert(state["points"], state["ids"])

    def _prepare(self, vectors: Array) -> Array:
        if self.radius is not None:
            return np.asarray(vectors.astype(float).clip(-_LARGEST, _LARGEST), np.float32)
        # One huge value should not drown all the others.
        points, width = np.arcsinh(vectors).astype(np.float32), vectors.shape[1]
        if width <= _PROJECTED_WIDTH:
            return np.asarray(points)
        # Summing randomly signed elements into a few keeps distances, on average, in one pass.
        if self._signs is None:
            self._signs = np.random.default_rng(self._random_seed).choice(
                np.float32([-1, 1]), width
            )
        signed = np.pad(points * self._signs, [(0, 0), (0, -width % _PROJECTED_WIDTH)])
        return np.asarray(signed.reshape(len(points), -1, _PROJECTED_WIDTH).sum(axis=1))

    def _choose(self, points: Array) -> list[int]:
        """Return the rows that are far from what is stored and from each other."""
        far, radius = np.arange(len(points)), self.radius or 0.0
        if self._graph is not None:
            distances = self._nearest(points, _QUICK_SEARCH)
            radius = self.radius or self._calibrate(distances)
            far = far[distances > radius]
            far = far[self._nearest(points[far], _LONG_SEARCH) > radius] if len(far) else far
        chosen = []
        while len(far):
            chosen.append(int(far[0]))
            far = far[np.linalg.norm(points[far] - points[far[0]], axis=1) > radius]
        return chosen

    def _calibrate(self, distances: Array) -> float:
        """Return the radius that lets in a slowly falling share of the recent rows.

        The corpus then grows with the square root of the executions, whatever the vectors' scale.
        """
        self._seen += len(distances)
        self._distances = np.concatenate([self._distances, distances])[-_REMEMBERED_DISTANCES:]
        share = min(0.1, 3 / np.sqrt(self._seen))
        rank = max(0, len(self._distances) - 1 - int(np.ceil(share * len(self._distances))))
        return float(np.partition(self._distances, rank)[rank])

    def _nearest(self, points: Array, effort: int) -> Array:
        self._graph.set_ef(effort)
        return np.asarray(np.sqrt(self._graph.knn_query(points, k=1, num_threads=1)[1][:, 0]))

    def _insert(self, points: Array, ids: Array) -> None:
        if not len(points):
            return
        if self._graph is None:
            self._graph = hnswlib.Index("l2", points.shape[1])
            self._graph.init_index(_CHUNK, ef_construction=100, random_seed=self._random_seed)
        if (needed := len(self._ids) + len(points)) > self._graph.get_max_elements():
            self._graph.resize_index(2 * needed)
        self._graph.add_items(points, ids, num_threads=1)  # More threads would not repeat.
        self._ids += ids.tolist()
