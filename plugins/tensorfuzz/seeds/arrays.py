"""Seeds that are arrays already, in memory or in NumPy's files."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, ConfigError, Plugin, hookimpl


class InMemory(Plugin):
    """Seeds given as an array, or as a mapping of arrays."""

    data: Any

    @hookimpl
    def load_seeds(self) -> Any:
        return self.data


class NumpyFile(Plugin):
    """Seeds from a .npy file, or from a .npz file with an array for each column."""

    path: Path
    columns: dict[str, str] | None = None
    """The columns to make, each with the name of its array in the .npz file. Default: all."""

    @hookimpl
    def load_seeds(self) -> Arrays | Array:
        try:
            with self.path.open("rb") as file:
                loaded: Any = np.load(file, allow_pickle=False)
                if isinstance(loaded, np.ndarray):
                    return loaded
                stored = self.columns or {name: name for name in loaded.files}
                if missing := [key for key in stored.values() if key not in loaded.files]:
                    raise ConfigError(f"{self.path} has no {missing[0]!r}. It has {loaded.files}.")
                columns = {name: loaded[key] for name, key in stored.items()}
        except OSError as error:
            raise ConfigError(f"Cannot read {self.path}: {error.strerror or error}.") from error
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ConfigError(
                f"{self.path} is damaged, is not a NumPy file, or holds Python objects, which are "
                "never unpickled. Save arrays of numbers with numpy.save or numpy.savez."
            ) from error
        # numpy.savez(file, array) makes up this name, so it is no name of the user's.
        return columns["arr_0"] if list(columns) == ["arr_0"] else columns
