"""Which branches of the models' decisions have been taken, and which rows came nearest."""

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tensorfuzz import Array, Arrays, Decision, Reach

# A large model gives a new combination on every row, so those may grow only as a square root.
_COMBINATIONS = 2
_NEARER = 0.9  # Each tenth of the distance that is gained keeps one more row.
_RECORD = np.dtype(
    [
        ("decision", np.int64),
        ("place", np.int64),  # Among its decision's branches.
        ("rows", np.int64),  # How many have taken it.
        ("seeds_nearest", float),
        ("nearest", float),
        ("furthest", float),  # Of the rows that came to the decision.
        ("holder", np.int64),  # The id of the nearest novel row.
        ("held", float),  # That row's distance.
        ("rests_until", np.int64),  # A count of executions.
    ]
)


class BranchTable:
    """Branches are numbered as they come to light: one may hide further decisions."""

    def __init__(self) -> None:
        self.record = np.zeros(0, _RECORD)
        self.decisions: dict[str, Decision] = {}
        """Without their distances."""
        self.last_new: int | None = None
        self._numbers: dict[str, Array] = {}
        self._patterns: set[int] = set()

    def distances(self, decisions: Mapping[str, Decision], count: int) -> Array:
        """Return `(n, branches)`, for all the branches that are known."""
        for name, decision in decisions.items():
            if decision.distances.shape[1] > len(self._numbers.get(name, ())):
                self._learn(name, decision)
        table = np.full((len(self.record), count), np.inf, np.float32)
        with np.errstate(over="ignore"):
            for name, decision in decisions.items():
                if width := decision.distances.shape[1]:
                    table[self._numbers[name][:width]] = decision.distances.T
        return np.fmin(table, np.inf, out=table).T  # NaN is near to nothing.

    def count_seeds(self, decisions: Mapping[str, Decision], count: int) -> None:
        distances, ids = self.distances(decisions, count), np.arange(count) + 1
        self.admit(distances, ids, np.ones(count, bool))
        self.hold(distances, ids)
        self.record["seeds_nearest"] = self.record["nearest"]

    def is_of(self, *kinds: str) -> Array:
        of_kind = np.array([each.kind in kinds for each in self.decisions.values()], bool)
        return np.asarray(of_kind[self.record["decision"]])

    def admit(self, distances: Array, ids: Array, eligible: Array) -> Array:
        """Count a batch. Return a mask of the rows that take a new branch, or a new combination."""
        record, taken = self.record, distances <= 0
        counts, nearest = np.count_nonzero(taken, axis=0), distances.min(axis=0)
        novel, rows = np.zeros(len(ids), bool), np.flatnonzero(eligible)
        if len(new := np.flatnonzero((counts > 0) & (record["rows"] == 0))):
            self.last_new = int(ids[taken[:, new].argmax(axis=0)].max())
        if len(rows):
            usable = taken[rows[:, None], new]
            novel[rows[usable.argmax(axis=0)[usable.any(axis=0)]]] = True
        record["rows"] += counts
        record["nearest"] = np.minimum(record["nearest"], nearest)
        open_ = np.flatnonzero(record["furthest"] <= record["nearest"])
        seen = distances[:, open_]
        furthest = np.where(seen < np.inf, seen, 0).max(axis=0)
        record["furthest"][open_] = np.maximum(record["furthest"][open_], furthest)
        room = int(_COMBINATIONS * math.sqrt(ids[-1])) - len(self._patterns)
        if room > 0 and counts.any():
            novel[self._new_combinations(taken, rows, room)] = True
        return novel

    def hold(self, distances: Array, ids: Array) -> None:
        """Note which of these rows, which stay in the corpus, are the nearest to each branch."""
        if len(ids):
            nearest = distances.min(axis=0)
            better = np.flatnonzero(nearest < self.record["held"])
            self.record["held"][better] = nearest[better]
            self.record["holder"][better] = ids[distances[:, better].argmin(axis=0)]

    def nearer_rows(self, distances: Array, branches: Array) -> Array:
        """Return the rows that are clearly nearer to one of these branches than any kept row."""
        own = distances[:, branches]
        is_nearer = own.min(axis=0) < _NEARER * self.record["held"][branches]
        return np.asarray(own.argmin(axis=0)[is_nearer])

    def rarity(self, taken: Array) -> Array:
        """Return a number for each row, which is higher the fewer rows took its branches."""
        return np.asarray(taken @ (1 / np.maximum(self.record["rows"], 1)).astype(np.float32))

    def listed(self) -> Iterator[Reach]:
        for name, decision in self.decisions.items():
            record = self.record[self._numbers[name]]
            if decision.kind == "activation":
                ends = record["seeds_nearest"].min(), record["nearest"].min()
                stretch = float(ends[0] / ends[1]) if 0 < ends[1] <= ends[0] < np.inf else None
                yield Reach(decision=name, kind="activation", ways=0, untested=(), stretch=stretch)
            elif names := decision.names:
                untested = tuple(
                    n for n, rows in zip(names, record["rows"], strict=False) if not rows
                )
                yield Reach(decision=name, kind=decision.kind, ways=len(names), untested=untested)

    def save_state(self) -> Arrays:
        every = self.decisions.values()
        return {name: self.record[name].copy() for name in _RECORD.names or ()} | {
            "decisions": np.array(list(self.decisions), np.dtypes.StringDType()),
            "kinds": np.array([each.kind for each in every], np.dtypes.StringDType()),
            "names": np.array(
                [name for each in every for name in each.names], np.dtypes.StringDType()
            ),
            "name_counts": np.array([len(each.names) for each in every], int),
            "patterns": np.array(sorted(self._patterns), np.uint32),
            "last_new": np.array(self.last_new or 0),
        }

    def load_state(self, state: Arrays) -> None:
        """The seeds' decisions keep today's names, since a live model's layers count on."""
        today = list(self.decisions)
        self.record = np.zeros(len(state["rows"]), _RECORD)
        for field in _RECORD.names or ():
            self.record[field] = state[field]
        names = np.split(state["names"], np.cumsum(state["name_counts"]))
        for at, name in enumerate(today + state["decisions"].tolist()[len(today) :]):
            self._numbers[name] = np.flatnonzero(self.record["decision"] == at)
            self.decisions[name] = Decision(
                distances=np.zeros(0), names=names[at].tolist(), kind=state["kinds"][at]
            )
        self._patterns = set(state["patterns"].tolist())
        self.last_new = int(state["last_new"]) or None

    def _learn(self, name: str, decision: Decision) -> None:
        known = self._numbers.get(name, np.zeros(0, int))
        added = np.zeros(decision.distances.shape[1] - len(known), _RECORD)
        self.decisions[name] = replace(decision, distances=np.zeros(0))
        added["decision"] = list(self.decisions).index(name)
        added["place"] = len(known) + np.arange(len(added))
        added["seeds_nearest"] = added["nearest"] = added["held"] = np.inf
        self._numbers[name] = np.concatenate([known, len(self.record) + np.arange(len(added))])
        self.record = np.concatenate([self.record, added])

    def _new_combinations(self, taken: Array, rows: Array, room: int) -> list[int]:
        rarest = rows[np.argsort(-self.rarity(taken)[rows], kind="stable")[: 8 * room]]
        chosen: list[int] = []
        for row, bits in zip(rarest.tolist(), np.packbits(taken[rarest], axis=1), strict=True):
            # Without the zeros at its end, which grow as branches come to light.
            if (pattern := zlib.crc32(bits.tobytes().rstrip(b"\0"))) not in self._patterns:
                self._patterns.add(pattern)
                chosen.append(row)
                if len(chosen) == room:
                    break
        return chosen
