"""Turns what a config says about components into components."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tensorfuzz_core.config.settings import validate
from tensorfuzz_core.config.user_code import UserFiles, is_code_reference
from tensorfuzz_core.host.adaptation import Adaptation
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.plugin import Plugin
from tensorfuzz_core.host.presets import Tables
from tensorfuzz_core.host.registry import BrokenPluginError, Registry
from tensorfuzz_core.host.reporting import Reporter, switched_off
from tensorfuzz_core.host.routing import Routing
from tensorfuzz_core.spec.errors import ConfigError, summarize


class Assembler:
    def __init__(self, files: UserFiles) -> None:
        self._files = files
        self.registry = Registry()
        self.problems: list[str] = []
        """Why reporters were left out."""
        self.tables: dict[str, dict[str, Any]] = {}
        """By key: what each component was made from, with absolute paths."""

    def from_preset(self, kind: str, tables: Tables) -> list[Component]:
        """Build domains or adapters. A config has no key for these, so they leave no tables."""
        components = self.several(kind, None, tables)
        for name in tables:
            del self.tables[f"{kind}s.{name}"]
        return components

    def usable_reporters(self, value: Any) -> list[Component]:
        """Build those that can be, whatever else is wrong. `Pipeline` is what reports mistakes."""
        reporters = []
        for listed in value if isinstance(value, list | tuple) else [value]:
            with suppress(ConfigError):
                for name, item in by_name("reporter", listed, {}).items():
                    reporters += self._usable_reporter(name, *_split(item))
        return reporters

    def _usable_reporter(self, name: str, use: Any, options: dict[str, Any]) -> list[Component]:
        if options.pop("enabled", True) is False:
            return []
        for bad in (None, *options):  # One option may be the very mistake that stops the run.
            kept = {key: each for key, each in options.items() if key != bad}
            with suppress(ConfigError):
                plugin = name if use is None else use
                return [self._build("reporter", f"reporters.{name}", name, plugin, kept)]
        return []

    def seeds(self, value: Any) -> Component:
        routing = Routing("seeds", "seeds", self._files.of("seeds"), self.registry)
        is_table = isinstance(value, Mapping) and (
            "use" in value or isinstance(value.get("path"), str | PathLike)
        )
        is_source = is_table or isinstance(value, str | PathLike | Plugin) or callable(value)
        if not is_source and (claim := routing.claim_on(value)):
            use, options = claim.name, {claim.option: value}
        else:
            use, options = routing.plugin_for(*_split(value))
        name = self.registry.name_for("seeds", use) if isinstance(use, str) else use
        return self._build("seeds", "seeds", _name_of(name), use, options)

    def model(self, key: str, value: Any) -> tuple[Component, Adaptation]:
        """Build the model or the reference, named as the user knows it."""
        routing = Routing("model", key, self._files.of(key), self.registry)
        use, options = routing.plugin_for(*_split(value))
        ours = {name: options.pop(name) for name in Adaptation.model_fields if name in options}
        adaptation = validate(Adaptation, ours, self._files.of(key), key)
        source = options.get("path") or options.get("name")
        name = Path(source).name if isinstance(source, str | PathLike) else _name_of(use)
        if is_code_reference(written := use):
            name, use = Path(use).name, self._files.of(key).load(use)
        if isinstance(use, type) and not issubclass(use, Plugin):
            raise ConfigError(f"The {key} {name!r} is a class. Give an instance or a function.")
        if claim := None if isinstance(use, str | type | Plugin) else routing.claim_on(use):
            use, options = claim.name, {**options, claim.option: use}
        component, table = self._build("model", key, name, use, options), self.tables[key]
        if is_code_reference(written):
            # The claim is made again from this. Not every back end's option takes a file.py:name.
            table.pop(claim.option if claim else "use")
            table["use"] = self._files.of(key).absolute(written)
        table |= self._anchored(key, ours, adaptation)
        return component, adaptation

    def single(self, kind: str, value: Any, default: str | None) -> Component | None:
        use, options = _split(value)
        if not self._is_enabled(options, kind):
            return None
        use = default if use is None else use
        return self._build(kind, kind, _name_of(use), use, options)

    def several(self, kind: str, value: Any, defaults: Tables) -> list[Component]:
        named = by_name(kind, value, defaults)
        components = []
        # An earlier choice of this kind is replaced whole.
        self.tables = {k: v for k, v in self.tables.items() if not k.startswith(f"{kind}s.")}
        for name in {**defaults, **named}:
            use, options = _split(named.get(name))
            if use is None or (isinstance(use, str) and use == name):
                use, options = _split({"use": name, **defaults.get(name, {}), **options})
            try:
                if self._is_enabled(options, key := f"{kind}s.{name}"):
                    components.append(self._build(kind, key, name, use, options, name in named))
            except BrokenPluginError as error:
                if kind != "reporter":
                    raise
                self.problems.append(switched_off(error))
        return components

    def _build(
        self,
        kind: str,
        key: str,
        name: str,
        use: Any,
        options: Mapping[str, Any],
        chosen: bool = True,
    ) -> Component:
        source, written = None, use
        if is_code_reference(use):
            use, written = self._files.of(key).load(use), self._files.of(key).absolute(use)
        elif isinstance(use, str):
            written = self.registry.name_for(kind, use)
            use, source = self.registry.load(kind, use)
        is_model = isinstance(use, type) and issubclass(use, BaseModel)
        if options and not is_model:
            raise ConfigError(f"The {kind} {name!r} takes no options, but has {sorted(options)}.")
        try:
            if isinstance(use, type):
                use = validate(use, options, self._files.of(key), key) if is_model else use()
        except ConfigError:
            raise
        except Exception as error:
            origin = f" from {source}" if source else ""
            problem = f"Cannot create the {kind} {name!r}{origin}: {summarize(error)}"
            raise BrokenPluginError(problem) from error
        self.tables[key] = {"use": written} | self._anchored(key, options, use)
        return self.component(kind, name, use, source, chosen, key)

    def component(
        self, kind: str, name: str, plugin: object, source: str | None, chosen: bool, key: str
    ) -> Component:
        made = Reporter if kind == "reporter" else Component
        return made(kind, name, plugin, source, chosen, key)

    def _is_enabled(self, options: dict[str, Any], key: str) -> bool:
        enabled = options.pop("enabled", True)
        if not isinstance(enabled, bool):
            raise ConfigError(f"Bad value for '{key}.enabled': it must be true or false.")
        self.tables[key] = {"enabled": enabled}
        return enabled

    def _anchored(self, key: str, options: Mapping[str, Any], plugin: object) -> dict[str, Any]:
        def anchor(written: Any, taken: Any) -> Any:
            if is_code_reference(written) and callable(taken):
                return self._files.of(key).absolute(written)
            if isinstance(written, list) and isinstance(taken, list | tuple):
                return [*map(anchor, written, taken)] if len(written) == len(taken) else written
            return str(taken.absolute()) if isinstance(taken, Path) else written

        return {name: anchor(value, getattr(plugin, name, None)) for name, value in options.items()}


def _split(value: Any) -> tuple[Any, dict[str, Any]]:
    """Return what a name, table, instance or function says to use, and its options."""
    if not isinstance(value, Mapping):
        return value, {}
    options = dict(value)
    return options.pop("use", None), options


def _name_of(use: Any) -> str:
    if isinstance(use, str):
        return use.rpartition(":")[2]
    return str(getattr(use, "__name__", type(use).__name__)).strip("<>")


def by_name(kind: str, value: Any, defaults: Mapping[str, object]) -> dict[str, Any]:
    """Bring a mapping, a list or a lone component to one form."""
    if value is None:
        return {}
    if isinstance(value, Mapping) and "use" not in value:
        return dict(value)
    named: dict[str, Any] = {}
    for item in value if isinstance(value, list | tuple) else [value]:
        use = _split(item)[0]
        if use is None:
            raise ConfigError(f"A table in the list of {kind}s needs `use`.")
        name = stem = _name_of(use)
        # A function that happens to share a default's name must not displace it.
        is_registered = isinstance(use, str) and use == name
        taken = {*named, *(() if is_registered else defaults)}
        numbers = count(2)
        while name in taken:
            name = f"{stem}-{next(numbers)}"
        named[name] = item
    return named
