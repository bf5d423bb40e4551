"""Settles which columns are mutated, and within what limits."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorfuzz_core.config.settings import EVERY_INPUT, validate
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.limits import InputConfig

Chosen = Mapping[str, InputConfig]


def choose_mutated(
    seeds: Arrays,
    inputs: Chosen,
    suggested: Mapping[str, Mapping[str, Any]],
    domains: Sequence[Component],
    files: UserFiles,
) -> tuple[Chosen, list[str]]:
    """Return the limits of each mutated column, and the columns whose limits a domain has set.

    `seeds` are the columns that the models take, and `suggested` their source's own limits.
    """
    chosen: Chosen = {name: config for name, config in inputs.items() if name != EVERY_INPUT}
    for name in (each for each in chosen if each not in seeds):
        raise ConfigError(
            f"inputs.{name}: the model does not take this column, so mutating it would test "
            f"nothing. It takes {sorted(seeds)}."
        )
    settled, given = [], {"seeds": seeds, "inputs": inputs, "suggested": suggested}
    for domain in domains:
        before, chosen = chosen, domain.call("select", chosen=chosen, **given) or chosen
        settled += [name for name in chosen if name in before and chosen[name] is not before[name]]
    if not chosen:
        raise ConfigError("No column is mutated. Name some under `inputs`.")
    merged = dict(chosen)
    for name in (chosen.keys() & suggested.keys()).difference(settled):
        merged[name] = _over(chosen[name], suggested[name], files)
    mutated = {n: each for n, each in merged.items() if _can_vary(seeds[n], each)} or merged
    for name, limits in mutated.items():
        if isinstance(limits.project, str):
            if not callable(function := files.load(limits.project)):
                raise ConfigError(f"inputs.{name}.project must be a function, or file.py:function.")
            mutated[name] = limits.model_copy(update={"project": function})
    return mutated, settled


def _over(users: InputConfig, sources: Mapping[str, Any], files: UserFiles) -> InputConfig:
    """The user's keys win, and also drop those of the source's that they would contradict."""
    own = {key: value for key, value in users if value is not None}
    dropped = {"choices"} if own.keys() & {"range", "alphabet", "max_length"} else set()
    if "choices" in own:
        dropped |= {"range", "levels", "whole"}
    kept = {key: value for key, value in sources.items() if key not in dropped}
    return validate(InputConfig, kept | own, files, "seeds")


def _can_vary(column: Array, limits: InputConfig) -> bool:
    """Not if it has one valid value, or is listed only to name its axes, as a mask of ones is."""
    if limits.choices:
        return len(set(limits.choices)) > 1
    return bool(limits.range or not limits.shape or (column != column.flat[0]).any())
