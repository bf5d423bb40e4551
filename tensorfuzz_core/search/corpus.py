"""The rows that the search keeps, and where each came from."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tensorfuzz_core.spec.arrays import (
    Array,
    Arrays,
    frozen,
    prefixed,
    read_only,
    row_count,
    take,
    under,
)
from tensorfuzz_core.spec.descriptions import Column
from tensorfuzz_core.spec.exchange import Corpus
from tensorfuzz_core.spec.shapes import put

# Rows kept only for a closeness that has since been beaten are cleared out in bulk.
_TOLERATED_BEATEN = 256
_LINEAGE_LENGTH = 32
_CHUNK_BYTES = 2**24
# For each row: its ids and lineage, and the default index's point and links.
_OVERHEAD_BYTES = 600
_ARRAY_BYTES = 160  # A row whose size varies is an array of its own.
_SHARE_AFTER_PRUNING = 0.75
_FEWEST_SPARE_ROWS = 16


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


def parents_of(corpus: Corpus, rows: Array) -> Array:
    """Return the position of each row's parent, or its own where the parent has gone."""
    wanted = corpus.parent_ids[rows]
    found = np.searchsorted(corpus.ids, wanted)
    return np.where(corpus.ids[found] == wanted, found, rows)


def row_bytes(columns: Mapping[str, Column], seeds: Arrays) -> int:
    """Return the most that one row can take."""
    total = 0
    for name, column in columns.items():
        sizes = zip(column.axes, column.shape, strict=False)
        largest = [axis.high if axis else size for axis, size in sizes] or column.shape
        total += column.dtype.itemsize * math.prod(largest) + _ARRAY_BYTES * bool(column.axes)
        if column.dtype.kind == "T":
            characters = column.max_length or np.strings.str_len(seeds[name]).max()
            total += 4 * int(characters) * math.prod(column.shape)
    return total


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
    """Its arrays are made once, at full size, and pruned in place. The system gives them memory
    only as they fill, and no second copy is ever needed."""

    def __init__(
        self,
        seeds: Arrays,
        row_bytes: int,
        memory: int,
        largest_batch: int,
        varying: Collection[str],
    ) -> None:
        self.seed_count, self.row_bytes = row_count(seeds), row_bytes
        capacity = memory // (row_bytes + _OVERHEAD_BYTES)
        # An iteration's rows are added before any are pruned.
        self.most_rows = max(
            capacity - min(largest_batch, capacity // 4), self.seed_count + _FEWEST_SPARE_ROWS
        )
        self.seeds_fit = self.seed_count + _FEWEST_SPARE_ROWS <= capacity
        self._size = self._size_after_pruning = 0
        ids = np.arange(1, self.seed_count + 1)
        facts = {
            "ids": ids,
            "parent_ids": ids,
            "seed_ids": np.arange(len(ids)),
            "novel": np.ones(len(ids), bool),
            "lineage": np.zeros((len(ids), _LINEAGE_LENGTH), np.uint16),
        }
        self._inputs, self._facts = (
            {
                n: np.empty((self.most_rows + largest_batch, *c.shape[1:]), c.dtype)
                for n, c in each.items()
            }
            for each in (seeds, facts)
        )
        self._inputs |= {name: np.empty(self.most_rows + largest_batch, object) for name in varying}
        self._mutators = {"": 0}
        """The number that stands for each in a lineage."""
        self._chunks: list[Chunk] = []
        self.append(seeds, facts)
        self._size_after_pruning = self.seed_count

    def __len__(self) -> int:
        return self._size

    def add(self, inputs: Arrays, facts: Arrays, mutators: list[str]) -> Array:
        """Append rows, whose `facts` are the other fields of Corpus. Return their positions."""
        numbers = [self._mutators.setdefault(name, len(self._mutators)) for name in mutators]
        earlier = self._facts["lineage"][np.searchsorted(self.view.ids, facts["parent_ids"]), 1:]
        self.append(inputs, {**facts, "lineage": np.column_stack([earlier, numbers])})
        return np.arange(self._size - len(mutators), self._size)

    def append(self, inputs: Arrays, facts: Arrays) -> None:
        start, end = self._size, self._size + row_count(facts)
        for stored, new in ((self._inputs, inputs), (self._facts, facts)):
            for name, rows in new.items():
                put(self._with_room(stored, name, end), slice(start, end), rows)
        self._size = end
        self.view = self._make_view()

    def retain(self, keep: Array) -> None:
        positions = np.flatnonzero(keep)
        block = max(1, _CHUNK_BYTES // 4 // self.row_bytes)
        for start in range(len(keep) if keep.all() else int(keep.argmin()), len(positions), block):
            sources = positions[start : start + block]
            for column in (*self._inputs.values(), *self._facts.values()):
                column[start : start + len(sources)] = column[sources]
        self._size = self._size_after_pruning = len(positions)
        self.view = self._make_view()

    def lineage(self, row: int, mutator: str) -> tuple[str, ...]:
        """Return the last mutators that led to a child of a row in the corpus."""
        names = list(self._mutators)
        numbers = self._facts["lineage"][row, 1:]
        return (*(names[number] for number in numbers if number), mutator)

    @property
    def is_full(self) -> bool:
        return self._size > self.most_rows

    @property
    def room_when_full(self) -> int:
        """How many rows beside the seeds a full corpus is cut back to."""
        return int(_SHARE_AFTER_PRUNING * (self.most_rows - self.seed_count))

    def needs_pruning(self) -> bool:
        grown = self._size - self._size_after_pruning
        return self.is_full or grown > max(_TOLERATED_BEATEN, self._size_after_pruning // 2)

    def prune(self, leaders: Array) -> tuple[Array, Array]:
        """Drop beaten rows and, if that leaves too many, the oldest of the rest.

        Seeds and `leaders` stay. Return each old position's new one, and the novel ids dropped.
        """
        needed = np.zeros(self._size, bool)
        needed[: self.seed_count] = needed[leaders] = True
        keep, ids = needed | self.view.novel, self.view.ids
        keep[parents_of(self.view, leaders)] = True
        if self.is_full and (excess := keep.sum() - self.seed_count - self.room_when_full) > 0:
            keep[np.flatnonzero(keep & ~needed)[:excess]] = False
        evicted = ids[self.view.novel & ~keep]
        self.retain(keep)
        return np.cumsum(keep) - 1, evicted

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
        self._size = 0
        self.append({}, {name: state[name] for name in self._facts})
        self._mutators = {name: number for number, name in enumerate(state["mutators"].tolist())}
        self._size_after_pruning = int(state["size_after_pruning"])

    def load_rows(self, batches: Iterable[Arrays]) -> None:
        done = 0
        for batch in batches:
            for name, rows in batch.items():
                put(
                    self._with_room(self._inputs, name, self._size),
                    slice(done, done + len(rows)),
                    rows,
                )
            done += row_count(batch)
        self.view = self._make_view()

    def _with_room(self, columns: dict[str, Array], name: str, rows: int) -> Array:
        """Only rows that must be kept, or a cap that has been lowered, need more than there is."""
        if rows > len(column := columns[name]):
            columns[name] = np.empty((rows + rows // 2, *column.shape[1:]), column.dtype)
            columns[name][: len(column)] = column
        return columns[name]

    def _make_view(self) -> Corpus:
        facts = {n: read_only(c[: self._size]) for n, c in self._facts.items() if n != "lineage"}
        return Corpus(inputs=frozen({n: c[: self._size] for n, c in self._inputs.items()}), **facts)
