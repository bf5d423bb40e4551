"""The rows that the search keeps, and where each came from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tensorfuzz_core.arrays import Array, Arrays, prefixed, read_only, row_count, take, under
from tensorfuzz_core.exchange import Corpus

MEMORY_LIMIT = 2**30
# Rows kept only for a closeness that has since been beaten are cleared out in bulk.
_TOLERATED_BEATEN = 256
_LINEAGE_LENGTH = 32
_CHUNK_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class Chunk:
    """A stretch of the corpus that is saved as one, and not again until half of it has gone."""

    corpus: "CorpusStore"
    first_id: int
    last_id: int
    count: int

    @property
    def rows(self) -> slice:
        return slice(*np.searchsorted(self.corpus.view.ids, [self.first_id, self.last_id + 1]))

    def arrays(self) -> Arrays:
        view = self.corpus.view
        return take({"ids": view.ids} | prefixed("inputs", view.inputs), self.rows)


def surviving_rows(ids: Array, chunks: Iterable[Arrays]) -> Iterator[Arrays]:
    """Yield the inputs of stored chunks, less the rows that have left the corpus since."""
    missing = len(ids)
    for chunk in chunks:
        kept = np.isin(chunk["ids"], ids)
        missing -= kept.sum()
        yield take(under("inputs", chunk), kept)
    if missing:
        raise ValueError(f"{missing} rows of the corpus are missing")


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
            "lineage": np.zeros((count, _LINEAGE_LENGTH), np.uint16),
        }
        self.row_bytes = sum(column.nbytes for column in seeds.values()) // count
        self._mutators = {"": 0}
        """The number that stands for each in a lineage."""
        self._chunks: list[Chunk] = []
        self._size_after_pruning = count
        self.view = self._make_view()

    def __len__(self) -> int:
        return self._size

    def add(self, inputs: Arrays, facts: Arrays, mutators: list[str]) -> Array:
        """Append rows, whose `facts` are the other fields of Corpus. Return their positions."""
        start, end = self._size, self._size + len(mutators)
        numbers = [self._mutators.setdefault(name, len(self._mutators)) for name in mutators]
        earlier = self._facts["lineage"][np.searchsorted(self.view.ids, facts["parent_ids"]), 1:]
        facts = {**facts, "lineage": np.column_stack([earlier, numbers])}
        for stored, new in ((self._inputs, inputs), (self._facts, facts)):
            for name, column in stored.items():
                if end > len(column):
                    stored[name] = np.empty((end + end // 2, *column.shape[1:]), column.dtype)
                    stored[name][:start] = column[:start]
                stored[name][start:end] = new[name]
        self._size = end
        self.view = self._make_view()
        return np.arange(start, end)

    def parents_of(self, rows: Array) -> Array:
        """Return the position of each row's parent, or its own where the parent has gone."""
        wanted = self.view.parent_ids[rows]
        found = np.searchsorted(self.view.ids, wanted)
        return np.where(self.view.ids[found] == wanted, found, rows)

    def lineage(self, row_id: int, mutator: str) -> tuple[str, ...]:
        """Return the last mutators that led to a child of a row in the corpus."""
        names = list(self._mutators)
        numbers = self._facts["lineage"][np.searchsorted(self.view.ids, row_id), 1:]
        return (*(names[number] for number in numbers if number), mutator)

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

    def save_state(self) -> Arrays:
        """Return all but the inputs, which `chunks` holds."""
        return {
            **take(self._facts, slice(self._size)),
            "mutators": np.array(list(self._mutators)),
            "size_after_pruning": np.array(self._size_after_pruning),
        }

    def chunks(self) -> list[Chunk]:
        ids, chunks = self.view.ids, []
        for chunk in self._chunks:
            if left := len(ids[chunk.rows]):
                chunks.append(chunk if 2 * left > chunk.count else replace(chunk, count=left))
        unsaved = ids[ids > chunks[-1].last_id] if chunks else ids
        size = max(1, _CHUNK_BYTES // self.row_bytes)
        stretches = (unsaved[start : start + size] for start in range(0, len(unsaved), size))
        self._chunks = chunks + [Chunk(self, each[0], each[-1], len(each)) for each in stretches]
        return self._chunks

    def load_state(self, state: Arrays) -> None:
        self._facts = {name: state[name].copy() for name in self._facts}
        self._mutators = {name: number for number, name in enumerate(state["mutators"].tolist())}
        self._size, self._size_after_pruning = len(state["ids"]), int(state["size_after_pruning"])

    def load_rows(self, batches: Iterable[Arrays]) -> None:
        self._inputs = {
            n: np.empty((self._size, *c.shape[1:]), c.dtype) for n, c in self._inputs.items()
        }
        done = 0
        for batch in batches:
            for name, column in batch.items():
                self._inputs[name][done : done + len(column)] = column
            done += row_count(batch)
        self.view = self._make_view()

    def _make_view(self) -> Corpus:
        facts = {n: read_only(c[: self._size]) for n, c in self._facts.items() if n != "lineage"}
        return Corpus(inputs=take(self._inputs, slice(self._size)), **facts)
