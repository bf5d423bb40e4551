"""What the numeric mutators have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Column, Context, Plugin, Range, hookimpl
from tensorfuzz.mutators.draws import Draws, Pool

# With its usual buffer, NumPy copies out a value for each row in order to join rows up.
_BUFFER_SIZE = 512
_ROOMY_IN_FLOAT32 = 1e15  # Even the square of a value fits.


def blend(mask: Array, chosen: Array, others: Array) -> Array:
    """`np.where` for floats, by their bits: it is ten times as fast on a scattered mask."""
    bits = np.dtype(f"i{others.itemsize}")
    ours, theirs = chosen.astype(others.dtype, copy=False).view(bits), others.view(bits)
    mixed = ours ^ theirs
    mixed = np.multiply(mixed, mask, out=mixed if mixed.shape == mask.shape else None)
    mixed ^= theirs
    return np.asarray(mixed.view(others.dtype))


def for_rows(ends: Array, rows: Array) -> Array:
    """Select from what has either one row for all or one for each."""
    return ends if len(ends) == 1 else ends[rows]


class Layout:
    """One column's facts, for rows that are flattened and in a float type fit for arithmetic."""

    def __init__(self, column: Column, pool: Pool) -> None:
        assert column.range is not None
        self.column, self.shape, self.pool = column, column.shape, pool
        narrow = np.can_cast(column.dtype, np.float32)
        roomy = np.abs(np.array(column.range)).max() < _ROOMY_IN_FLOAT32
        self.dtype: Any = np.float32 if narrow and roomy else np.float64
        self.low, self.high = (self._per_element(end) for end in column.range)
        self.width = self.high - self.low
        self.reach = np.minimum(self.width, 2 * (column.max_change or np.inf))
        """The width of the values that an element can take from one seed."""
        spacing = self.width / (column.levels - 1) if column.levels else 0 * self.width
        self.unit = np.maximum(
            spacing, 0 if column.dtype.kind == "f" and column.whole is not True else 1
        )
        """The gap between allowed values."""
        self.is_discrete = bool(self.unit.any())

    def flatten(self, column: Array) -> Array:
        """A missing value stands at the middle of its range, or it would spread."""
        rows = column.reshape(len(column), -1).astype(self.dtype, copy=False)
        return (
            np.where(np.isnan(rows), self.low + self.width / 2, rows)
            if self.column.missing
            else rows
        )

    def resized(self, shape: tuple[int, ...]) -> "Layout":
        if shape == self.shape:
            return self
        return Layout(replace(self.column, shape=shape), self.pool.resized(shape))

    def _per_element(self, end: float | Array) -> Array:
        values = np.broadcast_to(end, self.shape) if np.ndim(end) else np.asarray(end)
        return values.reshape(1, -1).astype(self.dtype)


@dataclass
class Work:
    """One column of one call."""

    name: str
    layout: Layout
    parent: Array
    """`(n, d)`, and perhaps read-only."""
    rng: np.random.Generator

    @cached_property
    def draw(self) -> Draws:
        layout = self.layout
        return Draws((len(self.parent), *layout.shape), layout.dtype, layout.pool, self.rng)

    def of(self, columns: Arrays) -> Array:
        return self.layout.flatten(columns[self.name])

    def bounds(self, bounds: Mapping[str, Range]) -> tuple[Array, Array]:
        """Return the ends, with one row or one element where all are the same."""
        ends = (np.asarray(end) for end in bounds[self.name])
        low, high = (self.layout.flatten(_unbroadcast(end)) for end in ends)
        return low, high

    def dithered(self, values: Array) -> Array:
        """Make the engine's rounding random, so that a step under one unit is not always lost."""
        if self.layout.is_discrete:
            values += self.layout.unit * (self.draw.uniform() - 0.5)
        return values


def _unbroadcast(array: Array) -> Array:
    if not any(array.strides):
        return array.flat[:1]
    return array if array.strides[0] else array[:1]


class NumericMutator(Plugin):
    _layouts: dict[str, Layout] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        columns = context.columns.items()
        self._layouts = {
            n: Layout(c, Pool(c.shape, context.rng))
            for n, c in columns
            if c.range and self._suits(c)
        }

    @hookimpl
    def targets(self) -> list[str]:
        return list(self._layouts)

    @hookimpl
    def is_thread_safe(self) -> bool:
        return True

    def _suits(self, column: Column) -> bool:
        return True

    def _apply(
        self,
        change: Callable[[Work], Array],
        inputs: Arrays,
        rng: np.random.Generator,
        together: float = 1 / 3,
    ) -> Arrays:
        """Change one column or, with the chance `together`, all: some faults need several."""
        names = list(self._layouts)
        if len(names) > 1 and rng.random() >= together:
            names = [names[rng.integers(len(names))]]
        with np.errstate():  # It puts the buffer size back.
            np.setbufsize(_BUFFER_SIZE)
            made = {n: change(self._work(n, inputs, rng)).reshape(inputs[n].shape) for n in names}
        for name in (each for each in names if self._layouts[each].column.missing):
            made[name] = np.where(np.isnan(inputs[name]), np.nan, made[name])
        return made

    def _work(self, name: str, inputs: Arrays, rng: np.random.Generator) -> Work:
        layout = self._layouts[name].resized(inputs[name].shape[1:])
        return Work(name, layout, layout.flatten(inputs[name]), rng)
