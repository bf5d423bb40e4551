"""Columns that hold one of a few listed values."""

from collections.abc import Callable

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Column, ConfigError, InputConfig, Plugin, hookimpl
from tensorfuzz._outputs import flat


class Categories(Plugin):
    """Holds text to its `choices`. A row with another value gets its seed's back."""

    _choices: dict[str, Array] = PrivateAttr(default_factory=dict)

    @hookimpl
    def check(self, name: str, seeds: Array, limits: InputConfig) -> None:
        if limits.choices and seeds.dtype.kind == "T":
            check_choices(name, seeds, limits)

    @hookimpl
    def constrain(self, name: str, limits: InputConfig | None, column: Column) -> Column | None:
        if not (limits and limits.choices and column.dtype.kind == "T"):
            return None
        self._choices[name] = np.array(limits.choices, column.dtype)
        return column

    @hookimpl
    def project(self, name: str, values: Array, seeds: Callable[[], Array]) -> Array:
        return np.where(np.isin(values, self._choices[name]), values, seeds())

    @hookimpl
    def contains(self, name: str, values: Array) -> Array:
        return np.isin(values, self._choices[name])


def check_choices(name: str, seeds: Array, limits: InputConfig) -> None:
    choices = limits.choices or ()
    is_text = seeds.dtype.kind == "T"
    if any(is_text != isinstance(each, str) for each in choices):
        raise ConfigError(
            f"inputs.{name}.choices must be {'text' if is_text else 'numbers'}, as the seeds are."
        )
    for key in ("alphabet", "max_length", "max_change") if is_text else ("levels",):
        if getattr(limits, key):
            raise ConfigError(f"inputs.{name}.{key} does not go with `choices`.")
    allowed = np.array(choices).astype(seeds.dtype)
    if seeds.dtype.kind in "biu" and (allowed != choices).any():
        raise ConfigError(f"inputs.{name}.choices do not all fit the seeds' {seeds.dtype}.")
    is_known = seeds == seeds  # NaN is for `missing` to allow.
    if (bad := is_known & ~np.isin(seeds, allowed)).any():
        raise ConfigError(
            f"Seed {flat(bad).any(axis=1).argmax()} for {name!r} holds "
            f"{seeds[bad].tolist()[0]!r}, which is not among its `choices`."
        )
