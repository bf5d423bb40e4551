"""Settles which columns are mutated, and within what limits."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tensorfuzz_core.config.settings import EVERY_INPUT, validate
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.limits import InputConfig

_FOR_NUMBERS = ("range", "levels", "fixed", "missing", "whole")
_FOR_TEXT = ("alphabet", "max_length")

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
    discrete = [name for name, table in suggested.items() if table.keys() & {"whole", "choices"}]
    chosen = usual = as_configured(seeds, inputs, discrete)
    given = {"seeds": seeds, "listed": inputs.keys() - {EVERY_INPUT}, "suggested": suggested}
    for domain in domains:
        chosen = domain.call("select", chosen=chosen, **given) or chosen
    settled = [name for name in chosen if usual.get(name, chosen[name]) is not chosen[name]]
    merged = dict(chosen)
    for name in (chosen.keys() & suggested.keys()).difference(settled):
        merged[name] = _over(chosen[name], suggested[name], files)
    mutated = {n: each for n, each in merged.items() if _can_vary(seeds[n], each)} or merged
    for name, limits in mutated.items():
        check_seeds(name, seeds[name], limits, domains)
    return mutated, settled


def as_configured(seeds: Arrays, inputs: Chosen, discrete: Collection[str] = ()) -> Chosen:
    """Integers are most often labels or masks, unless their source calls them `discrete` inputs."""
    listed = {name: config for name, config in inputs.items() if name != EVERY_INPUT}
    for name in (each for each in listed if each not in seeds):
        raise ConfigError(
            f"inputs.{name}: the model does not take this column, so mutating it would test "
            f"nothing. It takes {sorted(seeds)}."
        )
    if listed and EVERY_INPUT not in inputs:
        return listed
    usual = [name for name in seeds if seeds[name].dtype.kind in "fcT" or name in discrete]
    shared = dict.fromkeys(usual or seeds, inputs.get(EVERY_INPUT, InputConfig()))
    if len({seeds[name].dtype.kind == "T" for name in shared}) > 1:
        for name, config in shared.items():  # Each takes the limits that suit its kind.
            shared[name] = config.model_copy(update=dict.fromkeys(_unsuited(seeds[name])))
    return shared | listed


def check_seeds(name: str, seeds: Array, limits: InputConfig, domains: Sequence[Component]) -> None:
    for key in _unsuited(seeds):
        if getattr(limits, key) is not None:
            held = "text" if seeds.dtype.kind == "T" else "numbers"
            raise ConfigError(f"inputs.{name}.{key} does not apply to a column of {held}.")
    for domain in domains:
        domain.call("check", name=name, seeds=seeds, limits=limits)


def _unsuited(column: Array) -> tuple[str, ...]:
    return _FOR_NUMBERS if column.dtype.kind == "T" else _FOR_TEXT


def _over(users: InputConfig, sources: Mapping[str, Any], files: UserFiles) -> InputConfig:
    """The user's keys win, and also drop those of the source's that they would contradict."""
    own = {key: value for key, value in users if value is not None}
    dropped = {"choices"} if own.keys() & {"range", *_FOR_TEXT} else set()
    if "choices" in own:
        dropped |= {"range", "levels", "whole"}
    kept = {key: value for key, value in sources.items() if key not in dropped}
    return validate(InputConfig, kept | own, files, "seeds")


def _can_vary(column: Array, limits: InputConfig) -> bool:
    """Not if it has one valid value, or is listed only to name its axes, as a mask of ones is."""
    if limits.choices:
        return len(set(limits.choices)) > 1
    return bool(limits.range or not limits.shape or (column != column.flat[0]).any())
