"""Brings rows of several shapes into batches of one, which is all that a plugin is ever given."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tensorfuzz_core.spec.arrays import Array, Arrays, concatenate, is_ragged, take

Shape = tuple[int, ...]


def shape_groups(*batches: Arrays) -> list[Array] | None:
    """Return the positions of the rows that are alike in every column, or None if all rows are."""
    columns = [column for batch in batches for column in batch.values() if is_ragged(column)]
    if not columns:
        return None
    groups = defaultdict(list)
    for at, rows in enumerate(zip(*columns, strict=True)):
        groups[tuple(row.shape for row in rows)].append(at)
    return [np.array(rows) for rows in groups.values()]


def places_before(groups: Sequence[Array]) -> Array:
    """Return the positions that put rows, gathered group by group, back as they were."""
    return np.argsort(np.concatenate(groups))


def ungrouped(batches: Sequence[Arrays], groups: Sequence[Array]) -> Arrays:
    return take(concatenate(batches), places_before(groups))


def fitted(column: Array, shape: Shape) -> Array:
    """Cut or repeat each row to a shape, from its start."""
    if is_ragged(column):
        return np.concatenate([fitted(row[None], shape) for row in column])
    for axis, size in enumerate(shape, 1):
        if column.shape[axis] != size:
            column = column.take(np.arange(size), axis, mode="wrap")
    return column


def fitted_like(columns: Arrays, like: Arrays) -> Arrays:
    return {name: fitted(column, like[name].shape[1:]) for name, column in columns.items()}


def row_shapes(column: Array) -> Array:
    """Return `(n, axes)` sizes."""
    if is_ragged(column):
        return np.array([row.shape for row in column])
    return np.broadcast_to(np.array(column.shape[1:], int), (len(column), column.ndim - 1))


def widest(columns: Arrays) -> dict[str, Array]:
    """Return plain columns that hold every value, by repeating the smaller rows."""
    return {
        name: fitted(column, tuple(row_shapes(column).max(axis=0))) if is_ragged(column) else column
        for name, column in columns.items()
    }


def padded(column: Array) -> Array:
    """Return a ragged column as a plain one, with zeros after each row's own values."""
    plain = np.zeros((len(column), *row_shapes(column).max(axis=0)), column[0].dtype)
    for room, row in zip(plain, column, strict=True):
        room[tuple(map(slice, row.shape))] = row
    return plain


def put(column: Array, places: Array | slice, rows: Array) -> None:
    """Copies, so that a ragged column's row does not keep its whole batch alive."""
    column[places] = (
        np.fromiter((row.copy() for row in rows), object) if is_ragged(column) else rows
    )


def cast(column: Array, like: Array) -> Array:
    if is_ragged(column):
        return np.fromiter((row.astype(like.dtype) for row in column), object)
    return column.astype(like.dtype, copy=False)
