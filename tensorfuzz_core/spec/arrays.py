"""Batches: named columns with the batch axis first.

A column whose rows differ in shape is ragged: an array of objects, each of them one row. `take` and
`concatenate` give a plain array wherever the rows allow it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = Mapping[str, Array]

NUMERIC_KINDS = "biuf"
_ALIGNMENT = 64
TEXT = np.dtypes.StringDType()


def as_column(value: object) -> Array:
    """Convert a tensor, list or array to a type that the engine can store and NumPy can save."""
    array = np.asarray(value)
    if array.dtype.kind in "OS" and array.size:
        if all(isinstance(item, bytes) for item in array.flat):
            return np.char.decode(array.astype(bytes), errors="replace").astype(TEXT)
        if all(isinstance(item, str) for item in array.flat):
            return array.astype(TEXT)
    if array.dtype.kind == "U":  # Fixed-width strings would be cut short on assignment.
        is_list = isinstance(value, list | tuple)  # They have lost any NULs at their end, too.
        if is_list and not all(_is_text(item) for item in np.asarray(value, object).flat):
            raise TypeError("it mixes text and numbers, so a NaN would pass for the word 'nan'")
        return np.asarray(value if is_list else array, TEXT)
    if array.dtype.type.__module__ == "ml_dtypes":  # bfloat16 and its kin
        return array.astype(np.float32)
    if array.dtype.kind not in NUMERIC_KINDS + "cT":
        raise TypeError(f"expected numbers or text, got {type(value).__name__} of {array.dtype}")
    return array


def _is_text(item: object) -> bool:
    return isinstance(item, str) or np.asarray(item).dtype.kind in "UST"


def as_rows(value: Any) -> Array:
    """Like `as_column`, but the rows may differ in size."""
    is_list = isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and is_ragged(value)
    )
    if not is_list or len({np.shape(row) for row in value}) < 2:
        return as_column(list(value) if is_list and len(value) and np.ndim(value[0]) else value)
    rows = [as_column(row) for row in value]
    if len({(row.ndim, row.dtype.kind == "T") for row in rows}) > 1:
        raise ValueError("its rows differ in their kind, or in their number of axes")
    dtype = np.result_type(*{row.dtype for row in rows if row.size} or {np.dtype(float)})
    return ragged(row.astype(dtype) for row in rows)


def is_ragged(column: Array) -> bool:
    return column.dtype.kind == "O"


def ragged(rows: Iterable[Array]) -> Array:
    return np.fromiter(rows, object)


def _plain_if_alike(column: Array) -> Array:
    if is_ragged(column) and len(column) and all(row.shape == column[0].shape for row in column):
        return np.stack(column.tolist())
    return column


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def empty_like_rows(column: Array, count: int) -> Array:
    """Return room for rows, aligned so that a runtime can read them where they lie."""
    shape = (count, *column.shape[1:])
    if column.dtype.kind == "T":
        return np.empty(shape, column.dtype)
    memory = np.empty(math.prod(shape) * column.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, column.dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def frozen(columns: Arrays) -> Arrays:
    """Return a view that plugins can read but not change."""
    return MappingProxyType({name: read_only(column) for name, column in columns.items()})


class Deferred(Mapping[str, Array]):
    """Rows that are in another process, and are fetched only if someone reads them."""

    def __init__(self, rows: Array, fetch: Callable[[Array], Arrays]) -> None:
        self.rows, self.fetch = rows, fetch
        self.fetched: Arrays | None = None

    def whole(self) -> Arrays:
        self.fetched = self.fetched or self.fetch(self.rows)
        return self.fetched

    def __getitem__(self, name: str) -> Array:
        return self.whole()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.whole())

    def __len__(self) -> int:
        return len(self.whole())


def take(columns: Arrays, rows: Array | slice) -> Arrays:
    if isinstance(columns, Deferred) and columns.fetched is None:
        return Deferred(columns.rows[rows], columns.fetch)
    return frozen({name: _plain_if_alike(column[rows]) for name, column in columns.items()})


def one_row(columns: Arrays, row: int) -> Arrays:
    """Return a copy of one row, without the batch axis."""
    alone = take(columns, slice(row, row + 1))
    return frozen({name: column[0, ...].copy() for name, column in alone.items()})


def concatenate(batches: Sequence[Arrays]) -> Arrays:
    if len(batches) == 1:
        return batches[0]
    return frozen({name: _joined([b[name] for b in batches]) for name in batches[0]})


def _joined(parts: list[Array]) -> Array:
    if all(part.shape[1:] == parts[0].shape[1:] and not is_ragged(part) for part in parts):
        return np.concatenate(parts)
    return _plain_if_alike(ragged(row for part in parts for row in part))


def row_count(columns: Arrays) -> int:
    return len(next(iter(columns.values())))


def flat(column: Array) -> Array:
    """Return `(n, d)` whatever the shape of a row, also when n is 0."""
    return column.reshape(len(column), math.prod(column.shape[1:]))


def prefixed(prefix: str, columns: Arrays) -> dict[str, Array]:
    return {f"{prefix}/{name}": column for name, column in columns.items()}


def under(prefix: str, columns: Arrays) -> Arrays:
    """Undo `prefixed`, leaving out the other columns."""
    start = f"{prefix}/"
    return frozen({n.removeprefix(start): c for n, c in columns.items() if n.startswith(start)})
