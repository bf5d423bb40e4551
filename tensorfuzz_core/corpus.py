"""The rows that the search keeps, and where each came from."""

import numpy as np

from tensorfuzz_core.arrays import Array, Arrays, frozen, read_only, row_count, take
from tensorfuzz_core.exchange import Corpus

MEMORY_LIMIT = 2**30
# Rows kept only for a closeness that has since been beaten are cleared out in bulk.
_TOLERATED_BEATEN = 256


class CorpusStore:
    def __init__(self, seeds: Arrays) -> None:
        self.seed_count = self._size = count = row_count(seeds)
        ids = np.arange(1, count + 1)
        self._inputs = {name: column.copy() for name, column in seeds.items()}
        self._facts = {
            "ids": ids,
            "parent_ids": ids.copy(),
            "seed_ids": np.arange(count),
            "novel": np.ones(count, bool),
        }
        self.row_bytes = sum(column.nbytes for column in seeds.values()) // count
        # The parent and mutator of every row ever kept. It outlives the rows themselves.
        self._origins: dict[int, tuple[int, str]] = {}
        self._size_after_pruning = count
        self.view = self._make_view()

    def __len__(self) -> int:
        return self._size

    def add(self, inputs: Arrays, facts: Arrays, mutators: list[str]) -> Array:
        """Append rows, whose `facts` are the other fields of Corpus. Return their positions."""
        start, end = self._size, self._size + len(mutators)
        for stored, new in ((self._inputs, inputs), (self._facts, facts)):
            for name, column in stored.items():
                if end > len(column):
                    stored[name] = np.empty((end + end // 2, *column.shape[1:]), column.dtype)
                    stored[name][:start] = column[:start]
                stored[name][start:end] = new[name]
        origins = zip(facts["parent_ids"].tolist(), mutators, strict=True)
        self._origins.update(zip(facts["ids"].tolist(), origins, strict=True))
        self._size = end
        self.view = self._make_view()
        return np.arange(start, end)

    def parents_of(self, rows: Array) -> Array:
        """Return the position of each row's parent, or its own where the parent has gone."""
        wanted = self.view.parent_ids[rows]
        found = np.searchsorted(self.view.ids, wanted)
        return np.where(self.view.ids[found] == wanted, found, rows)

    def lineage(self, row_id: int) -> tuple[str, ...]:
        """Return the mutators that led from a seed to a row that was kept."""
        steps = []
        while row_id in self._origins:
            row_id, mutator = self._origins[row_id]
            steps.append(mutator)
        return tuple(reversed(steps))

    def needs_pruning(self) -> bool:
        grown = self._size - self._size_after_pruning
        over = self._size * self.row_bytes > MEMORY_LIMIT
        return grown > max(_TOLERATED_BEATEN, self._size_after_pruning // 2) or (over and grown > 0)

    def prune(self, leaders: Array) -> tuple[Array, Array]:
        """Drop beaten rows and, past the memory limit, the oldest novel ones.

        Seeds and `leaders` stay. Return each old position's new one, and the novel ids dropped.
        """
        needed = np.zeros(self._size, bool)
        needed[: self.seed_count] = True
        needed[leaders] = needed[self.parents_of(leaders)] = True
        keep = needed | self.view.novel
        evicted = np.zeros(0, int)
        if keep.sum() * self.row_bytes > MEMORY_LIMIT:
            excess = keep.sum() - 3 * MEMORY_LIMIT // (4 * self.row_bytes)
            evicted = np.flatnonzero(keep & ~needed)[:excess]
            keep[evicted] = False
        evicted_ids = self.view.ids[evicted]
        if not keep.all():
            # Into new arrays: a plugin may still hold a view of the old ones.
            self._inputs = {n: column[keep] for n, column in self.view.inputs.items()}
            self._facts = {n: column[: self._size][keep] for n, column in self._facts.items()}
        self._size = self._size_after_pruning = int(keep.sum())
        self.view = self._make_view()
        return np.cumsum(keep) - 1, evicted_ids

    def arrays(self) -> Arrays:
        """Return the corpus and its lineage for the run directory."""
        origins = self._origins.values()
        return frozen(
            {f"inputs/{name}": column for name, column in self.view.inputs.items()}
            | {name: column[: self._size] for name, column in self._facts.items()}
            | {
                "lineage/ids": np.array(list(self._origins), int),
                "lineage/parent_ids": np.array([parent for parent, _ in origins], int),
                "lineage/mutators": np.array([mutator for _, mutator in origins], str),
            }
        )

    def _make_view(self) -> Corpus:
        facts = {name: read_only(column[: self._size]) for name, column in self._facts.items()}
        return Corpus(inputs=take(self._inputs, slice(self._size)), **facts)
