"""The approximate nearest-neighbour index."""

from collections.abc import Callable
from functools import partial

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Array, Arrays, Context, Plugin, hookimpl
from tensorfuzz.indexes.neighbours import Neighbours

_LARGEST = 1e15  # Squared distances must fit in float32.
_SMALLEST_CHUNK, _LARGEST_CHUNK = 256, 4096
_POPULAR_POINTS, _MOST_SEARCHES = 128, 96
# Of the radius. Distances that only bound the true ones must not hold a calibrated radius up.
_SURELY_OLD = 0.85
_PROJECTED_WIDTH = 32
_REMEMBERED_DISTANCES = 1024


class Hnsw(Plugin):
    """Admits a row whose coverage is further than `radius` from all that is stored."""

    radius: float | None = Field(None, gt=0, allow_inf_nan=False)
    """A Euclidean distance, not its square. Without it the radius calibrates itself, large values
    are compressed, and vectors wider than 32 are projected down."""

    _stored: Neighbours | None = None
    _ids: Array = PrivateAttr()
    _random_seed: int = 0
    _signs: Array | None = None
    _distances: Array = PrivateAttr()
    _seen: int = 0
    _radius: float = 0
    _popular: Array = PrivateAttr()
    """Positions of the stored points that have been nearest lately."""

    @hookimpl
    def setup(self, context: Context) -> None:
        self._stored, self._signs, self._ids = None, None, np.zeros(0, np.int64)
        self._distances, self._seen = np.zeros(0, np.float32), 0
        self._radius, self._popular = self.radius or 0, np.zeros(0, int)
        self._random_seed = int(context.rng.integers(2**31))

    @hookimpl
    def admit(self, vectors: Array, ids: Array, parent_ids: Array | None = None) -> Array:
        new = np.zeros(len(vectors), bool)
        # One NaN would silently ruin every later search.
        finite = np.isfinite(vectors)
        usable = np.arange(len(vectors)) if finite.all() else np.flatnonzero(finite.all(axis=1))
        # New rows are compared in pairs, so chunks grow only as such rows get rare.
        size = min(max(self._seen // 32, _SMALLEST_CHUNK), _LARGEST_CHUNK)
        for start in range(0, len(usable), size):
            rows = usable[start : start + size]
            points = self._prepare(chunk := vectors.take(rows, axis=0))
            parents = None if parent_ids is None else parent_ids[rows]
            chosen = self._choose(points, parents, np.array_equal(chunk, np.rint(chunk)))
            self._insert(points[chosen], ids[rows[chosen]])
            new[rows[chosen]] = True
        return new

    @hookimpl
    def forget(self, ids: Array) -> None:
        # Rebuilt, because hnswlib only marks deleted points and keeps their memory.
        state = dict(self.save_state())
        keep = ~np.isin(state["ids"], ids)
        state |= {name: state[name][keep] for name in ("ids", "points")}
        self.load_state(state | {"popular": self._popular[:0]})

    @hookimpl
    def save_state(self) -> Arrays:
        return {
            "ids": self._ids,
            "points": self._stored.points if self._stored else np.zeros((0, 1), np.float32),
            "distances": self._distances,
            "seen": np.array(self._seen),
            "radius": np.array(self._radius),
            "popular": self._popular,
        }

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        # Inserting again in order is exact; hnswlib's own files lose its random state.
        self._stored, self._ids = None, self._ids[:0]
        self._radius, self._popular = float(state["radius"]), state["popular"]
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

    def _choose(self, points: Array, parent_ids: Array | None, is_whole: bool) -> list[int]:
        """Return the rows that are far from what is stored and from each other."""
        far = np.arange(len(points))
        if stored := self._stored:
            distances = self._distance_bounds(stored, points, parent_ids)
            self._radius = self.radius or self._calibrate(distances, is_whole)
            if len(far := far[distances > self._radius]):
                nearest = stored.nearest(points[far], thorough=True)
                far = far[stored.distances(points[far], nearest) > self._radius]
        chosen = []
        while len(far):
            chosen.append(int(far[0]))
            gaps = points[far[1:]] - points[far[0]]
            far = far[1:][np.sqrt(np.einsum("ij,ij->i", gaps, gaps)) > self._radius]
        return chosen

    def _distance_bounds(
        self, stored: Neighbours, points: Array, parent_ids: Array | None
    ) -> Array:
        """Return distances that are true wherever that decides what gets in.

        Most rows lie near their parent, or near a point that others have, and need no search.
        """
        if len(stored) <= 2 * _POPULAR_POINTS or len(points) < _POPULAR_POINTS:
            return stored.distances(points, stored.nearest(points))
        bounds, near = np.full(len(points), np.inf, np.float32), _SURELY_OLD * self._radius
        if parent_ids is not None:
            bounds = stored.distances(points, np.searchsorted(self._ids[:-1], parent_ids))
        used = [self._popular[:0]]

        def tighten(rows: Array, search: Callable[[Array], Array]) -> None:
            if len(rows):
                found = search(rest := points.take(rows, axis=0))
                bounds[rows] = np.minimum(bounds[rows], stored.distances(rest, found))
                used.append(found[bounds[rows] <= near])

        if len(self._popular):
            tighten(np.flatnonzero(bounds > near), partial(stored.nearest_among, self._popular))
        doubtful = np.flatnonzero(bounds > near)
        if near and self.radius is None:  # Only the furthest few can get in, so search for those.
            doubtful = doubtful[np.argsort(-bounds[doubtful], kind="stable")]
            bounds[doubtful[_MOST_SEARCHES:]] = near
            doubtful = doubtful[:_MOST_SEARCHES]
        tighten(doubtful, stored.nearest)
        found, counts = np.unique(np.concatenate(used), return_counts=True)
        self._popular = found[np.argsort(-counts, kind="stable")[:_POPULAR_POINTS]]
        return bounds

    def _calibrate(self, distances: Array, is_whole: bool) -> float:
        """Return the radius that lets in a slowly falling share of the recent rows.

        The corpus then grows with the square root of the executions, whatever the vectors' scale.
        """
        self._seen += len(distances)
        self._distances = np.concatenate([self._distances, distances])[
            -max(_REMEMBERED_DISTANCES, len(distances)) :
        ]
        share = min(0.1, 3 / np.sqrt(self._seen))
        if is_whole and np.mean(self._distances == 0) > 0.75:
            return 0  # The coverage is discrete, and what is new in it is rare as it is.
        rank = max(0, len(self._distances) - 1 - int(np.ceil(share * len(self._distances))))
        return float(np.partition(self._distances, rank)[rank])

    def _insert(self, points: Array, ids: Array) -> None:
        if len(points):
            self._stored = self._stored or Neighbours(points.shape[1], self._random_seed)
            self._stored.add(points)
            self._ids = np.concatenate([self._ids, ids])
