"""Holds every row to the input limits, so that no mutator has to."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorfuzz_core.arrays import NUMERIC_KINDS, Array, Arrays, flat, frozen, read_only, take
from tensorfuzz_core.config import InputConfig
from tensorfuzz_core.descriptions import Column, Range
from tensorfuzz_core.errors import ConfigError, TensorFuzzError, summarize
from tensorfuzz_core.seeds import check_values
from tensorfuzz_core.user_code import UserFiles

_LARGEST_EXACT_INTEGER = 2**53
# In levels. It lets max_change = 8/255 reach 8 levels from a seed that was rounded to float32.
_GRID_SLACK = 2e-5


class _NumericLimits:
    """The values that one column may take, as bounds in its own dtype around each seed."""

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

    def enforce(self, values: Array, seed_ids: Array) -> Array:
        """Return the nearest allowed values. NaN has none, and is left for the caller to drop."""
        low, high = self.bounds(seed_ids)
        if self._levels:
            values = self._level_value(np.rint(self._level_of(values)))
        if self._dtype.kind != "f":
            values = np.rint(np.nan_to_num(values.astype(np.float64)))
        return np.asarray(np.clip(values, low, high), self._dtype)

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


def _integer_ends(dtype: np.dtype[Any]) -> tuple[float, float]:
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)


class _Projection:
    """The user's function that maps one column's rows back to valid inputs."""

    def __init__(self, name: str, function: Any, columns: Arrays) -> None:
        self._name, self._function = name, function
        if not callable(function):
            raise ConfigError(f"inputs.{name}.project must be a function, or file.py:function.")
        try:
            parameters = list(inspect.signature(function).parameters)
        except ValueError:  # Some built-in functions have no signature.
            parameters = []
        self._by_name = [each for each in parameters if each in columns and name in parameters]

    def __call__(self, rows: Arrays) -> Array:
        column, title = rows[self._name], f"inputs.{self._name}.project"
        try:
            if self._by_name:
                result = self._function(**{name: rows[name].copy() for name in self._by_name})
            else:
                result = self._function(column.copy())
            result = np.asarray(result[self._name] if isinstance(result, Mapping) else result)
        except (Exception, SystemExit) as error:
            raise TensorFuzzError(f"{title} failed: {summarize(error)}") from error
        if result.shape != column.shape or result.dtype.kind not in NUMERIC_KINDS:
            raise TensorFuzzError(
                f"{title} returned {result.dtype} of shape {result.shape} for a batch of shape "
                f"{column.shape}. It must return numbers of the same shape."
            )
        return np.asarray(result)


class Limits:
    """The limits on every mutated column."""

    def __init__(self, seeds: Arrays, mutated: Mapping[str, InputConfig], files: UserFiles) -> None:
        self.seeds = frozen(seeds)
        self._numeric: dict[str, _NumericLimits] = {}
        self._projections: dict[str, _Projection] = {}
        self.columns = {n: Column(shape=c.shape[1:], dtype=c.dtype) for n, c in seeds.items()}
        for name, config in mutated.items():
            column = seeds[name]
            check_values(name, column, config)
            if numeric := column.dtype.kind in NUMERIC_KINDS:
                self._numeric[name] = _NumericLimits(name, column, config)
            if (project := config.project) is not None:
                function = files.load(project) if isinstance(project, str) else project
                self._projections[name] = _Projection(name, function, seeds)
            self.columns[name] = Column(
                shape=column.shape[1:],
                dtype=column.dtype,
                mutated=True,
                range=self._numeric[name].range if numeric else None,
                range_from_seeds=numeric and config.range is None,
                max_change=config.max_change,
                levels=config.levels,
                projected=project is not None,
            )
        self.mutated = tuple(mutated)
        self.ranges = {name: limits.range for name, limits in self._numeric.items()}

    def bounds(self, name: str, seed_ids: Array) -> Range:
        shape = (len(seed_ids), *self.columns[name].shape)
        return Range(*(np.broadcast_to(end, shape) for end in self._numeric[name].bounds(seed_ids)))

    def enforce(self, rows: Arrays, seed_ids: Array) -> tuple[Arrays, Array]:
        """Return the rows moved inside the limits, and a mask of those for which that worked."""
        limited, valid = dict(rows), np.ones(len(seed_ids), bool)
        with np.errstate(over="ignore", invalid="ignore"):
            for name, limits in self._numeric.items():
                if np.isnan(rows[name].min()):
                    valid &= ~flat(np.isnan(rows[name])).any(axis=1)
                limited[name] = limits.enforce(rows[name], seed_ids)
            for name, project in self._projections.items():
                projected, dtype = project(limited), limited[name].dtype
                limited[name] = projected.astype(dtype)
                if dtype.kind != "f":
                    valid &= flat(limited[name] == projected).all(axis=1)
                valid &= self._numeric[name].allows(limited[name], seed_ids)
        return frozen(limited), valid

    def starting_rows(self, count: int, note: Callable[[str], None]) -> Arrays:
        """Return the first `count` seeds as the search starts from them."""
        seeds = take(self.seeds, slice(count))
        rows, valid = self.enforce(seeds, np.arange(count))
        if not valid.all():
            raise ConfigError(
                f"`project` takes seed {valid.argmin()} outside the other limits. "
                "Give seeds that it leaves alone, or widen the limits."
            )
        for name, limits in self._numeric.items():
            slack = 1e-6 * np.subtract(limits.range.high, limits.range.low)
            moved = flat(np.abs(rows[name].astype(float) - seeds[name]) > slack).any(axis=1)
            if moved.any():
                note(f"{moved.sum()} of the seeds for {name!r} were moved to meet its limits.")
        return rows
