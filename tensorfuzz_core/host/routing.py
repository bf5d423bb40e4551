"""Picks the plugin for a model or seeds that are given as a path or as a live object."""

import re
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from tensorfuzz_core.config.user_code import UserFiles, is_code_reference
from tensorfuzz_core.host.plugin import Plugin
from tensorfuzz_core.host.registry import Registry
from tensorfuzz_core.spec.errors import ConfigError

_HUB = "hf://"
# The first pattern that a folder holds decides.
_FOLDERS = {
    "model": {"saved_model.pb": "savedmodel", "*.meta": "tf1", "config.json": "huggingface"},
    "seeds": {"run.json": "run", "*": "images"},
}
# By package and class, since the core imports no framework: the plugin, and its option.
_LIVE = {
    ("keras", "Model"): ("keras", "model"),
    ("torch", "Module"): ("torch", "module"),
    ("torch", "ExportedProgram"): ("torch", "module"),
}


def back_end_for(model: Any) -> tuple[str, str] | None:
    for base in type(model).__mro__:
        if found := _LIVE.get((base.__module__.partition(".")[0], base.__name__)):
            return found
    is_function = callable(model) and not isinstance(model, type | Plugin)
    return ("python", "function") if is_function else None


class Routing:
    def __init__(self, files: UserFiles, registry: Registry) -> None:
        self._files, self._registry = files, registry

    def plugin_for(
        self, kind: str, key: str, use: Any, options: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """Return the plugin and its options. Where `use` is a path, that becomes the option."""
        use = fspath(use) if isinstance(use, PathLike) else use
        if isinstance(use, str) and kind == "model" and use.startswith(_HUB):
            return "huggingface", {**options, "name": use.removeprefix(_HUB)}
        if isinstance(use, str) and not is_code_reference(use):
            is_path = Path(use).suffix or re.search(r"[/*]", use) or self._exists(use)
            if use not in self._registry.names(kind) and is_path:
                use, options = None, {**options, "path": use}
        if use is not None:
            return use, options
        if not isinstance(options.get("path"), str | PathLike):
            raise ConfigError(f"The {key} table needs `use` (a plugin's name) or `path` (a file).")
        return self._reader(kind, key, fspath(options["path"])), options

    def _exists(self, name: str) -> bool:
        return self._files.resolve(name).exists()

    def _reader(self, kind: str, key: str, name: str) -> str:
        path = self._files.resolve(name)
        if not path.exists():
            if kind == "seeds" and re.search(r"[*?\[]", name):
                return "images"
            on_hub = kind == "model" and re.fullmatch(r"[\w-]+/[\w-]+", name)
            hint = f" For a Hugging Face model, write {_HUB}{name}." if on_hub else ""
            raise ConfigError(f"There is no {key} file {path}.{hint}")
        suffixes = self._registry.suffixes(kind)
        if path.suffix.lower() in suffixes:
            return path.suffix.lower()
        if path.is_dir():
            for pattern, plugin in _FOLDERS[kind].items():
                if any(path.glob(pattern)):
                    return plugin
            raise ConfigError(f"The folder {path} holds no {kind} that a plugin reads.")
        raise ConfigError(
            f"No installed plugin reads {path} as {key}. "
            f"The known kinds are {', '.join(sorted(suffixes))} and file.py:name."
        )
