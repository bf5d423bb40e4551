"""Aims a few signals at the ways that no row has taken, and moves each on when it is done.

A model may have thousands of ways, and the search can climb only so many signals. So a *slot* is
one signal that serves one goal after another: a way, or a combination of rare ones.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.search.ways import Ways
from tensorfuzz_core.spec.arrays import Array, Arrays, prefixed, under

_WAY_SLOTS, _ENDLESS_SLOTS, _COMBINATION_SLOTS = 10, 4, 2
_MOST_PARTS = 8
# Until then the objectives have the search to themselves, since many faults take no longer.
_FIRST_MUTANTS = 200
# A goal is given up when it has come no nearer for this many of its own rows, and of steps.
_PATIENCE_ROWS, _PATIENCE_STEPS, _NEARER = 120, 12, 0.98
# A fault behind a branch may need more than the branch. So the search stays there for a while.
_STAY_ROWS = 48
_RARE, _REACHED = 0.2, 100.0
_SLOT = np.dtype(
    [
        ("ways", np.int64, _MOST_PARTS),
        ("weights", float, _MOST_PARTS),  # All 0 in a free slot.
        ("distance", float),
        ("idle_rows", np.int64),
        ("idle_steps", np.int64),
    ]
)


class Part(NamedTuple):
    """One term of a goal's distance."""

    decision: str
    place: int
    weight: float


@dataclass(frozen=True, kw_only=True)
class Advance:
    """What a batch did for coverage."""

    novel: Array
    closeness: Array
    """`(n, slots)`"""
    moved: dict[int, tuple[int, float]]
    """The slots that were freed or given a goal: the id and closeness of a row to start from."""


class Frontier:
    def __init__(self, seed_run: Execution) -> None:
        self.ways, self._seed_count = Ways(), len(seed_run)
        distances = self.ways.distances(seed_run.model.decisions, len(seed_run))
        self.ways.admit(distances, ids := np.arange(len(seed_run)) + 1, seed_run.complete)
        self.ways.hold(distances, ids)
        self.ways.record["seeds_nearest"] = self.ways.record["nearest"]
        count = _WAY_SLOTS + _ENDLESS_SLOTS + _COMBINATION_SLOTS
        self._slots = np.zeros(count if seed_run.model.decisions else 0, _SLOT)
        self._combinations_rest_until = 0
        self._unindexed = np.zeros(0, np.int64)
        """The ids of the novel rows that the index knows nothing of."""

    def __len__(self) -> int:
        return len(self._slots)

    def goals(self) -> tuple[tuple[Part, ...], ...]:
        names, record = list(self.ways.decisions), self.ways.record
        return tuple(
            tuple(
                Part(names[record["decision"][way]], int(record["place"][way]), weight)
                for way, weight in zip(ways, weights, strict=True)
                if weight
            )
            for ways, weights in zip(
                self._slots["ways"].tolist(), self._slots["weights"].tolist(), strict=True
            )
        )

    def advance(
        self,
        run: Execution,
        ids: Array,
        eligible: Array,
        indexed: Array,
        aims: Array,
        rng: np.random.Generator,
    ) -> Advance:
        """`indexed` marks the rows that are novel already, and `aims` gives each row's slot."""
        distances = self.ways.distances(run.model.decisions, len(run))
        novel = self.ways.admit(distances, ids, eligible)
        self._unindexed = np.concatenate([self._unindexed, ids[novel & ~indexed]])
        novel |= indexed
        self.ways.hold(distances[novel], ids[novel])
        distances[~eligible] = np.inf
        moved = dict.fromkeys(self._free(distances, aims, int(ids[-1])), (0, -np.inf))
        if ids[-1] > self._seed_count + _FIRST_MUTANTS:
            moved |= self._aim_at_ways(distances, int(ids[-1]), rng)
            if ids[-1] > self._combinations_rest_until:
                moved |= self._aim_at_combinations(distances, int(ids[-1]), rng)
        return Advance(novel=novel, closeness=_closeness(self._to_goals(distances)), moved=moved)

    def has_work(self, executions: int) -> bool:
        """Whether some goal is being climbed, or some way waits for its turn."""
        return bool(self._slots["weights"].any() or self._open_ways(executions).any())

    def forget(self, ids: Array) -> Array:
        """These novel rows have left the corpus. Return those that the index had admitted."""
        indexed = ids[~np.isin(ids, self._unindexed)]
        self._unindexed = self._unindexed[~np.isin(self._unindexed, ids)]
        return indexed

    def save_state(self) -> Arrays:
        slots = {name: self._slots[name].copy() for name in _SLOT.names or ()}
        own = {"rest": np.array(self._combinations_rest_until), "unindexed": self._unindexed}
        return prefixed("ways", self.ways.save_state()) | prefixed("slots", slots) | own

    def load_state(self, state: Arrays) -> None:
        self.ways.load_state(under("ways", state))
        for name, column in under("slots", state).items():
            self._slots[name] = column
        self._combinations_rest_until, self._unindexed = int(state["rest"]), state["unindexed"]

    def _open_ways(self, executions: int) -> Array:
        record = self.ways.record
        # A distance that is the same for every row gives nothing to climb.
        is_open = (record["rows"] == 0) & (record["nearest"] < record["furthest"])
        return np.asarray(is_open & (record["rests_until"] <= executions))

    def _to_goals(self, distances: Array) -> Array:
        ways, weights = self._slots["ways"], self._slots["weights"]
        found = np.full((len(distances), len(self)), np.inf)
        for slot in np.flatnonzero(weights[:, 0]):
            parts = weights[slot] > 0
            found[:, slot] = (distances[:, ways[slot, parts]] * weights[slot, parts]).sum(axis=1)
        return found

    def _free(self, distances: Array, aims: Array, executions: int) -> list[int]:
        slots, nearest = self._slots, self._to_goals(distances).min(axis=0)
        slots["idle_rows"] += np.bincount(aims[aims >= 0], minlength=len(self))
        slots["idle_steps"] += 1
        nearer = nearest < _NEARER * slots["distance"]
        slots["distance"][nearer] = nearest[nearer]
        slots["idle_rows"][nearer] = slots["idle_steps"][nearer] = 0
        is_single = slots["weights"][:, 1] == 0
        reached = (slots["distance"] == 0) | (
            is_single & (self.ways.record["rows"][slots["ways"][:, 0]] > 0)
        )
        is_stuck = (slots["idle_steps"] >= _PATIENCE_STEPS) & (
            (slots["idle_rows"] >= _PATIENCE_ROWS) | (slots["idle_steps"] >= 4 * _PATIENCE_STEPS)
        )
        done = (slots["weights"][:, 0] > 0) & (
            is_stuck | (reached & (slots["idle_rows"] >= _STAY_ROWS))
        )
        self.ways.record["rests_until"][slots["ways"][done & is_single, 0]] = 2 * executions
        if (done & ~is_single & ~reached).any():
            self._combinations_rest_until = int(1.1 * executions)
        slots["weights"][done] = 0
        return list(np.flatnonzero(done).tolist())

    def _aim_at_ways(
        self, distances: Array, executions: int, rng: np.random.Generator
    ) -> dict[int, tuple[int, float]]:
        record, slots, moved = self.ways.record, self._slots, {}
        is_open = self._open_ways(executions)
        is_open[slots["ways"][slots["weights"][:, 0] > 0, 0]] = False
        is_endless = self.ways.is_of("activation", "edge")
        for start, count, among in (
            (0, _WAY_SLOTS, ~is_endless),
            (_WAY_SLOTS, _ENDLESS_SLOTS, is_endless),
        ):
            free = start + np.flatnonzero(slots["weights"][start : start + count, 0] == 0)
            if not (len(free) and len(ways := np.flatnonzero(is_open & among))):
                continue
            ways = ways[np.minimum(record["held"][ways], distances[:, ways].min(axis=0)) < np.inf]
            # Untried ways go first, and each decision gets its turn however many ways it has.
            owners = record["decision"][ways]
            turn = rng.exponential(size=len(ways)) * np.sqrt(np.bincount(owners)[owners])
            for slot, way in zip(
                free, ways[np.lexsort([turn, record["rests_until"][ways] > 0])], strict=False
            ):
                self._fill(int(slot), [way], [1])
                moved[int(slot)] = (
                    int(record["holder"][way]),
                    float(_closeness(record["held"][way])),
                )
        return moved

    def _aim_at_combinations(
        self, distances: Array, executions: int, rng: np.random.Generator
    ) -> dict[int, tuple[int, float]]:
        """Take the rarest ways of an unusual row, and add one more that no row has beside them."""
        record, start = self.ways.record, _WAY_SLOTS + _ENDLESS_SLOTS
        free = start + np.flatnonzero(self._slots["weights"][start:, 0] == 0)
        is_rare = (record["rows"] > 0) & (record["rows"] < _RARE * executions)
        if not len(free) or is_rare.sum() < 2:
            return {}
        taken = distances <= 0
        row = self.ways.rarity(taken).argmax()
        own = np.flatnonzero(taken[row] & is_rare)
        own = own[np.argsort(record["rows"][own], kind="stable")][: rng.integers(1, _MOST_PARTS)]
        others = is_rare & (distances[row] < np.inf) & ~taken[taken[:, own].all(axis=1)].any(axis=0)
        # A decision that goes only one way at a time cannot go a second.
        owners = record["decision"]
        others &= ~np.isin(owners, owners[own]) | (np.bincount(owners, taken[row])[owners] > 1)
        if not (len(own) and others.any()):
            return {}
        odds = others / np.maximum(record["rows"], 1)
        ways = [*own, rng.choice(len(odds), p=odds / odds.sum())]
        seen = np.where(distances[:, ways] < np.inf, distances[:, ways], 0).astype(float)
        usual = seen.sum(axis=0) / np.maximum(np.count_nonzero(seen, axis=0), 1)
        self._fill(free[0], ways, 1 / np.where(usual > 0, usual, 1))
        return {int(free[0]): (0, -np.inf)}

    def _fill(self, slot: int, ways: list[int], weights: Array | list[int]) -> None:
        self._slots[slot] = 0
        self._slots["ways"][slot, : len(ways)] = ways
        self._slots["weights"][slot, : len(ways)] = weights
        self._slots["distance"][slot] = np.inf


def _closeness(distances: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(np.minimum(-np.log(distances), _REACHED))
