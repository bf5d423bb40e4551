"""Takes a source's seeds and names their columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorfuzz_core.config.settings import EVERY_INPUT, Config
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.plugin import Plugin, hookimpl
from tensorfuzz_core.inputs.choosing import Chosen, choose_mutated
from tensorfuzz_core.spec.arrays import Array, Arrays, as_rows, is_ragged
from tensorfuzz_core.spec.descriptions import ModelInfo
from tensorfuzz_core.spec.errors import ConfigError, suggest
from tensorfuzz_core.spec.limits import InputConfig
from tensorfuzz_core.spec.shapes import widest


class StoredSeeds(Plugin):
    """Seeds that a run has loaded before, with the limits that their source gave."""

    columns: Any
    suggested: Any

    @hookimpl
    def load_seeds(self) -> Any:
        return self.columns

    @hookimpl
    def limits(self) -> Any:
        return self.suggested


class Seeding:
    """A column called "*" is unnamed: the config or the model will name it."""

    def __init__(self, source: Component, config: Config, domains: Sequence[Component]) -> None:
        self._source, self.domains = source, domains
        self._inputs, self._axes = config.inputs or {}, config.axes or {}
        self._listed = [name for name in self._inputs if name != EVERY_INPUT]
        self._name = "input"
        self.settled: list[str] = []
        """The columns whose limits a domain has set."""
        self._columns: dict[str, Array] | None = None
        if not source.wants("load_seeds", "model"):  # Then its faults show before a model loads.
            self._load(None)

    def loaded(self, model: ModelInfo) -> Arrays:
        return self._columns or self._load(model)

    def columns(self, model: ModelInfo) -> Arrays:
        columns = self.loaded(model)
        if EVERY_INPUT not in columns:
            return columns
        specs = (model.inputs or {}).items()
        unfed = [name for name, spec in specs if spec.required and name not in columns]
        self._name = unfed[0] if len(unfed) == 1 else "_input" if "input" in columns else "input"
        return self._named(columns)

    def mutated(self, seeds: Arrays, files: UserFiles, note: Callable[[str], None]) -> Chosen:
        """Return which of the models' columns to mutate, each with its limits."""
        tables = self._named(self._source.call("limits") or {})
        is_stored = isinstance(self._source.plugin, StoredSeeds)
        for domain in self.domains:
            found = {n: table[domain.name] for n, table in tables.items() if domain.name in table}
            domain.call("begin", note=note, stored=found if is_stored else None)
        names = [domain.name for domain in self.domains]
        own = {n: {k: v for k, v in each.items() if k not in names} for n, each in tables.items()}
        mutated, self.settled = choose_mutated(seeds, self._inputs, own, self.domains, files)
        for name, limits in mutated.items():
            self._check(name, seeds[name], limits)
        return mutated

    def has_stated_range(self, name: str) -> bool:
        own = self._inputs.get(name, self._inputs.get(EVERY_INPUT))
        return own is not None and own.range is not None and name not in self.settled

    @property
    def suggested(self) -> dict[str, Any]:
        """What a run stores: the source's limits, and what each domain inferred, under its name."""
        tables = self._named(self._source.call("limits") or {})
        for domain in self.domains:
            for name, found in (domain.call("inferred") or {}).items():
                tables[name] = {**tables.get(name, {}), domain.name: found}
        return tables

    def _named(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        return {self._name if n == EVERY_INPUT else n: value for n, value in columns.items()}

    def _load(self, model: ModelInfo | None) -> dict[str, Array]:
        ranges = {name: each.range for name, each in self._inputs.items() if each.range}
        settings = {"ranges": ranges, "inputs": self._inputs, "axes": self._axes}
        loaded = self._source.call("load_seeds", model=model, **settings)
        if loaded is None:
            raise self._source.fault("returned nothing. Is a return statement missing?")
        if not isinstance(loaded, Mapping):
            loaded = {EVERY_INPUT: loaded}
        if len(unknown := [name for name in self._listed if name not in loaded]) == 1:
            self._name = unknown[0]
            loaded = self._named(loaded)
        seeds = {str(name): _as_seed_column(name, value) for name, value in loaded.items()}
        if not seeds:
            raise ConfigError("The seeds are empty: they have no columns.")
        if len({len(column) for column in seeds.values()}) > 1:
            lengths = ", ".join(f"{name!r} has {len(column)}" for name, column in seeds.items())
            raise ConfigError(f"The seeds' columns differ in length: {lengths}.")
        if unknown := [name for name in self._listed if name not in seeds]:
            hint = suggest(unknown[0], seeds)
            raise ConfigError(f"inputs.{unknown[0]}: the seeds have no such column. {hint}")
        self._check_early(widest(seeds))
        self._columns = seeds
        return seeds

    def _check_early(self, seeds: Arrays) -> None:
        """A lone column, or one that is listed, will be mutated whatever the model takes."""
        suggested = self._source.call("limits") or {}
        for name in seeds if len(seeds) == 1 else self._listed:
            missing = suggested.get(name, suggested.get(EVERY_INPUT, {})).get("missing")
            given = {"missing": tuple(missing) if isinstance(missing, list) else missing}
            limits = self._inputs.get(name) or self._inputs.get(EVERY_INPUT) or InputConfig()
            limits = limits.model_copy(update=given if limits.missing is None else {})
            self._check(_shown(name), seeds[name], limits)

    def _check(self, name: str, seeds: Array, limits: InputConfig) -> None:
        for domain in self.domains:
            domain.call("check", name=name, seeds=seeds, limits=limits)


def _shown(name: str) -> str:
    return "input" if name == EVERY_INPUT else name


def _as_seed_column(name: str, value: object) -> Array:
    subject = f"The seeds for {_shown(name)!r}"
    try:
        column = as_rows(value)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{subject} are not an array: {error}") from error
    if column.ndim == 0:
        raise ConfigError(f"{subject} are a single value. They need one row a seed.")
    if is_ragged(column):
        if empty := [number for number, row in enumerate(column) if not row.size]:
            raise ConfigError(f"{subject} have an empty row: seed {empty[0]}.")
        return column
    if column.size == 0:
        raise ConfigError(f"{subject} are empty: their shape is {column.shape}.")
    # A copy in the machine's own byte order, whatever the file had.
    return column.astype(column.dtype.newbyteorder("=") if column.dtype.kind != "T" else "T")
