"""Loads the object that "file.py:name" stands for."""

import importlib.util
import os
import re
import sys
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from tensorfuzz_core.config import importing
from tensorfuzz_core.config.neighbours import PREFIX, Folder, Loader
from tensorfuzz_core.spec.errors import ConfigError, suggest, summarize

_REFERENCE = re.compile(r"(?P<file>.+\.py)(:(?P<name>[^:/\\]*))?")


def is_code_reference(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


class UserFiles:
    """The files that one run's settings name. Each Python file runs once, and afresh each run."""

    def __init__(
        self, folders: Sequence[Path], by_setting: Mapping[str, Sequence[Path]] | None = None
    ) -> None:
        self._folders, self._by_setting = folders, by_setting or {}
        self._modules: dict[Path, ModuleType] = {}
        self._neighbours: dict[Path, Folder] = {}
        if folders:
            importing.begin_run()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_modules": {}}  # Another process loads them for itself.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for folder in self._neighbours.values():
            importing.serve(folder)

    def of(self, key: str) -> "UserFiles":
        """Return the files as one setting, such as "objectives.mine", names them."""
        files = UserFiles(())
        files._folders = self._by_setting.get(key.partition(".")[0], self._folders)
        files._modules, files._neighbours = self._modules, self._neighbours
        return files

    def resolve(self, path: str | Path) -> Path:
        """Return the path in the first folder that has it, or else in the first."""
        choices = [folder / Path(path).expanduser() for folder in self._folders]
        return next(filter(os.path.exists, choices), choices[0])

    def absolute(self, reference: str) -> str:
        file, _, name = reference.rpartition(":")
        return f"{self.resolve(file).absolute()}:{name}"

    def load(self, reference: str) -> object:
        match = _REFERENCE.fullmatch(reference)
        if match is None or not match["name"]:
            raise ConfigError(f"{reference!r} does not name an object. Write it as file.py:name.")
        path = self.resolve(match["file"])
        if not path.is_file():
            raise ConfigError(f"There is no file {path}.")
        key = path.resolve()
        if key not in self._modules:
            if key.parent not in self._neighbours:
                self._neighbours[key.parent] = Folder(key.parent)
            self._modules[key] = _import_file(key, self._neighbours[key.parent])
        module, name = self._modules[key], match["name"]
        if not hasattr(module, name):
            public = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
            raise ConfigError(f"{path} does not define {name!r}. {suggest(name, public)}")
        return getattr(module, name)


def _import_file(path: Path, folder: Folder) -> ModuleType:
    # A name of its own, so that a file called random.py displaces no module.
    name = f"{PREFIX}{path.stem}_{sha256(bytes(path)).hexdigest()[:8]}"
    loader = Loader(name, str(path), folder)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # It may import its neighbours at any time, as it could if run as a script.
    importing.serve(folder)
    try:
        with folder.running(path):
            loader.exec_module(module)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise ConfigError(f"{path} raised an error when imported: {summarize(error)}") from error
    return module
