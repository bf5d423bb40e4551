"""Seeds that are arrays already, in memory or in NumPy's files."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorfuzz import ConfigError, Plugin, hookimpl
from tensorfuzz.seeds.size import check_size


def _checked(source: object, seeds: Any) -> Any:
    columns = list(seeds.values()) if isinstance(seeds, Mapping) else [seeds]
    sized = [c for c in columns if isinstance(c, Sequence) or len(getattr(c, "shape", ()))]
    size = sum(getattr(column, "nbytes", 0) for column in sized)
    check_size(source, max(map(len, sized), default=0), size)
    return seeds


def _rows(archive: Any, key: str) -> Any:
    """`tensorfuzz export` pads rows that differ in size, and keeps their shapes."""
    if (shapes := archive.get(f"finding/shapes/{key}")) is None:
        return archive[key]
    return [row[tuple(map(slice, shape))] for row, shape in zip(archive[key], shapes, strict=True)]


class InMemory(Plugin):
    """Seeds given as an array, or as a mapping of arrays."""

    data: Any
    """Arrays or lists, with a row for each seed."""

    @hookimpl
    def load_seeds(self) -> Any:
        return _checked("seeds", self.data)


class NumpyFile(Plugin):
    """Seeds from a .npy file, or from a .npz file with an array for each column."""

    path: Path
    columns: dict[str, str] | None = None
    """The columns to make, each with the name of its array in the .npz file. Default: all."""

    @hookimpl
    def load_seeds(self) -> Any:
        try:
            with self.path.open("rb") as file:
                if not zipfile.is_zipfile(self.path):
                    check_size(self.path, size=self.path.stat().st_size)
                loaded: Any = np.load(file, allow_pickle=False)
                if isinstance(loaded, np.ndarray):
                    return _checked(self.path, loaded)
                # `tensorfuzz export` keeps all but the inputs under "finding/".
                stored = self.columns or {
                    n: n for n in loaded.files if not n.startswith("finding/")
                }
                if missing := [key for key in stored.values() if key not in loaded.files]:
                    raise ConfigError(f"{self.path} has no {missing[0]!r}. It has {loaded.files}.")
                sizes = {e.filename.removesuffix(".npy"): e.file_size for e in loaded.zip.filelist}
                check_size(self.path, size=sum(sizes[key] for key in stored.values()))
                columns = _checked(
                    self.path, {name: _rows(loaded, key) for name, key in stored.items()}
                )
        except OSError as error:
            raise ConfigError(f"Cannot read {self.path}: {error.strerror or error}.") from error
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ConfigError(
                f"{self.path} is damaged, is not a NumPy file, or holds Python objects, which are "
                "never unpickled. Save arrays of numbers with numpy.save or numpy.savez."
            ) from error
        # numpy.savez(file, array) makes up this name, so it is no name of the user's.
        return columns["arr_0"] if list(columns) == ["arr_0"] else columns
