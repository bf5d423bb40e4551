"""The values that one column of numbers may take."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuzz import Array, ConfigError, InputConfig, Range
from tensorfuzz._outputs import flat
from tensorfuzz.domains.keys import elements

_LARGEST_EXACT_INTEGER = 2**53
# In levels. It lets max_change = 8/255 reach 8 levels from a seed that was rounded to float32.
_GRID_SLACK = 2e-5


class NumericLimits:
    """Bounds in the column's own dtype, around each seed."""

    def __init__(self, name: str, seeds: Array, config: InputConfig, varies: bool) -> None:
        """If the column's size `varies`, bounds are worked out for each batch."""
        self._dtype, self._levels, self._max_change = seeds.dtype, config.levels, config.max_change
        self._choices = np.unique(np.array(config.choices or ()).astype(seeds.dtype))
        known = self._choices if config.choices else seeds[seeds == seeds]
        if not (config.range or known.size):
            raise ConfigError(
                f"Every value in the seeds for {name!r} is missing. Set inputs.{name}.range."
            )
        self.range: Range = config.range or Range(float(known.min()), float(known.max()))
        if np.all(self.range.low == self.range.high):
            raise ConfigError(
                f"Every value in the seeds for {name!r} is {self.range.low:g}, so they suggest no "
                f"range. Set inputs.{name}.range, or --range on the command line."
            )
        if self._dtype.kind != "f" and np.abs(np.array(self.range)).max() > _LARGEST_EXACT_INTEGER:
            raise ConfigError(f"inputs.{name}.range: integers are limited to 2**53 either way.")
        width = np.subtract(self.range.high, self.range.low)
        self._step = np.where(width > 0, width, 1) / ((config.levels or 2) - 1)
        self._missing, self._whole, fixed = (
            elements(name, seeds, config, key) for key in ("missing", "whole", "fixed")
        )
        # A range of one value may hold no number of this dtype but the seed's own.
        self._fixed = fixed | (width == 0)
        self._missing = self._missing & ~fixed
        self._per_seed = config.max_change is not None or bool(self._fixed.any())
        self._varies = varies
        low, high = self._ends(seeds)
        if (low > high).any() or (low == high).all():
            raise ConfigError(
                f"The limits on {name!r} leave a seed no {self._dtype} values to move between. "
                "Raise max_change, or widen the range."
            )
        self._low, self._high = low, high

    def bounds(self, seed_ids: Array, seeds: Callable[[], Array]) -> tuple[Array, Array]:
        if not self._per_seed:
            return self._low, self._high
        return self._ends(seeds()) if self._varies else (self._low[seed_ids], self._high[seed_ids])

    def enforce(
        self, values: Array, bounds: tuple[Array, Array], out: Array | None = None
    ) -> Array:
        """Return the nearest allowed values. NaN has none, and is left as it is."""
        if self._levels:
            values = self._level_value(np.rint(self._level_of(values)))
        if len(choices := self._choices):
            nearest = choices[np.searchsorted(choices[:-1] / 2 + choices[1:] / 2, values)]
            values = np.where(np.isnan(values), values, nearest)
        if self._dtype.kind != "f":
            values = np.rint(np.nan_to_num(values.astype(np.float64)))
        elif self._whole.any():
            values = np.where(self._whole, np.rint(values), values)
        out = np.empty(values.shape, self._dtype) if out is None else out
        return np.asarray(np.clip(values, *bounds, out=out, casting="unsafe"))

    def has_invalid_nan(self, values: Array, low: Array) -> Array:
        """A bound is NaN where an element is fixed, and missing in its seed."""
        return np.asarray(flat(np.isnan(values) & ~self._missing & ~np.isnan(low)).any(axis=1))

    def allows(self, values: Array, bounds: tuple[Array, Array]) -> Array:
        low, high = bounds
        allowed = (low <= values) & (values <= high)
        if self._levels or len(self._choices) or self._whole.any():
            slack = self._step * _GRID_SLACK if self._levels else 0
            allowed &= np.abs(values - self.enforce(values, bounds).astype(float)) <= slack
        return np.asarray(
            flat(allowed | np.isnan(values)).all(axis=1) & ~self.has_invalid_nan(values, low)
        )

    def _ends(self, seeds: Array) -> tuple[Array, Array]:
        low, high = (self._bound(seeds, self._max_change, side) for side in (-1, 1))
        if self._fixed.any():
            return np.where(self._fixed, seeds, low), np.where(self._fixed, seeds, high)
        return low, high

    def _bound(self, seeds: Array, max_change: float | None, side: int) -> Array:
        """Return the furthest allowed value below (side -1) or above (side 1)."""
        inward = np.ceil if side < 0 else np.floor
        tighter = np.fmax if side < 0 else np.fmin  # A missing seed tightens nothing.
        end = np.asarray(self.range.low if side < 0 else self.range.high)
        reach = end if max_change is None else tighter(end, seeds.astype(float) + side * max_change)
        if self._levels:
            level = inward(self._level_of(reach) + side * _GRID_SLACK)
            rounded = self._to_dtype(self._level_value(level)).astype(float)
            # Rounding a level to the dtype may carry it out of reach of the seed.
            beyond = (side * (rounded - reach) > 2 * _GRID_SLACK * self._step) & (reach != end)
            rounded = self._to_dtype(self._level_value(level - side * beyond)).astype(float)
            reach = tighter(rounded, end)
        if len(choices := self._choices):
            # A bound that is a choice may differ from it by its rounding to the dtype.
            at = np.searchsorted(
                choices,
                self._to_dtype(reach if self._dtype.kind == "f" else inward(reach)),
                "left" if side < 0 else "right",
            )
            return np.asarray(choices[np.clip(at - (side > 0), 0, len(choices) - 1)])
        if self._dtype.kind != "f":
            return self._to_dtype(inward(reach))
        if self._whole.any():
            reach = np.where(self._whole, inward(reach), reach)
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


def _integer_ends(dtype: np.dtype[Any]) -> tuple[float, float]:
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
