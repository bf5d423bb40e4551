"""A run's components, but for the seeds and the models. The defaults follow the run's traits."""

from collections.abc import Sequence

from tensorfuzz_core.config.self_reference import is_self
from tensorfuzz_core.config.settings import Config, UnknownKeyError
from tensorfuzz_core.host.assembly import Assembler
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.presets import Preset, load_preset
from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.descriptions import ModelInfo
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.results import Plan

_SETTING_TRAITS = {"compare", "reference", "self_reference"}
_INCOMPLETE = "A run needs a sampler, a mutator and an objective that are enabled."


class Pipeline:
    def __init__(self, config: Config, assembler: Assembler, stored: Plan | None) -> None:
        """Build all that can be before the models load, so that mistakes show at once."""
        self._config, self._assembler, self._stored = config, assembler, stored
        self.preset = preset = load_preset(assembler.registry, config.search)
        self.model_traits = stored.traits if stored else ()
        """Those that the back ends gave, now or when the run was stored."""
        sampler = assembler.single("sampler", config.sampler, preset.sampler)
        self.coverage = self.index = None
        if preset.coverage or config.coverage is not None or config.index is not None:
            usual = load_preset(assembler.registry)
            coverage = assembler.single(
                "coverage", config.coverage, preset.coverage or usual.coverage
            )
            index = assembler.single("index", config.index, preset.index or usual.index)
            if coverage and index:
                self.coverage, self.index = coverage, index
        self.mutators = assembler.several("mutator", config.mutators, preset.mutators)
        if sampler is None or not self.mutators:
            raise _IncompleteError(_INCOMPLETE)
        self.sampler, self.steering = sampler, sampler.wants("sample", "leaders")
        self.decisions = self._decisions()
        if not (scheduler := assembler.single("scheduler", config.scheduler, preset.scheduler)):
            raise ConfigError("A run needs a scheduler.")
        self.scheduler = scheduler
        self._defaults = self._first_that_fits()
        self.reporters = assembler.several("reporter", config.reporters, preset.reporters)

    def suit_models(self, config: Config, models: Sequence[ModelInfo]) -> None:
        """`config` may have gained a reference since the start."""
        self._config = config
        if not self._stored:
            theirs = (f"reference.{trait}" for each in models[1:] for trait in each.traits)
            self.model_traits = (*models[0].traits, *theirs)
        defaults = self.preset.for_traits(self._traits())
        if defaults.objectives != self._defaults.objectives:
            self.objectives = self._objectives(defaults)
        self._take_coverage(defaults)

    def suit_outputs(self, outputs: Arrays) -> None:
        if any(output.dtype.kind == "T" for output in outputs.values()):
            self._take_coverage(self.preset.for_traits(self._traits() | {"text_output"}))

    def _decisions(self) -> Component | None:
        value = self._config.decisions
        is_usual = self.preset.decisions and self.coverage and self.steering
        if value is False or (value is None and not is_usual):
            value = {"enabled": False}
        default = self.preset.decisions or load_preset(self._assembler.registry).decisions
        component = self._assembler.single("decisions", None if value is True else value, default)
        if component and not self.steering:
            raise ConfigError(
                "`decisions` needs a sampler that follows closeness, such as `promising`."
            )
        return component

    def _traits(self) -> set[str]:
        config = self._config
        facts = {
            "compare": config.compare,
            "reference": config.reference is not None,
            "self_reference": is_self(config.reference),
        }
        return {*self.model_traits, *(trait for trait, holds in facts.items() if holds)}

    def _first_that_fits(self) -> Preset:
        """Options are refused now only if they suit no objective that a model may bring."""
        known, errors = self._traits(), []
        needs = [set(rule.when) - _SETTING_TRAITS for rule in self.preset.rules.values()]
        for more in [set(), *filter(None, needs)]:
            defaults = self.preset.for_traits(known | more)
            try:
                self.objectives = self._objectives(defaults)
            except _IncompleteError:
                raise
            except ConfigError as error:
                errors.append(error)
            else:
                return defaults.model_copy(update={"coverage": self.preset.coverage})
        # A plugin that knows the key can say more about it than one that does not.
        raise min(errors, key=lambda error: isinstance(error, UnknownKeyError))

    def _objectives(self, defaults: Preset) -> list[Component]:
        objectives = self._assembler.several(
            "objective", self._config.objectives, defaults.objectives
        )
        if not objectives:
            raise _IncompleteError(_INCOMPLETE)
        compares = any(objective.wants("judge", "reference") for objective in objectives)
        if self._config.reference is not None and not compares:
            raise ConfigError(
                "There is a reference, but no objective compares the model with it. "
                "Enable `disagreement`, or add an objective that takes the argument 'reference'."
            )
        if self._stored:  # A later release may bring more by default.
            return [c for c in objectives if c.chosen or c.name in self._stored.objectives]
        return objectives

    def _take_coverage(self, defaults: Preset) -> None:
        is_open = self.coverage and self._config.coverage is None
        if is_open and defaults.coverage != self._defaults.coverage:
            self.coverage = self._assembler.single("coverage", None, defaults.coverage)
        self._defaults = defaults


class _IncompleteError(ConfigError):
    """No default that a model may bring makes up for this."""
