"""The approximate nearest-neighbour index."""

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Array, Arrays, Context, Plugin, hookimpl
from tensorfuzz.indexes.neighbours import Neighbours

_LARGEST = 1e15  # Squared distances must fit in float32.
_CHUNK = 256
_PROJECTED_WIDTH = 32
_REMEMBERED_DISTANCES = 1024


class Hnsw(Plugin):
    """Admits a row whose coverage is further than `radius` from all that is stored."""

    radius: float | None = Field(None, gt=0, allow_inf_nan=False)
    """A Euclidean distance, not its square. Without it the radius calibrates itself, large values
    are compressed, and vectors wider than 32 are projected down."""

    _stored: Neighbours | None = None
    _ids: list[int] = PrivateAttr()
    _random_seed: int = 0
    _signs: Array | None = None
    _distances: Array = PrivateAttr()
    _seen: int = 0

    @hookimpl
    def setup(self, context: Context) -> None:
        self._stored, self._signs, self._ids = None, None, []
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
            chosen = self._choose(points, np.array_equal(vectors[rows], np.rint(vectors[rows])))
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
            "points": self._stored.points() if self._stored else np.zeros((0, 1), np.float32),
            "distances": self._distances,
            "seen": np.array(self._seen),
        }

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        # Inserting again in order is exact; hnswlib's own files lose its random state.
        self._stored, self._ids = None, []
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
            rng = np.random.default_rng(self._random_seed)
            self._signs = rng.choice([-1, 1], width).astype(np.float32)
        signed = np.pad(points * self._signs, [(0, 0), (0, -width % _PROJECTED_WIDTH)])
        return np.asarray(signed.reshape(len(points), -1, _PROJECTED_WIDTH).sum(axis=1))

    def _choose(self, points: Array, is_whole: bool) -> list[int]:
        """Return the rows that are far from what is stored and from each other."""
        far, radius = np.arange(len(points)), self.radius or 0.0
        if stored := self._stored:
            distances = stored.distances(points)
            radius = self.radius or self._calibrate(distances, is_whole)
            far = far[distances > radius]
            if len(far):
                far = far[stored.distances(points[far], thorough=True) > radius]
        chosen = []
        while len(far):
            chosen.append(int(far[0]))
            far = far[np.linalg.norm(points[far] - points[far[0]], axis=1) > radius]
        return chosen

    def _calibrate(self, distances: Array, is_whole: bool) -> float:
        """Return the radius that lets in a slowly falling share of the recent rows.

        The corpus then grows with the square root of the executions, whatever the vectors' scale.
        """
        self._seen += len(distances)
        self._distances = np.concatenate([self._distances, distances])[-_REMEMBERED_DISTANCES:]
        share = min(0.1, 3 / np.sqrt(self._seen))
        if is_whole and np.mean(self._distances == 0) > 0.75:
            return 0  # The coverage is discrete, and what is new in it is rare as it is.
        rank = max(0, len(self._distances) - 1 - int(np.ceil(share * len(self._distances))))
        return float(np.partition(self._distances, rank)[rank])

    def _insert(self, points: Array, ids: Array) -> None:
        if len(points):
            self._stored = self._stored or Neighbours(points.shape[1], self._random_seed)
            self._stored.add(points)
            self._ids += ids.tolist()
