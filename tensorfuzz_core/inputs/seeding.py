"""Takes a source's seeds, names their columns, and settles which are mutated within what limits."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from tensorfuzz_core.config.settings import EVERY_INPUT, InputConfig, validate
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.plugin import Plugin, hookimpl
from tensorfuzz_core.inputs.checks import check_values, choose_mutated
from tensorfuzz_core.inputs.masks import BESIDE_TOKENS
from tensorfuzz_core.inputs.one_hot import OneHot, keep_one_hot, one_hot_in
from tensorfuzz_core.spec.arrays import Array, Arrays, as_rows, is_ragged
from tensorfuzz_core.spec.descriptions import ModelInfo
from tensorfuzz_core.spec.errors import ConfigError, suggest
from tensorfuzz_core.spec.shapes import widest

# What a run stores among the limits, for itself.
_ONE_HOT, _FREE_AXES = "one_hot", "free_axes"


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

    def __init__(self, source: Component, inputs: Mapping[str, InputConfig]) -> None:
        self._source, self._inputs = source, inputs
        self._listed = [name for name in inputs if name != EVERY_INPUT]
        self._name = "input"
        self.suggested: Mapping[str, Any] = {}
        """The source's own limits, by column. A run stores them, and with them what is one-hot."""
        self.one_hots: dict[str, OneHot] = {}
        """The columns that are to stay one-hot."""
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

    def mutated(
        self, seeds: Arrays, taken: Collection[str], files: UserFiles, note: Callable[[str], None]
    ) -> dict[str, InputConfig]:
        """Return the columns to mutate, with the user's limits over those of the source."""
        stored = self._named(self._source.call("limits") or {})
        suggested = {
            name: {k: v for k, v in table.items() if k not in (_ONE_HOT, _FREE_AXES)}
            for name, table in stored.items()
        }
        found = self._one_hots(seeds, taken, stored)
        self.suggested = stored | {
            name: stored.get(name, {}) | {_ONE_HOT: list(each)} for name, each in found.items()
        }
        discrete = [n for n, table in suggested.items() if table.keys() & {"whole", "choices"}]
        chosen = choose_mutated(seeds, self._inputs, taken, discrete)
        self.one_hots = {n: found[n] for n in found if n in chosen and n not in self._listed}
        if self.one_hots:
            chosen = keep_one_hot(chosen, self.one_hots, seeds, taken, note)
        for name in chosen.keys() & suggested.keys() - self.one_hots.keys():
            own = {key: value for key, value in chosen[name] if value is not None}
            is_freed = own.keys() & {"range", "alphabet", "max_length"}
            theirs = {k: v for k, v in suggested[name].items() if k != "choices" or not is_freed}
            if "choices" in own:
                theirs = {k: v for k, v in theirs.items() if k not in ("range", "levels", "whole")}
            chosen[name] = validate(InputConfig, theirs | own, files, "seeds")
        return {
            n: config for n, config in chosen.items() if not _is_constant(n, seeds[n], config)
        } or chosen

    def stored_axes(self) -> Mapping[str, Any] | None:
        """Return the free axes that a stored run began with, or None in a new run."""
        if not isinstance(self._source.plugin, StoredSeeds):
            return None
        return {n: each[_FREE_AXES] for n, each in self.suggested.items() if _FREE_AXES in each}

    def store_axes(self, record: Mapping[str, Any]) -> None:
        added = {n: {**self.suggested.get(n, {}), _FREE_AXES: axes} for n, axes in record.items()}
        self.suggested = {**self.suggested, **added}

    def has_stated_range(self, name: str) -> bool:
        own = self._inputs.get(name, self._inputs.get(EVERY_INPUT))
        return own is not None and own.range is not None and name not in self.one_hots

    def _one_hots(
        self, seeds: Arrays, taken: Collection[str], limits: Mapping[str, Any]
    ) -> dict[str, OneHot]:
        if isinstance(self._source.plugin, StoredSeeds):  # A run goes on as it began.
            return {n: OneHot(*each[_ONE_HOT]) for n, each in limits.items() if _ONE_HOT in each}
        # A source that sets more than these, as one of images does, knows what its rows are.
        plain = [
            name
            for name in seeds
            if name in taken
            and all(k in ("range", "whole") or v is None for k, v in limits.get(name, {}).items())
        ]
        found = {name: one_hot_in(seeds[name], len(taken) == 1) for name in plain}
        return {name: each for name, each in found.items() if each}

    def _named(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        return {self._name if n == EVERY_INPUT else n: value for n, value in columns.items()}

    def _load(self, model: ModelInfo | None) -> dict[str, Array]:
        ranges = {name: each.range for name, each in self._inputs.items() if each.range}
        loaded = self._source.call("load_seeds", model=model, ranges=ranges)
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
        # These columns will be mutated whatever the model takes.
        plain, suggested = widest(seeds), self._source.call("limits") or {}
        sure = choose_mutated(plain, self._inputs, seeds) if len(seeds) == 1 else self._inputs
        for name in seeds if len(seeds) == 1 else self._listed:
            missing = suggested.get(name, suggested.get(EVERY_INPUT, {})).get("missing")
            given = {"missing": tuple(missing) if isinstance(missing, list) else missing}
            config = sure[name].model_copy(update=given if sure[name].missing is None else {})
            check_values(_shown(name), plain[name], config)
        self._columns = seeds
        return seeds


def _is_constant(name: str, column: Array, config: InputConfig) -> bool:
    """It has one valid value, or is listed only to name its axes, as a mask of ones may be."""
    if config.choices:
        return len(set(config.choices)) == 1
    is_passive = config.shape or name in BESIDE_TOKENS
    return bool(is_passive and not config.range and (column == column.flat[0]).all())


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
