"""What the objectives share that run the model for themselves."""

import zlib
from collections.abc import Callable

import numpy as np

from tensorfuzz import Array, Arrays, ConfigError, Context
from tensorfuzz._outputs import take
from tensorfuzz.sdk import row_count
from tensorfuzz.sdk.inspection import Inspector


def row_digests(rows: Arrays) -> Array:
    """A check draws from these, and not from the run's generator, so that its verdict repeats."""
    digests = np.zeros(row_count(rows), np.int64)
    for column in (each for each in rows.values() if each.dtype.kind in "biuf"):
        for at, row in enumerate(column):
            digests[at] = zlib.crc32(row.tobytes(), int(digests[at]))
    return digests


def once_for_each_row(rows: Arrays, judge: Callable[[Arrays], tuple[Array, ...]]) -> list[Array]:
    """To find the slope of closeness, the engine shows many copies of a row, one after another."""
    is_new = np.arange(count := row_count(rows)) == 0
    for column in rows.values():
        is_new[1:] |= (column[1:] != column[:-1]).reshape(count - 1, column[:1].size).any(axis=1)
    return [each[is_new.cumsum() - 1] for each in judge(take(rows, np.flatnonzero(is_new)))]


def inspector_of(context: Context, objective: str, needs: str) -> Inspector:
    inspector = context.handle.ask("inspector") if context.handle else None
    if not isinstance(inspector, Inspector):
        raise ConfigError(f"objectives.{objective} needs {needs}.")
    return inspector


def filled(rows: Arrays, size: int) -> Arrays:
    """Repeat the last row until there are so many."""
    return take(rows, np.arange(size).clip(max=row_count(rows) - 1))


def brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
