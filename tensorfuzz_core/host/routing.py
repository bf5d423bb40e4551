"""Picks the plugin that claims a model or seeds, given as a path, an address or a live object."""

import re
from collections.abc import Callable
from os import PathLike, fspath
from pathlib import Path
from types import FunctionType
from typing import Any

from tensorfuzz_core.config.user_code import UserFiles, is_code_reference
from tensorfuzz_core.host.claims import Claim, packages_used
from tensorfuzz_core.host.registry import Registry
from tensorfuzz_core.spec.errors import ConfigError


class Routing:
    def __init__(self, kind: str, key: str, files: UserFiles, registry: Registry) -> None:
        self._kind, self._key, self._files, self._registry = kind, key, files, registry

    def plugin_for(self, use: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return the plugin and its options. A path or an address becomes one of those."""
        if use is None and "path" not in options:
            use = options.pop("function", None)
        use = fspath(use) if isinstance(use, PathLike) else use
        if isinstance(use, str) and not is_code_reference(use):
            if claim := self._best("scheme", use.startswith):
                return claim.name, {**options, claim.option: use.removeprefix(claim.pattern)}
            is_path = Path(use).suffix or re.search(r"[/*]", use) or self._exists(use)
            # A folder may well be called `images`, as the plugin that reads it is.
            is_plugin = use in self._registry.names(self._kind) and (
                options or not self._exists(use)
            )
            if is_path and not is_plugin:
                use, options = None, {**options, "path": use}
        if use is not None:
            return use, options
        if not isinstance(path := options.pop("path", None), str | PathLike):
            raise ConfigError(
                f"The {self._key} table needs `use` (a plugin's name) or `path` (a file)."
            )
        claim = self._claim_on_path(fspath(path))
        return claim.name, {claim.option: path, **options}

    def claim_on(self, live: object) -> Claim | None:
        """Classes go by package and name, nearest first, so that none need be imported."""
        classes = [f"<{c.__module__.partition('.')[0]}.{c.__name__}>" for c in type(live).__mro__]
        if type(live) is FunctionType:  # A decorator's wrapper goes by the name of its own code.
            package = str(live.__globals__.get("__name__")).partition(".")[0]
            classes.append(f"<{package}.{live.__code__.co_name}>")
        classes += [f"<{package}.*>" for package in packages_used(live)]
        if callable(live):
            classes.append("<callable>")
        claims = (self._best("object", name.__eq__) for name in classes)
        return next(filter(None, claims), None)

    def _exists(self, name: str) -> bool:
        return self._files.resolve(name).exists()

    def _patterns(self, form: str) -> list[str]:
        return sorted({c.pattern for c in self._registry.claims(self._kind) if c.form == form})

    def _best(self, form: str, fits: Callable[[str], object]) -> Claim | None:
        fitting = [
            c for c in self._registry.claims(self._kind) if c.form == form and fits(c.pattern)
        ]
        best = max(fitting, key=lambda claim: claim.rank, default=None)
        if best and (rivals := [c for c in fitting if c.rank == best.rank and c != best]):
            raise ConfigError(
                f"Two plugins claim the {self._key}, as {best.name!r} and as {rivals[0].name!r}. "
                f"Name the one that you want in {self._key}.use."
            )
        return best

    def _claim_on_path(self, name: str) -> Claim:
        path = self._files.resolve(name)
        if not path.exists():
            by_suffix = self._best("folder", f"*/*{path.suffix.lower()}".__eq__)
            claim = by_suffix or self._best("folder", "*/*".__eq__)
            if claim and re.search(r"[*?\[]", name):
                return claim
            is_name = re.fullmatch(r"[\w-]+/[\w-]+", name)
            named = " or ".join(scheme + name for scheme in self._patterns("scheme") if is_name)
            hint = f" If that is a name and not a path, write {named}." if named else ""
            raise ConfigError(f"There is no {self._key} file {path}.{hint}")
        if claim := self._best("suffix", path.suffix.lower().__eq__):
            return claim
        if not path.is_dir():
            raise ConfigError(
                f"No installed plugin reads {path} as {self._key}. "
                f"The known kinds are {', '.join(self._patterns('suffix'))} and file.py:name."
            )
        if claim := self._best("folder", lambda pattern: any(path.glob(pattern[2:]))):
            return claim
        raise ConfigError(f"The folder {path} holds no {self._kind} that a plugin reads.")
