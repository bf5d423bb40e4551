"""The modules beside a user's file. Each folder is a package of its own, so no two share a name."""

import os
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from importlib.machinery import FrozenImporter, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType
from typing import Any

PREFIX = "_tensorfuzz_"
_OURS = ("tensorfuzz", "tensorfuzz_core")
_STARTED = time.time()


class Folder:
    """Making one forgets what an earlier run imported from there."""

    def __init__(self, path: Path) -> None:
        self.path, self.package = path, PREFIX + sha256(bytes(path)).hexdigest()[:8]
        self._ahead, self._behind = [str(path)], list[str]()
        """Where modules are looked for: before the libraries, and after them."""
        self._path_before: list[str] | None = None
        self._files = set[str]()
        for name in [each for each in list(sys.modules) if each.startswith(f"{self.package}.")]:
            del sys.modules[name]
        sys.path_importer_cache.pop(str(path), None)
        self._callers = _imported_and_unchanged(path)
        spec = ModuleSpec(self.package, None, is_package=True, loader_state=self)
        sys.modules[self.package] = module_from_spec(spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.path,)  # Another process imports the modules for itself.

    def has(self, name: str) -> bool:
        """Whether a top-level name is this folder's to import, for the code that lies in it."""
        if name in (*_OURS, *sys.builtin_module_names) or FrozenImporter.find_spec(name):
            return False
        ahead, behind = self._search_path()
        spec = PathFinder.find_spec(name, ahead if is_library(name) else ahead + behind)
        if spec is None or self._callers.get(name, "") == spec.origin:
            return False
        if spec.origin is None:  # A folder with no __init__.py may hold only data.
            places = spec.submodule_search_locations or ()
            return not is_library(name) and any(any(Path(p).rglob("*.py")) for p in places)
        # A model in keras.py means the library by `import keras`. So does a file in a package.
        means_library = spec.origin in self._files or Path(spec.origin).parent == self._as_package()
        return not (means_library and is_library(name))

    def find(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        ahead, behind = self._search_path()
        spec = PathFinder.find_spec(name, path or ahead + behind)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = Loader(name, spec.origin, self)
        elif spec and spec.origin is None:  # Or it would look for its parts anew, elsewhere.
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        return spec

    @contextmanager
    def running(self, file: Path) -> Iterator[None]:
        """What the file adds to sys.path is then searched for this folder, and for no other."""
        self._files.add(str(file))
        self._path_before = list(sys.path)
        try:
            yield
        finally:
            self._ahead, self._behind = self._search_path()
            for entry in self._added():
                sys.path.remove(entry)
            self._path_before = None

    def _as_package(self) -> Path | None:
        return self.path if (self.path / "__init__.py").exists() else None

    def _added(self) -> list[str]:
        added = Counter(sys.path) - Counter(self._path_before) if self._path_before else Counter()
        return [entry for entry in added.elements() if not _holds_libraries(entry)]

    def _search_path(self) -> tuple[list[str], list[str]]:
        added = self._added()
        ahead = [os.path.abspath(each) for each in added if sys.path.index(each) < len(added)]
        return ahead + self._ahead, self._behind + list(map(os.path.abspath, added))


class Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, folder: Folder) -> None:
        super().__init__(name, path)
        self.folder = folder

    def get_code(self, fullname: str) -> CodeType:
        # Not through the bytecode cache, which misses a same-length edit made within a second.
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def folder_of(namespace: Mapping[str, Any]) -> Folder | None:
    """Return the folder of the module that has these globals, if it is the user's."""
    loader = namespace.get("__loader__")
    return loader.folder if isinstance(loader, Loader) else None


@cache
def is_library(name: str) -> bool:
    if name in _OURS or name in sys.stdlib_module_names:
        return True
    return PathFinder.find_spec(name, list(filter(_holds_libraries, sys.path))) is not None


def _holds_libraries(entry: object) -> bool:
    return "site-packages" in str(entry) or "dist-packages" in str(entry)


def _imported_and_unchanged(folder: Path) -> dict[str, str]:
    """Return the files of the modules that the program has itself imported from this folder.

    They are shared, since some cannot run twice. After an edit, any of them may be out of date.
    """
    files = {
        name: file
        for name, module in sys.modules.copy().items()
        if not (name.startswith(PREFIX) or is_library(name.partition(".")[0]))
        if (file := str(getattr(module, "__file__", ""))).startswith(str(folder))
    }
    is_edited = any(os.path.exists(f) and os.path.getmtime(f) > _STARTED for f in files.values())
    return {} if is_edited else files
