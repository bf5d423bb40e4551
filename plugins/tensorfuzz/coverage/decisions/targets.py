"""Aims a few signals at the branches that no row has taken, and moves each on when it is done.

A model may have thousands of branches, and the search can climb only so many signals. So a *slot*
is one signal that serves one goal after another: a branch, or a combination of rare ones.
"""

import numpy as np

from tensorfuzz import Array, Arrays, Target
from tensorfuzz.coverage.decisions.branch_table import BranchTable

# An extreme, such as a large activation, is never reached. So those have slots of their own.
_BRANCH_SLOTS, _EXTREME_SLOTS, _COMBINATION_SLOTS = 10, 4, 2
_MOST_PARTS = 8
# Until then the objectives have the search to themselves, since many faults take no longer.
_FIRST_MUTANTS = 200
# A goal is given up when it has come no nearer for this many of its own rows, and of iterations.
_PATIENCE_ROWS, _PATIENCE_ITERATIONS, _NEARER = 120, 12, 0.98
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


class UncoveredTargets:
    def __init__(
        self, table: BranchTable, seed_count: int, combinations: bool, extremes: bool
    ) -> None:
        self._table, self._seed_count = table, seed_count
        self._seeks_combinations, self._seeks_extremes = combinations, extremes
        self._slots = np.zeros(_BRANCH_SLOTS + _EXTREME_SLOTS + _COMBINATION_SLOTS, _SLOT)
        self._combinations_rest_until = 0

    def __len__(self) -> int:
        return len(self._slots)

    def by_slot(self) -> dict[int, list[Target]]:
        names, record = list(self._table.decisions), self._table.record
        found: dict[int, list[Target]] = {}
        for slot, part in np.argwhere(self._slots["weights"]).tolist():
            branch = record[self._slots["ways"][slot, part]]
            weight = float(self._slots["weights"][slot, part])
            target = Target(names[branch["decision"]], int(branch["place"]), weight)
            found.setdefault(slot, []).append(target)
        return found

    def advance(
        self, distances: Array, aims: Array, executions: int, rng: np.random.Generator
    ) -> dict[int, tuple[int, float]]:
        """Given each row's slot in `aims`, return `Exploration.restarts`."""
        moved = dict.fromkeys(self._free(distances, aims, executions), (0, -np.inf))
        if executions > self._seed_count + _FIRST_MUTANTS:
            moved |= self._aim_at_branches(distances, executions, rng)
            if self._seeks_combinations and executions > self._combinations_rest_until:
                moved |= self._aim_at_combinations(distances, executions, rng)
        return moved

    def aimed_at(self) -> Array:
        """Return the branches that are goals by themselves."""
        slots = self._slots[:_BRANCH_SLOTS]
        return np.asarray(slots["ways"][slots["weights"][:, 0] > 0, 0])

    def closeness(self, distances: Array) -> Array:
        return _closeness(self._to_goals(distances))

    def has_work(self, executions: int) -> bool:
        """Whether some goal is being climbed, or some branch waits for its turn."""
        return bool(self._slots["weights"].any() or self._open_branches(executions).any())

    def save_state(self) -> Arrays:
        slots = {f"slots/{name}": self._slots[name].copy() for name in _SLOT.names or ()}
        return slots | {"rest": np.array(self._combinations_rest_until)}

    def load_state(self, state: Arrays) -> None:
        for name in _SLOT.names or ():
            self._slots[name] = state[f"slots/{name}"]
        self._combinations_rest_until = int(state["rest"])

    def _open_branches(self, executions: int) -> Array:
        record = self._table.record
        # A distance that is the same for every row gives nothing to climb.
        is_open = (record["rows"] == 0) & (record["nearest"] < record["furthest"])
        return np.asarray(is_open & (record["rests_until"] <= executions))

    def _to_goals(self, distances: Array) -> Array:
        branches, weights = self._slots["ways"], self._slots["weights"]
        found = np.full((len(distances), len(self)), np.inf)
        for slot in np.flatnonzero(weights[:, 0]):
            parts = weights[slot] > 0
            found[:, slot] = (distances[:, branches[slot, parts]] * weights[slot, parts]).sum(
                axis=1
            )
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
            is_single & (self._table.record["rows"][slots["ways"][:, 0]] > 0)
        )
        is_stuck = (slots["idle_steps"] >= _PATIENCE_ITERATIONS) & (
            (slots["idle_rows"] >= _PATIENCE_ROWS)
            | (slots["idle_steps"] >= 4 * _PATIENCE_ITERATIONS)
        )
        done = (slots["weights"][:, 0] > 0) & (
            is_stuck | (reached & (slots["idle_rows"] >= _STAY_ROWS))
        )
        # A branch that is given up may be tried again once the run is twice as long.
        self._table.record["rests_until"][slots["ways"][done & is_single, 0]] = 2 * executions
        if (done & ~is_single & ~reached).any():
            self._combinations_rest_until = int(1.1 * executions)
        slots["weights"][done] = 0
        return list(np.flatnonzero(done).tolist())

    def _aim_at_branches(
        self, distances: Array, executions: int, rng: np.random.Generator
    ) -> dict[int, tuple[int, float]]:
        record, slots, moved = self._table.record, self._slots, {}
        is_open = self._open_branches(executions)
        is_open[slots["ways"][slots["weights"][:, 0] > 0, 0]] = False
        is_extreme = self._table.is_of("activation", "edge")
        for start, count, among in (
            (0, _BRANCH_SLOTS, ~is_extreme),
            (_BRANCH_SLOTS, _EXTREME_SLOTS, is_extreme & self._seeks_extremes),
        ):
            free = start + np.flatnonzero(slots["weights"][start : start + count, 0] == 0)
            if not (len(free) and len(branches := np.flatnonzero(is_open & among))):
                continue
            branches = branches[
                np.minimum(record["held"][branches], distances[:, branches].min(axis=0)) < np.inf
            ]
            # Untried branches go first, and each decision gets its turn however many it has.
            owners = record["decision"][branches]
            turn = rng.exponential(size=len(branches)) * np.sqrt(np.bincount(owners)[owners])
            for slot, branch in zip(
                free,
                branches[np.lexsort([turn, record["rests_until"][branches] > 0])],
                strict=False,
            ):
                self._fill(int(slot), [branch], [1])
                moved[int(slot)] = (
                    int(record["holder"][branch]),
                    float(_closeness(record["held"][branch])),
                )
        return moved

    def _aim_at_combinations(
        self, distances: Array, executions: int, rng: np.random.Generator
    ) -> dict[int, tuple[int, float]]:
        """Take an unusual row's rarest branches, and add one that no row has beside them."""
        record, start = self._table.record, _BRANCH_SLOTS + _EXTREME_SLOTS
        free = start + np.flatnonzero(self._slots["weights"][start:, 0] == 0)
        is_rare = (record["rows"] > 0) & (record["rows"] < _RARE * executions)
        if not len(free) or is_rare.sum() < 2:
            return {}
        taken = distances <= 0
        row = self._table.rarity(taken).argmax()
        own = np.flatnonzero(taken[row] & is_rare)
        own = own[np.argsort(record["rows"][own], kind="stable")][: rng.integers(1, _MOST_PARTS)]
        others = is_rare & (distances[row] < np.inf) & ~taken[taken[:, own].all(axis=1)].any(axis=0)
        # A decision that takes only one branch at a time cannot take a second.
        owners = record["decision"]
        others &= ~np.isin(owners, owners[own]) | (np.bincount(owners, taken[row])[owners] > 1)
        if not (len(own) and others.any()):
            return {}
        odds = others / np.maximum(record["rows"], 1)
        branches = [*own, rng.choice(len(odds), p=odds / odds.sum())]
        seen = np.where(distances[:, branches] < np.inf, distances[:, branches], 0).astype(float)
        usual = seen.sum(axis=0) / np.maximum(np.count_nonzero(seen, axis=0), 1)
        self._fill(free[0], branches, 1 / np.where(usual > 0, usual, 1))
        return {int(free[0]): (0, -np.inf)}

    def _fill(self, slot: int, branches: list[int], weights: Array | list[int]) -> None:
        self._slots[slot] = 0
        self._slots["ways"][slot, : len(branches)] = branches
        self._slots["weights"][slot, : len(branches)] = weights
        self._slots["distance"][slot] = np.inf


def _closeness(distances: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(np.minimum(-np.log(distances), _REACHED))
