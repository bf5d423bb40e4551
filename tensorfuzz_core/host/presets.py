"""A preset is a ready-made pipeline: a table that names plugins, found through an entry point."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, PositiveInt

from tensorfuzz_core.config.settings import validate
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.plugin import Plugin
from tensorfuzz_core.host.registry import Registry
from tensorfuzz_core.spec.errors import ConfigError, suggest

Tables = Mapping[str, Mapping[str, Any]]


class Rule(Plugin):
    """Changes a preset's defaults for the runs that have certain traits.

    The engine's own are `compare`, `reference`, `self_reference` (the model itself, with other
    options) and `text_output`, which is known too late for anything but `coverage`. The rest are
    the model's `ModelInfo.traits`, and the reference's as `reference.TRAIT`.
    """

    when: tuple[str, ...]
    """The run has all of these."""
    unless: tuple[str, ...] = ()
    """And none of these."""
    objectives: Tables | None = None
    """These take the place of all the default objectives so far."""
    more_objectives: Tables = Field(default_factory=dict)
    """These join them, or replace those of the same name."""
    coverage: str | None = None


class Preset(Plugin):
    """What a preset leaves out, it takes from the one called "*"."""

    sampler: str
    mutators: Tables
    coverage: str | None
    index: str | None
    decisions: str | None
    scheduler: str
    launcher: str
    batch_size: PositiveInt | None
    """None: it grows as the run goes on."""
    seeds: str
    domains: Tables
    adapters: Tables
    """Like `rules`, a preset's own domains and adapters join those of "*"."""
    objectives: Tables
    rules: Mapping[str, Rule]
    """They apply in order. A preset's own come last, or replace those of the same name."""
    policies: Mapping[str, str]
    """By hook: the plugin that has it. A preset's own replace only those of the same hook."""
    repair: Any
    """A policy's name, or a function of a Workshop."""
    reporters: Tables
    quiet: Mapping[str, str]
    """Environment variables with which the command keeps the runtimes' logs off the terminal."""
    thread_variables: tuple[str, ...]
    """Those that tell a runtime how many threads it may have."""

    def policy(self, hook: str) -> Component:
        """Load the policy that has a hook. Nothing imports it until then."""
        use = self.repair if hook == "repair" else self.policies[hook]
        if callable(use):  # Its one parameter may have any name.
            return Component("policy", hook, lambda workshop: use(workshop))
        plugin, source = Registry().load("policy", use)
        policy = Component("policy", use, plugin() if isinstance(plugin, type) else plugin, source)
        if not policy.has(hook):
            raise ConfigError(f"{policy.title} does not implement the hook {hook}().")
        return policy

    def for_traits(self, traits: set[str]) -> Self:
        objectives, coverage = self.objectives, self.coverage
        for rule in self.rules.values():
            if traits.issuperset(rule.when) and traits.isdisjoint(rule.unless):
                kept = objectives if rule.objectives is None else rule.objectives
                objectives, coverage = {**kept, **rule.more_objectives}, rule.coverage or coverage
        return self.model_copy(update={"objectives": objectives, "coverage": coverage})


def load_preset(registry: Registry, name: str = "*") -> Preset:
    if name not in (known := registry.names("preset")) | {"*"}:
        raise ConfigError(
            f"Bad value for 'search': there is no preset {name!r}. {suggest(name, known)}"
        )
    base, own = (registry.load("preset", each)[0] for each in ("*", name))
    if not isinstance(base, Mapping) or not isinstance(own, Mapping):
        raise ConfigError(f"The preset {name!r} must be a mapping.")
    joined = {
        key: {**base[key], **own.get(key, {})}
        for key in ("rules", "policies", "domains", "adapters")
    }
    return validate(Preset, {**base, **own, **joined}, UserFiles([]), f"presets.{name}")
