"""Holds every row to the input limits, so that no mutator has to."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tensorfuzz_core.config.settings import InputConfig
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.inputs.axes import Axes
from tensorfuzz_core.inputs.checks import check_values, goes_by_position
from tensorfuzz_core.inputs.masks import masks_in
from tensorfuzz_core.inputs.numeric_limits import NumericLimits
from tensorfuzz_core.inputs.one_hot import OneHot
from tensorfuzz_core.inputs.text_limits import TextLimits
from tensorfuzz_core.spec.arrays import (
    NUMERIC_KINDS,
    Array,
    Arrays,
    as_column,
    flat,
    frozen,
    take,
)
from tensorfuzz_core.spec.descriptions import Column, Range
from tensorfuzz_core.spec.errors import ConfigError, TensorFuzzError, summarize
from tensorfuzz_core.spec.shapes import (
    fitted,
    fitted_like,
    places_before,
    shape_groups,
    ungrouped,
    widest,
)


class _Projection:
    """The user's function that maps one column's rows back to valid inputs."""

    def __init__(self, name: str, function: Any, columns: Arrays) -> None:
        self._name, self._function = name, function
        if not callable(function):
            raise ConfigError(f"inputs.{name}.project must be a function, or file.py:function.")
        try:
            every = inspect.signature(function).parameters.values()
            parameters = [each.name for each in every if each.kind is not each.POSITIONAL_ONLY]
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
            result = as_column(result[self._name] if isinstance(result, Mapping) else result)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise TensorFuzzError(f"{title} failed: {summarize(error)}") from error
        kinds = "T" if column.dtype.kind == "T" else NUMERIC_KINDS
        if result.shape != column.shape or result.dtype.kind not in kinds:
            raise TensorFuzzError(
                f"{title} returned {result.dtype} of shape {result.shape} for a batch of shape "
                f"{column.shape}. It must return the same shape and kind of values."
            )
        return np.asarray(result)


class Limits:
    """The limits on every mutated column. Its methods take batches of one shape."""

    def __init__(
        self,
        seeds: Arrays,
        mutated: Mapping[str, InputConfig],
        axes: Axes,
        max_length: int,
        files: UserFiles,
        one_hots: Mapping[str, OneHot],
    ) -> None:
        """`max_length` is as much text as the models say that they read."""
        self.seeds, self.widest_seeds, self.axes = frozen(seeds), frozen(widest(seeds)), axes
        self._numeric: dict[str, NumericLimits] = {}
        self.texts: dict[str, TextLimits] = {}
        self.categories: dict[str, Array] = {}
        """The choices of each column of text that has some."""
        self._projections: dict[str, _Projection] = {}
        self.one_hots = {name: each for name, each in one_hots.items() if name in mutated}
        self._masks = masks_in(seeds, mutated)
        self.columns = {
            name: Column(
                shape=column.shape[1:], dtype=column.dtype, axes=axes.by_column.get(name, ())
            )
            for name, column in self.widest_seeds.items()
        }
        for name, config in mutated.items():
            column = self.widest_seeds[name]
            check_values(name, column, config)
            _check_by_element(name, config, self.columns[name])
            if numeric := column.dtype.kind in NUMERIC_KINDS:
                self._numeric[name] = NumericLimits(name, column, config, name in axes.by_column)
            elif config.choices:
                self.categories[name] = np.array(config.choices, column.dtype)
            else:
                self.texts[name] = TextLimits(column, config, max_length)
            if (project := config.project) is not None:
                function = files.load(project) if isinstance(project, str) else project
                self._projections[name] = _Projection(name, function, seeds)
            self.columns[name] = replace(
                self.columns[name],
                mutated=True,
                range=self._numeric[name].range if numeric else None,
                range_from_seeds=numeric and config.range is None and not config.choices,
                max_change=config.max_change,
                levels=config.levels,
                fixed=config.fixed or (),
                alphabet=config.alphabet,
                max_length=self.texts[name].max_length if name in self.texts else None,
                projected=project is not None,
                choices=config.choices,
                missing=config.missing or False,
                whole=config.whole or False,
            )
        self.mutated = tuple(mutated)
        self.ranges = {name: limits.range for name, limits in self._numeric.items()}

    def seeds_like(self, rows: Arrays, seed_ids: Array) -> Arrays:
        """Return the seeds, cut or repeated to the rows' size. `max_change` counts from these."""
        seeds = take(self.seeds, seed_ids)
        return frozen(fitted_like(seeds, rows)) if self.axes.varying else seeds

    def bounds(self, name: str, rows: Arrays, seed_ids: Array) -> Range:
        ends = self._bounds(name, rows[name], seed_ids)
        return Range(*(np.broadcast_to(end, rows[name].shape) for end in ends))

    def _bounds(self, name: str, values: Array, seed_ids: Array) -> tuple[Array, Array]:
        limits = self._numeric[name]
        seeds = fitted(self.seeds[name][seed_ids], values.shape[1:]) if limits.reads_seeds else None
        return limits.bounds(seed_ids, seeds)

    def enforce(
        self, rows: Arrays, seed_ids: Array, room: Arrays | None = None
    ) -> tuple[Arrays, Array]:
        """Return the rows moved inside the limits, and a mask of those for which that worked.

        Numbers are written in `room`, if it is given, which spares the caller a copy.
        """
        limited, valid = dict(rows), np.ones(len(seed_ids), bool)
        with np.errstate(over="ignore", invalid="ignore"):
            for name, limits in self._numeric.items():
                bounds = self._bounds(name, rows[name], seed_ids)
                if np.isnan(rows[name].min()):
                    valid &= ~limits.has_stray_nan(rows[name], bounds[0])
                limited[name] = limits.enforce(rows[name], bounds, room[name] if room else None)
            for name, one_hot in self.one_hots.items():
                seeds = fitted(self.seeds[name][seed_ids], rows[name].shape[1:])
                limited[name][...] = one_hot.nearest(limited[name], seeds)
            limited |= {name: mask.nearest(limited[name]) for name, mask in self._masks.items()}
            for name, text_limits in self.texts.items():
                limited[name] = text_limits.enforce(rows[name], seed_ids)
            for name, choices in self.categories.items():
                limited[name] = np.where(
                    np.isin(rows[name], choices), rows[name], self.seeds[name][seed_ids]
                )
            for name, project in self._projections.items():
                projected, dtype = project(limited), limited[name].dtype
                limited[name] = projected.astype(dtype)
                if dtype.kind != "f":
                    valid &= flat(limited[name] == projected).all(axis=1)
                if name in self._numeric:
                    bounds = self._bounds(name, limited[name], seed_ids)
                    valid &= self._numeric[name].allows(limited[name], bounds)
                elif name in self.categories:
                    valid &= np.isin(limited[name], self.categories[name])
            for name, text_limits in self.texts.items():
                valid &= text_limits.allows(limited[name], seed_ids)
        return frozen(limited), valid

    def starting_rows(self, count: int, note: Callable[[str], None]) -> Arrays:
        """Return the first `count` seeds as the search starts from them."""
        given = take(self.seeds, slice(count))
        groups = shape_groups(given) or [np.arange(count)]
        parts, masks = zip(*(self.enforce(take(given, ids), ids) for ids in groups), strict=True)
        starting, valid = ungrouped(parts, groups), np.concatenate(masks)[places_before(groups)]
        seeds, rows = widest(given), widest(starting)
        if not valid.all():
            raise ConfigError(
                f"`project` takes seed {valid.argmin()} outside the other limits. "
                "Give seeds that it leaves alone, or widen the limits."
            )
        for name in self.mutated:
            moved = rows[name] != seeds[name]
            if name in self.ranges:
                slack = 1e-6 * (self.ranges[name].high - self.ranges[name].low)
                moved = flat(np.abs(rows[name].astype(float) - seeds[name]) > slack).any(axis=1)
            if moved.any():
                note(f"{moved.sum()} of the seeds for {name!r} were moved to meet its limits.")
        return starting


def _check_by_element(name: str, config: InputConfig, column: Column) -> None:
    for at, axis in enumerate(column.axes, -len(column.axes)):
        if axis and (key := goes_by_position(config, at)):
            raise ConfigError(
                f"inputs.{name}.{key} goes by position along an axis whose size varies."
            )
