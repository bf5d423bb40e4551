"""Columns of numbers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Column, ConfigError, InputConfig, Plugin, Range, hookimpl
from tensorfuzz._outputs import flat
from tensorfuzz.domains.categories import check_choices
from tensorfuzz.domains.keys import check_keys, elements, goes_by_position
from tensorfuzz.domains.numeric_limits import NumericLimits

_NUMERIC_KINDS = "biuf"


class Numbers(Plugin):
    """Holds numbers to their `range`, `max_change`, `levels`, `choices` and limits by position."""

    _limits: dict[str, NumericLimits] = PrivateAttr(default_factory=dict)

    @hookimpl
    def check(self, name: str, seeds: Array, limits: InputConfig) -> None:
        if seeds.dtype.kind == "c":
            raise ConfigError(f"{name!r} is complex. Give its real and imaginary parts as floats.")
        if seeds.dtype.kind not in _NUMERIC_KINDS:
            return
        check_keys(name, seeds, limits)
        if limits.choices:
            check_choices(name, seeds, limits)
        _check_finite(name, seeds, limits)
        whole = elements(name, seeds, limits, "whole")
        if limits.whole and (bad := flat((seeds % 1 > 0) & whole).any(axis=1)).any():
            raise ConfigError(f"Seed {bad.argmax()} for {name!r} is not whole, as `whole` asks.")
        if limits.range is not None:
            _check_range(name, seeds, limits.range)

    @hookimpl
    def constrain(
        self, name: str, seeds: Array, limits: InputConfig | None, column: Column
    ) -> Column | None:
        if limits is None or seeds.dtype.kind not in _NUMERIC_KINDS:
            return None
        for at, axis in enumerate(column.axes, -len(column.axes)):
            if axis and (key := goes_by_position(limits, at)):
                raise ConfigError(
                    f"inputs.{name}.{key} goes by position along an axis whose size varies."
                )
        self._limits[name] = own = NumericLimits(name, seeds, limits, bool(column.axes))
        is_stated = limits.range is not None or bool(limits.choices)
        return replace(column, range=own.range, range_from_seeds=not is_stated)

    @hookimpl
    def is_thread_safe(self) -> bool:
        return True

    @hookimpl
    def project(
        self,
        name: str,
        values: Array,
        seed_ids: Array,
        seeds: Callable[[], Array],
        out: Array | None,
    ) -> Array | tuple[Array, Array]:
        limits = self._limits[name]
        bounds = limits.bounds(seed_ids, seeds)
        if not np.isnan(values.min()):
            return limits.enforce(values, bounds, out)
        is_valid = ~limits.has_invalid_nan(values, bounds[0])
        return limits.enforce(values, bounds, out), is_valid

    @hookimpl
    def contains(
        self, name: str, values: Array, seed_ids: Array, seeds: Callable[[], Array]
    ) -> Array:
        limits = self._limits[name]
        return limits.allows(values, limits.bounds(seed_ids, seeds))

    @hookimpl
    def bounds(self, name: str, seed_ids: Array, seeds: Callable[[], Array]) -> tuple[Array, Array]:
        return self._limits[name].bounds(seed_ids, seeds)


def _check_finite(name: str, seeds: Array, limits: InputConfig) -> None:
    if limits.missing and seeds.dtype.kind != "f":
        raise ConfigError(
            f"inputs.{name}.missing: {seeds.dtype} has no NaN. Give the seeds as floats."
        )
    is_missing = np.isnan(seeds) & elements(name, seeds, limits, "missing")
    if (bad := flat(~np.isfinite(seeds) & ~is_missing).any(axis=1)).any():
        raise ConfigError(
            f"The seeds for {name!r} are non-finite: {bad.sum()} of {len(seeds)} hold NaN or "
            f"infinity, starting with seed {bad.argmax()}. If NaN is a valid input, set "
            f"inputs.{name}.missing = true."
        )


def _check_range(name: str, seeds: Array, span: Range) -> None:
    try:
        low, high = (np.broadcast_to(end, seeds.shape[1:]) for end in span)
    except ValueError:
        raise ConfigError(
            f"inputs.{name}.range has shape {np.shape(span.low)}, "
            f"which does not fit rows of shape {seeds.shape[1:]}."
        ) from None
    if seeds.dtype.kind == "f":
        # float32(0.1) is above 0.1, yet nobody means it to be outside [0, 0.1].
        coarsest = min(seeds.dtype, np.dtype(np.float32), key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            low, high = np.fmin(low, low.astype(coarsest)), np.fmax(high, high.astype(coarsest))
    if (bad := flat((seeds < low) | (seeds > high)).any(axis=1)).any():
        raise ConfigError(
            f"The seeds for {name!r} run from {np.nanmin(seeds):g} to {np.nanmax(seeds):g}, "
            f"outside the range [{np.min(span.low):g}, {np.max(span.high):g}], "
            f"starting with seed {bad.argmax()}. Scale the seeds as the model expects them, or "
            "widen the range."
        )
