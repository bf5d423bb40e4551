"""Finds installed plugins by kind and name. Only the one asked for is ever imported."""

import os
import sys
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import Distribution, EntryPoint, entry_points

from stevedore.named import NamedExtensionManager

from tensorfuzz_core.host.claims import Claim, claim_in
from tensorfuzz_core.spec.errors import ConfigError, suggest, summarize

GROUPS = {
    "seeds": "tensorfuzz.seeds",
    "model": "tensorfuzz.models",
    "sampler": "tensorfuzz.samplers",
    "mutator": "tensorfuzz.mutators",
    "coverage": "tensorfuzz.coverage",
    "index": "tensorfuzz.indexes",
    "decisions": "tensorfuzz.decisions",
    "scheduler": "tensorfuzz.schedulers",
    "launcher": "tensorfuzz.launchers",
    "objective": "tensorfuzz.objectives",
    "reporter": "tensorfuzz.reporters",
    "policy": "tensorfuzz.policies",
    "domain": "tensorfuzz.domains",
    "adapter": "tensorfuzz.adapters",
}


class BrokenPluginError(ConfigError):
    """The fault is the plugin's own, and not that of the config."""


class _Loader(NamedExtensionManager[object]):
    """Loads from a fresh list, because stevedore's disk cache misses recent installs."""

    def __init__(self, point: EntryPoint) -> None:
        self._point = point
        super().__init__(point.group, [point.name], on_load_failure_callback=_reraise)

    def list_entry_points(self) -> list[EntryPoint]:
        return [self._point]


def _reraise(manager: object, point: EntryPoint, error: BaseException) -> None:
    raise error  # stevedore would log it and carry on without the plugin.


def distribution_of(point: EntryPoint) -> str:
    return _name_of(point.dist) if point.dist else "an unknown distribution"


@lru_cache
def _name_of(distribution: Distribution) -> str:
    return distribution.name  # This parses all of its metadata, each time.


def _import_path() -> tuple[tuple[str, int], ...]:
    """Return each folder on the path with its time of change, which an installation moves."""
    folders = []
    for folder in sys.path:
        with suppress(OSError):
            folders.append((os.path.abspath(folder), os.stat(folder or ".").st_mtime_ns))
    return tuple(folders)


@lru_cache(maxsize=1)
def _entry_points(import_path: object) -> dict[str, list[EntryPoint]]:
    """Read every distribution's entry points again only when `import_path` has changed."""
    installed = entry_points()
    groups = GROUPS | {"preset": "tensorfuzz.presets", "command": "tensorfuzz.commands"}
    return {kind: list(installed.select(group=group)) for kind, group in groups.items()}


class Registry:
    """The plugins that are installed at this moment."""

    def __init__(self) -> None:
        self.points = _entry_points(_import_path())

    def names(self, kind: str) -> set[str]:
        return {point.name for point in self.points[kind] if not claim_in(point.name)} - {"*"}

    def claims(self, kind: str, name: str | None = None) -> list[Claim]:
        """Return the claims of one plugin, or of all."""
        values = {point.value for point in self.points[kind] if name in (point.name, None)}
        return [c for p in self.points[kind] if p.value in values and (c := claim_in(p.name))]

    def name_for(self, kind: str, claim: str) -> str:
        """Return the name of the plugin that makes a claim, or the claim if it has no other."""
        owners = (n for n in self.names(kind) if claim_in(claim) in self.claims(kind, n))
        return min(owners, default=claim)

    def load(self, kind: str, name: str) -> tuple[object, str]:
        """Return the registered class or function, and the distribution that it comes from."""
        points = [point for point in self.points[kind] if point.name == name]
        if not points:
            hint = suggest(name, self.names(kind))
            raise ConfigError(f"No {kind} plugin is called {name!r}. {hint}")
        if len(points) > 1:
            owners = " and ".join(sorted(map(distribution_of, points)))
            raise ConfigError(f"{owners} both provide the {kind} {name!r}. Uninstall one of them.")
        source = distribution_of(points[0])
        try:
            return _Loader(points[0])[name].plugin, source
        except (Exception, SystemExit) as error:
            called = self.name_for(kind, name) if claim_in(name) else name
            problem = f"The {kind} {called!r} from {source} could not be loaded"
            raise BrokenPluginError(f"{problem}: {summarize(error)}") from error
