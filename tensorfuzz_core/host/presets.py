"""A preset is a ready-made pipeline: a table that names plugins, found through an entry point."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import PositiveInt

from tensorfuzz_core.config.settings import validate
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.host.plugin import Plugin
from tensorfuzz_core.host.registry import Registry
from tensorfuzz_core.spec.errors import ConfigError, suggest

Tables = Mapping[str, Mapping[str, Any]]


class Preset(Plugin):
    """What a preset leaves out, it takes from the one called "*"."""

    sampler: str
    mutators: Tables
    coverage: str | None
    index: str | None
    decisions: str | None
    scheduler: str
    text_coverage: str | None = None
    """Takes the place of `coverage` for a model that generates text."""
    batch_size: PositiveInt | None
    """None: it grows as the run goes on."""
    seeds: str
    objectives: Tables
    reference_objectives: Tables
    eager_objectives: Tables
    """These take their place where the reference is a compiled model's eager self."""
    comparing_objectives: Tables
    """These take the place of all those under `compare`."""
    diagnose: Callable[..., Any]
    """Of a context, a row and its seed: the Diagnosis for an objective that reads the reference
    and gives none itself."""
    repair: Callable[..., Any]
    """Of a Workshop: the Repair."""
    wide_precisions: tuple[str, ...]
    """A copy in one of these is the reference for the model that it is made from."""
    reporters: Tables
    quiet: Mapping[str, str]
    """Environment variables with which the command keeps the runtimes' logs off the terminal."""
    thread_variables: tuple[str, ...]
    """Those that tell a runtime how many threads it may have."""


def load_preset(registry: Registry, name: str = "*") -> Preset:
    if name not in (known := registry.names("preset")) | {"*"}:
        raise ConfigError(
            f"Bad value for 'search': there is no preset {name!r}. {suggest(name, known)}"
        )
    base, own = (registry.load("preset", each)[0] for each in ("*", name))
    if not isinstance(base, Mapping) or not isinstance(own, Mapping):
        raise ConfigError(f"The preset {name!r} must be a mapping.")
    return validate(Preset, {**base, **own}, UserFiles([]), f"presets.{name}")
