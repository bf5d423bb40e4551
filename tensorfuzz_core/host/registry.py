"""Finds installed plugins by kind and name. Only the one asked for is ever imported."""

from importlib.metadata import EntryPoint, entry_points

from stevedore.named import NamedExtensionManager

from tensorfuzz_core.spec.errors import ConfigError, suggest, summarize

GROUPS = {
    "seeds": "tensorfuzz.seeds",
    "model": "tensorfuzz.models",
    "sampler": "tensorfuzz.samplers",
    "mutator": "tensorfuzz.mutators",
    "coverage": "tensorfuzz.coverage",
    "index": "tensorfuzz.indexes",
    "objective": "tensorfuzz.objectives",
    "reporter": "tensorfuzz.reporters",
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
    return point.dist.name if point.dist else "an unknown distribution"


def is_suffix(name: str) -> bool:
    """An entry point named like ".npz" claims the files with that suffix."""
    return name.startswith(".")


class Registry:
    """The plugins that are installed at this moment."""

    def __init__(self) -> None:
        installed = entry_points()
        self.points = {kind: list(installed.select(group=group)) for kind, group in GROUPS.items()}

    def names(self, kind: str) -> set[str]:
        return {point.name for point in self.points[kind] if not is_suffix(point.name)}

    def suffixes(self, kind: str) -> set[str]:
        return {point.name for point in self.points[kind] if is_suffix(point.name)}

    def claimed_by(self, kind: str, name: str) -> list[str]:
        """Return the suffixes of the files that go to a plugin."""
        values = {point.value for point in self.points[kind] if point.name == name}
        return [p.name for p in self.points[kind] if is_suffix(p.name) and p.value in values]

    def name_for(self, kind: str, suffix: str) -> str:
        """Return the name of the plugin that claims a suffix, or the suffix if it has no other."""
        return min(
            (n for n in self.names(kind) if suffix in self.claimed_by(kind, n)), default=suffix
        )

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
            problem = f"The {kind} {name!r} from {source} could not be loaded"
            raise BrokenPluginError(f"{problem}: {summarize(error)}") from error
