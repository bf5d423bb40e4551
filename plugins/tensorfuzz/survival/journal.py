"""Keeps the batch that is under way in the run directory, where it outlasts the process.

The file `index` holds the length of a JSON header, the header, and the columns. A large column is
not copied there: it was made in a slot, which is a file mapped into memory.
"""

import json
import math
import mmap
import shutil
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock, Timeout

from tensorfuzz.engine import (
    Array,
    Arrays,
    empty_like_rows,
    packed,
    unpacked,
    write_errors,
    write_npz,
)

_FOLDER, _INDEX, _LOCK, FATAL = "under_way", "index", "lock", "fatal.npz"
_LOSSES = "losses"
_LENGTH_BYTES = 8
_SMALLEST_SLOT, _MOST_SLOTS = 2**16, 12
_LOCK_SECONDS = 30  # A reader holds it for a moment.


class Batch(NamedTuple):
    inputs: Arrays
    seed_ids: Array


@dataclass
class _Slot:
    memory: mmap.mmap
    address: int
    user: Callable[[], object]
    """A weak reference to the array that all views of the memory rest on."""


class Journal:
    def __init__(self, run_dir: Path, cleanup: ExitStack) -> None:
        self._run_dir, self._folder = run_dir, run_dir / _FOLDER
        self._slots: dict[int, _Slot] = {}
        self._held: Arrays = {}
        """The batch in the index. While it is alive, its slots are not given out again."""
        cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
        with write_errors(run_dir):
            self._folder.mkdir(exist_ok=True)
            cleanup.enter_context(FileLock(self._folder / _LOCK, timeout=_LOCK_SECONDS))
            self._index = (self._folder / _INDEX).open("wb")
        cleanup.callback(self._close)

    def room(self, column: Array, count: int) -> Array:
        """Return room for rows like the column's."""
        shape = (count, *column.shape[1:])
        size = math.prod(shape) * column.itemsize
        if size < _SMALLEST_SLOT or column.dtype.hasobject:
            return empty_like_rows(column, count)
        free = [n for n, slot in self._slots.items() if slot.user() is None]
        number = next((n for n in free if len(self._slots[n].memory) >= size), None)
        if number is None:
            if (number := next(iter(free), len(self._slots))) == _MOST_SLOTS:
                return empty_like_rows(column, count)  # Some plugin keeps its batches.
            self._slots[number] = self._new_slot(number, size)
        slot = self._slots[number]
        rows = np.ndarray(shape, column.dtype, slot.memory)
        slot.user = weakref.ref(rows)
        return rows

    def write(self, inputs: Arrays, seed_ids: Array) -> None:
        columns, chunks, offset = list[Any](), list[Any](), 0
        for name, column in ((None, seed_ids), *inputs.items()):
            is_plain = not column.dtype.hasobject
            place: tuple[int | None, int] | None = self._place_of(column) if is_plain else None
            if place is None:
                chunks.append(np.ascontiguousarray(column) if is_plain else packed({"": column}))
                place, offset = (None, offset), offset + chunks[-1].nbytes
            size = column.nbytes if is_plain else chunks[-1].nbytes
            columns.append([name, is_plain and column.dtype.str, column.shape, *place, size])
        header, index = json.dumps(columns).encode(), self._index
        with write_errors(self._run_dir):
            index.seek(0)
            index.writelines([bytes(_LENGTH_BYTES), header, *chunks])
            index.seek(0)  # Only now is the entry whole.
            index.write(len(header).to_bytes(_LENGTH_BYTES))
            index.flush()
        self._held = inputs

    def _close(self) -> None:
        with suppress(OSError):  # A write has failed, and has said so.
            self._index.close()
        (self._folder / _INDEX).unlink(missing_ok=True)

    def _place_of(self, column: Array) -> tuple[int, int] | None:
        if column.nbytes >= _SMALLEST_SLOT and column.flags.c_contiguous:
            for number, slot in self._slots.items():
                if 0 <= (offset := column.ctypes.data - slot.address) < len(slot.memory):
                    return number, offset
        return None

    def _new_slot(self, number: int, size: int) -> _Slot:
        self._slots.pop(number, None)
        with write_errors(self._run_dir), (self._folder / str(number)).open("w+b") as file:
            file.write(bytes(size))  # A full disk is an error here, and would be a crash later.
            file.flush()
            memory = mmap.mmap(file.fileno(), size)
        return _Slot(memory, np.frombuffer(memory, np.uint8).ctypes.data, lambda: None)


def left_behind(run_dir: Path) -> Batch | None:
    """Return the last batch of a run whose process has died."""
    folder = run_dir / _FOLDER
    if not (folder / _INDEX).exists():
        return None
    with ExitStack() as cleanup:
        with suppress(PermissionError):  # Such as a copy that is read-only.
            try:
                cleanup.enter_context(FileLock(folder / _LOCK, timeout=0))
            except Timeout:
                return None
        try:
            return _read(folder)
        except (OSError, ValueError, TypeError, BadZipFile):  # It died between two batches.
            return None


def record_loss(run_dir: Path, how: str) -> None:
    """The process that was lost could not save this, and the next may not live to."""
    with (run_dir / _FOLDER / _LOSSES).open("a") as file:
        print(how, file=file)


def recorded_losses(run_dir: Path) -> list[str]:
    path = run_dir / _FOLDER / _LOSSES
    return path.read_text().splitlines() if path.exists() else []


def announce(run_dir: Path, batch: Batch) -> str:
    """Save a batch that was left behind where NumPy can open it, and return a note about it."""
    count = len(batch.seed_ids)
    text = (
        "The run's process ended without warning. The model may have crashed on the last batch "
        f"that it was given, of {count:,} row{'s' * (count != 1)}"
    )
    try:
        write_npz(run_dir / FATAL, batch.inputs)
    except OSError as error:
        return f"{text}, which cannot be written to {run_dir / FATAL}: {error.strerror}."
    return f"{text}, which is saved as {run_dir / FATAL}."


def _read(folder: Path) -> Batch:
    index = (folder / _INDEX).read_bytes()
    start = _LENGTH_BYTES + int.from_bytes(index[:_LENGTH_BYTES])
    columns = {}
    for name, dtype, shape, slot, offset, size in json.loads(index[_LENGTH_BYTES:start]):
        source = index[start:] if slot is None else (folder / str(int(slot))).read_bytes()
        data = source[offset : offset + size]
        columns[name] = np.frombuffer(data, dtype).reshape(shape) if dtype else unpacked(data)[""]
    return Batch(seed_ids=columns.pop(None), inputs=columns)
