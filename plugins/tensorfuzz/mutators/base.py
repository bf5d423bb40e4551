"""What the numeric mutators have in common."""

from collections.abc import Iterable, Mapping

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Column, Context, Plugin, hookimpl


class NumericMutator(Plugin):
    _columns: Mapping[str, Column] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._columns = context.columns

    @hookimpl
    def targets(self, context: Context) -> list[str]:
        return [name for name, column in context.columns.items() if column.range is not None]

    def _unit(self, name: str) -> float | Array:
        """Return the gap between a column's allowed values, or 0 if it is continuous."""
        column = self._columns[name]
        whole = 0.0 if column.dtype.kind == "f" else 1.0
        if column.levels and column.range:
            spacing = (column.range.high - column.range.low) / (column.levels - 1)
            return np.maximum(spacing, whole)
        return whole

    def _dithered(self, name: str, values: Array, rng: np.random.Generator) -> Array:
        """Make the engine's rounding random, so that a step under one unit is not always lost."""
        unit = self._unit(name)
        return values + unit * (rng.random(values.shape) - 0.5) if np.any(unit) else values


def working_copy(column: Array) -> Array:
    """Return a column in a float type that has room for arithmetic. It may still be read-only."""
    return column if column.dtype == np.float32 else column.astype(np.float64, copy=False)


def some_of(names: Iterable[str], rng: np.random.Generator) -> list[str]:
    """Pick one column or, a third of the time, all: some faults need several to change at once."""
    names = list(names)
    return names if len(names) == 1 or rng.random() < 1 / 3 else [names[rng.integers(len(names))]]
