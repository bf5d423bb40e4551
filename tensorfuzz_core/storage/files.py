"""Writes files whole or not at all, and says what went wrong with the disk."""

import os
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from tensorfuzz_core.spec.arrays import Arrays, is_ragged
from tensorfuzz_core.spec.errors import TensorFuzzError, summarize
from tensorfuzz_core.spec.shapes import padded, row_shapes

SHAPES = "finding/shapes/"
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, zipfile.BadZipFile)


@contextmanager
def whole(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f"{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_npz(path: Path, arrays: Arrays) -> None:
    uneven = {name: array for name, array in arrays.items() if is_ragged(array)}
    arrays = {**arrays} | {name: padded(array) for name, array in uneven.items()}
    arrays |= {SHAPES + name: row_shapes(array) for name, array in uneven.items()}
    # Not numpy.savez, which takes a column called "file" for its own argument.
    with whole(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            # Variable-width strings would need pickle to open.
            plain = np.array(array.tolist(), str) if array.dtype.kind == "T" else array
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, plain, allow_pickle=False)


@contextmanager
def write_errors(target: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if isinstance(error, sqlite3.Error) and not isinstance(error, sqlite3.OperationalError):
            raise _damaged(target, error) from error
        reason = getattr(error, "strerror", None) or error
        raise TensorFuzzError(
            f"Cannot write to {target}: {reason}. Is the disk full, or read-only? "
            "What was saved before is unharmed."
        ) from error


@contextmanager
def read_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, sqlite3.Error) as error:
        raise _damaged(folder, error) from error


def _damaged(folder: Path, error: Exception) -> TensorFuzzError:
    return TensorFuzzError(
        f"The run in {folder} is damaged: {summarize(error)}. "
        "Each file in its folder `findings` still opens with numpy.load."
    )
