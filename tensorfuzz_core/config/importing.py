"""Sends each import of a neighbour to the folder of the code that asks for it.

Python keeps one module for each name, and looks there before it asks any finder. So the two
functions behind all imports are wrapped. An import of anything else passes through them as it is.
"""

import builtins
import importlib
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from pathlib import Path
from traceback import walk_stack
from types import ModuleType
from typing import Any

from tensorfuzz_core.config.neighbours import PREFIX, Folder, folder_of, is_library

_latest_run: dict[Path, Folder] = {}
_displaced: dict[str, ModuleType | None] = {}
"""What sys.modules held under the names that are on loan."""


def begin_run() -> None:
    _end_loans()
    _latest_run.clear()


def serve(folder: Folder) -> None:
    _latest_run[folder.path] = folder
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
        builtins.__import__ = partial(_import, builtins.__import__)
        # This is what import_module calls, however early a library has bound that name.
        inner = vars(importlib)["_bootstrap"]
        inner._gcd_import = partial(_import_module, inner._gcd_import)


def _import(
    usual: Any,
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    _end_loans()
    # Compiled libraries pass a list, and the globals of whichever code has called them.
    asker = {} if isinstance(fromlist, list) else globals or sys._getframe(1).f_globals
    if level or not (folder := _folder_for(name, asker)):
        return usual(name, globals, locals, fromlist, level)
    own = f"{folder.package}.{name}"
    usual(own, globals, locals, fromlist, 0)
    if not is_library(top := name.partition(".")[0]):
        _lend(name, sys.modules[own])
    return sys.modules[own if fromlist else f"{folder.package}.{top}"]


def _import_module(usual: Any, name: str, package: str | None = None, level: int = 0) -> Any:
    _end_loans()
    whole = resolve_name("." * level + name, package)
    folder = _folder_for(whole, sys._getframe(2).f_globals)
    return usual(f"{folder.package}.{whole}") if folder else usual(name, package, level)


def _folder_for(name: str, asker: Mapping[str, Any]) -> Folder | None:
    top, folder = name.partition(".")[0], folder_of(asker)
    if not top or top.startswith(PREFIX) or (folder is None and is_library(top)):
        return None
    # A library may import on behalf of the code that called it, as pickle does.
    callers = (folder_of(frame.f_globals) for frame, _ in walk_stack(sys._getframe()))
    if folder := folder or next(filter(None, callers), None):
        return folder if folder.has(top) else None
    # Or on behalf of the run, whose model is a pickle with a file of the user's beside it.
    folders = [] if top in sys.modules else [f for f in _latest_run.values() if f.has(top)]
    if not folders or any(f.find_spec(top, None) for f in sys.meta_path if f is not _FINDER):
        return None
    if len(folders) > 1:
        raise ImportError(
            f"{folders[0].path} and {folders[1].path} each have a module {top!r}. Load whatever "
            "names it in a Python file beside the one that is meant, and give file.py:name."
        )
    return folders[0]


def _lend(name: str, module: ModuleType) -> None:
    """An unpickler imports a module, and then takes it from sys.modules by its plain name."""
    _displaced.setdefault(name, sys.modules.get(name))
    sys.modules[name] = module


def _end_loans() -> None:
    while _displaced:
        name, before = _displaced.popitem()
        sys.modules.pop(name, None)
        if before is not None:
            sys.modules[name] = before


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, dot, _ = name.partition(".")
        if package.startswith(PREFIX):
            spec = getattr(sys.modules.get(package), "__spec__", None)
            folder = getattr(spec, "loader_state", None)
        else:  # For code that asks whether a module is there before it imports it.
            folder = None if dot else _folder_for(name, {})
        return folder.find(name, path) if folder else None


_FINDER = _Finder()
