"""A run's SQLite file: named records of JSON, and named parts that hold arrays."""

import io
import json
import math
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from tensorfuzz_core.spec.arrays import TEXT, Array, Arrays, is_ragged, ragged

_TABLES = (
    "records (name TEXT PRIMARY KEY, json TEXT NOT NULL, crc32 INTEGER NOT NULL)",
    "parts (name TEXT, piece INTEGER, npz BLOB NOT NULL, PRIMARY KEY (name, piece))",
)
_PIECE_BYTES = 2**26  # SQLite takes no value over a gigabyte.
_BUSY_SECONDS = 60


@dataclass(frozen=True)
class Part:
    arrays: Callable[[], Arrays]
    source: object = None
    """A part is not written again while this stays the same object."""


@dataclass(frozen=True)
class Contents:
    records: Mapping[str, Any] = field(default_factory=dict)
    parts: Mapping[str, Part] = field(default_factory=dict)
    replaces: tuple[str, ...] = ()
    """Stored parts whose names start with one of these are removed, unless they are in `parts`."""

    def __or__(self, other: "Contents") -> "Contents":
        return Contents(
            {**self.records, **other.records},
            {**self.parts, **other.parts},
            self.replaces + other.replaces,
        )


class Database:
    def __init__(self, path: Path, new: bool = False) -> None:
        uri = f"{path.absolute().as_uri()}?mode={'rwc' if new else 'rw'}"
        self._connection = sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, uri=True)
        self._connection.execute("PRAGMA trusted_schema = OFF")
        self._new = new
        self._sources: dict[str, object] = {}
        self._upgrade = Contents()

    def upgrade(self, records: Mapping[str, Any], parts: Mapping[str, Arrays]) -> None:
        """Read these in place of what is stored. They are written with the next `save`."""
        self._upgrade = Contents(
            records, {name: Part(partial(dict, a)) for name, a in parts.items()}
        )

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._connection.execute("BEGIN")
        with self._connection:
            yield

    def save(self, contents: Contents) -> None:
        """Store all of it or, whatever happens on the way, none."""
        execute, contents = self._connection.execute, self._upgrade | contents
        with self.transaction():
            for table in _TABLES if self._new else ():
                execute(f"CREATE TABLE IF NOT EXISTS {table}")
            for name, value in contents.records.items():
                text = json.dumps(value, allow_nan=False)
                execute("REPLACE INTO records VALUES (?, ?, ?)", (name, text, crc32(text.encode())))
            gone = [name for name in self.names(contents.replaces) if name not in contents.parts]
            changed = {n: part for n, part in contents.parts.items() if not self._holds(n, part)}
            for name in (*gone, *changed):
                execute("DELETE FROM parts WHERE name = ?", (name,))
            for name, part in changed.items():
                data = packed(part.arrays())
                for piece, start in enumerate(range(0, len(data), _PIECE_BYTES)):
                    row = name, piece, data[start : start + _PIECE_BYTES]
                    execute("INSERT INTO parts VALUES (?, ?, ?)", row)
        self._sources |= dict.fromkeys(gone) | {n: part.source for n, part in changed.items()}
        self._upgrade = Contents()

    def has_record(self, name: str) -> bool:
        query = "SELECT 1 FROM records WHERE name = ?"
        return bool(self._connection.execute(query, (name,)).fetchall())

    def record(self, name: str) -> Any:
        if name in self._upgrade.records:
            return self._upgrade.records[name]
        query = "SELECT json, crc32 FROM records WHERE name = ?"
        for text, checksum in self._connection.execute(query, (name,)).fetchall():
            if crc32(str(text).encode()) == checksum:
                return json.loads(text)
        raise ValueError(f"the record {name!r} is missing or altered")

    def part(self, name: str) -> dict[str, Array]:
        if name in self._upgrade.parts:
            return dict(self._upgrade.parts[name].arrays())
        query = "SELECT npz FROM parts WHERE name = ? ORDER BY piece"
        if not (data := b"".join(piece for (piece,) in self._connection.execute(query, (name,)))):
            raise ValueError(f"the part {name!r} is missing")
        return unpacked(data)

    def names(self, prefix: str | tuple[str, ...]) -> list[str]:
        rows = self._connection.execute("SELECT DISTINCT name FROM parts")
        names = dict.fromkeys([*(str(name) for (name,) in rows), *self._upgrade.parts])
        return [name for name in names if name.startswith(prefix)]

    def _holds(self, name: str, part: Part) -> bool:
        return part.source is not None and self._sources.get(name) is part.source


def packed(arrays: Arrays) -> memoryview:
    contents, numbers = list[tuple[Any, ...]](), []
    for name, array in arrays.items():
        shapes = [[row.shape for row in array]] if is_ragged(array) else []
        if shapes:
            array = np.concatenate([row.ravel() for row in array] or [np.zeros(0)])
        # Text goes in as JSON, since NumPy's fixed-width strings lose any NULs at their end.
        text = [array.shape, array.tolist()] if array.dtype.kind == "T" else []
        contents.append((name, *text, *shapes))
        numbers += [] if text else [array]
    file = io.BytesIO()
    np.savez(file, *numbers, contents=np.array(json.dumps(contents).encode()), allow_pickle=False)
    return file.getbuffer()


def unpacked(data: bytes) -> dict[str, Array]:
    arrays = {}
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        numbers = (archive[f"arr_{number}"] for number in range(len(archive.files)))
        for name, *rest in json.loads(archive["contents"].item()):
            array = np.array(rest[1], TEXT).reshape(rest[0]) if len(rest) > 1 else next(numbers)
            if len(rest) % 2:
                pieces = np.split(array, np.cumsum([math.prod(s) for s in rest[-1]], dtype=int))
                array = ragged(map(np.reshape, pieces, rest[-1]))
            arrays[name] = array
    return arrays
