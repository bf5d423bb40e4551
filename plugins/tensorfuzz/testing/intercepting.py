"""Runs a search in which every call to one plugin goes through a function of the caller's."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from tensorfuzz import Arrays, ConfigError
from tensorfuzz.engine import (
    SPECS,
    Assembler,
    Component,
    Lazy,
    Registry,
    UserFiles,
    by_name,
    packed,
    start,
    suggest,
    unpacked,
)

_SEVERAL = ("objective", "mutator", "reporter")

Interceptor: TypeAlias = Callable[[str, dict[str, Any], Callable[..., Any]], Any]
"""Takes a hook's name, its arguments, and the hook to call with them. Returns the result."""


class Intercepted(Component):
    interceptor: Interceptor | None = None

    @property
    def main_hook(self) -> str:
        return SPECS[self.kind][1]

    def stored_state(self) -> Arrays:
        """Return the plugin's state as a run directory would give it back."""
        return unpacked(bytes(packed(self.state())))

    def call_unguarded(self, hook: str, **arguments: Any) -> Any:
        if self.interceptor is None or not self.has(hook):
            return super().call_unguarded(hook, **arguments)
        for name, value in arguments.items():
            wanted = value if self.wants(hook, name) else None
            arguments[name] = wanted.compute() if isinstance(wanted, Lazy) else wanted
        return self.interceptor(hook, arguments, partial(super().call_unguarded, hook))


class _Assembler(Assembler):
    def __init__(self, key: str, attach: Callable[[Intercepted], Interceptor]) -> None:
        super().__init__(UserFiles([Path()]))
        self._key, self._attach, self.has_built = key, attach, False

    def component(
        self, kind: str, name: str, plugin: object, source: str | None, chosen: bool, key: str
    ) -> Component:
        if key != self._key:
            return super().component(kind, name, plugin, source, chosen, key)
        component = Intercepted(kind, name, plugin, source, chosen, key)
        component.interceptor, self.has_built = self._attach(component), True
        return component


def run_intercepted(
    plugin: Any,
    kind: str,
    settings: Mapping[str, Any],
    attach: Callable[[Intercepted], Interceptor],
) -> None:
    """Add the plugin to a run's settings. `attach` is given it before any hook is called."""
    key, added = kind, {kind: plugin}
    if kind in _SEVERAL:
        (name,) = by_name(kind, [plugin], {})
        others = by_name(kind, settings.get(f"{kind}s"), {})
        key, added = f"{kind}s.{name}", {f"{kind}s": others | {name: plugin}}
    assembler = _Assembler(key, attach)
    with TemporaryDirectory() as folder:
        start({**settings, **added}, Path(), Path(folder), assembler)
    if not assembler.has_built:
        raise ConfigError(assembler.problems[0] if assembler.problems else f"{key} is off.")


def kind_of(plugin: Any, given: str | None) -> str:
    if given is not None:
        if given not in SPECS:
            raise ConfigError(
                f"There is no kind of plugin called {given!r}. {suggest(given, SPECS)}"
            )
        return given
    use = plugin.get("use") if isinstance(plugin, Mapping) else plugin
    if isinstance(use, str):
        registry = Registry()
        kinds = [kind for kind in SPECS if use in registry.names(kind)]
    else:
        kinds = [kind for kind, (_, hook) in SPECS.items() if hasattr(use, hook)]
        if not kinds and any(name.startswith("on_") for name in dir(use)):
            kinds = ["reporter"]
    if len(kinds) != 1:
        raise ConfigError(
            f"Say which kind of plugin this is, with kind=: {', '.join(kinds or SPECS)}."
        )
    return kinds[0]
