"""The values that one column of numbers may take."""

from typing import Any

import numpy as np

from tensorfuzz_core.config.settings import InputConfig
from tensorfuzz_core.spec.arrays import Array, flat, read_only
from tensorfuzz_core.spec.descriptions import Range
from tensorfuzz_core.spec.errors import ConfigError

_LARGEST_EXACT_INTEGER = 2**53
# In levels. It lets max_change = 8/255 reach 8 levels from a seed that was rounded to float32.
_GRID_SLACK = 2e-5


class NumericLimits:
    """Bounds in the column's own dtype, around each seed."""

    def __init__(self, name: str, seeds: Array, config: InputConfig) -> None:
        self._dtype, self._levels = seeds.dtype, config.levels
        self.range: Range = config.range or Range(float(seeds.min()), float(seeds.max()))
        if np.all(self.range.low == self.range.high):
            raise ConfigError(
                f"Every value in the seeds for {name!r} is {self.range.low:g}, so they suggest no "
                f"range. Set inputs.{name}.range, or --range on the command line."
            )
        if self._dtype.kind != "f" and np.abs(np.array(self.range)).max() > _LARGEST_EXACT_INTEGER:
            raise ConfigError(f"inputs.{name}.range: integers are limited to 2**53 either way.")
        width = np.subtract(self.range.high, self.range.low)
        self._step = np.where(width > 0, width, 1) / ((config.levels or 2) - 1)
        self._per_seed = config.max_change is not None
        low, high = (self._bound(seeds, config.max_change, side) for side in (-1, 1))
        if (fixed := _fixed_elements(name, seeds, config, width)).any():
            low, high = np.where(fixed, seeds, low), np.where(fixed, seeds, high)
            self._per_seed = True
        if (low > high).any() or (low == high).all():
            raise ConfigError(
                f"The limits on {name!r} leave a seed no {self._dtype} values to move between. "
                "Raise max_change, or widen the range."
            )
        self._low, self._high = read_only(low), read_only(high)

    def bounds(self, seed_ids: Array) -> tuple[Array, Array]:
        if self._per_seed:
            return self._low[seed_ids], self._high[seed_ids]
        return self._low, self._high

    def enforce(self, values: Array, seed_ids: Array, out: Array | None = None) -> Array:
        """Return the nearest allowed values. NaN has none, and is left for the caller to drop."""
        low, high = self.bounds(seed_ids)
        if self._levels:
            values = self._level_value(np.rint(self._level_of(values)))
        if self._dtype.kind != "f":
            values = np.rint(np.nan_to_num(values.astype(np.float64)))
        out = np.empty(values.shape, self._dtype) if out is None else out
        return np.asarray(np.clip(values, low, high, out=out, casting="unsafe"))

    def allows(self, values: Array, seed_ids: Array) -> Array:
        low, high = self.bounds(seed_ids)
        allowed = (low <= values) & (values <= high)
        if self._levels:
            allowed &= np.abs(values - self.enforce(values, seed_ids).astype(float)) <= (
                self._step * _GRID_SLACK
            )
        return np.asarray(flat(allowed).all(axis=1))

    def _bound(self, seeds: Array, max_change: float | None, side: int) -> Array:
        """Return the furthest allowed value below (side -1) or above (side 1)."""
        inward = np.ceil if side < 0 else np.floor
        tighter = np.maximum if side < 0 else np.minimum
        end = np.asarray(self.range.low if side < 0 else self.range.high)
        reach = end if max_change is None else tighter(end, seeds.astype(float) + side * max_change)
        if self._levels:
            level = inward(self._level_of(reach) + side * _GRID_SLACK)
            rounded = self._to_dtype(self._level_value(level)).astype(float)
            # Rounding a level to the dtype may carry it out of reach of the seed.
            beyond = (side * (rounded - reach) > 2 * _GRID_SLACK * self._step) & (reach != end)
            rounded = self._to_dtype(self._level_value(level - side * beyond)).astype(float)
            reach = tighter(rounded, end)
        if self._dtype.kind != "f":
            return self._to_dtype(inward(reach))
        bound = self._to_dtype(reach)
        stepped = np.nextafter(bound, self._dtype.type(-side * np.inf))
        return np.where(side * (bound.astype(float) - reach) > 0, stepped, bound)

    def _to_dtype(self, values: Array) -> Array:
        if self._dtype.kind == "f":
            largest = float(np.finfo(self._dtype).max)
            return np.asarray(np.clip(values, -largest, largest), self._dtype)
        ends = (0, 1) if self._dtype.kind == "b" else _integer_ends(self._dtype)
        return np.asarray(np.clip(np.rint(values), *ends), self._dtype)

    def _level_of(self, values: Array) -> Array:
        return np.asarray((values.astype(np.float64) - self.range.low) / self._step)

    def _level_value(self, level: Array) -> Array:
        return np.asarray(self.range.low + level * self._step)


def _fixed_elements(name: str, seeds: Array, config: InputConfig, width: Array) -> Array:
    # A range of one value may hold no number of this dtype but the seed's own.
    fixed = np.broadcast_to(width == 0, seeds.shape[1:]).copy()
    if config.fixed:
        if seeds.ndim == 1 or max(config.fixed) >= seeds.shape[-1]:
            raise ConfigError(
                f"inputs.{name}.fixed lists the position {max(config.fixed)}, which rows of shape "
                f"{seeds.shape[1:]} do not have."
            )
        fixed[..., list(config.fixed)] = True
    return fixed


def _integer_ends(dtype: np.dtype[Any]) -> tuple[float, float]:
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
