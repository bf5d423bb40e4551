"""Mutators that jump to particular values: choices, missing ones, and a model's own thresholds."""

import numpy as np
from numpy.random import Generator
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Column, Context, Plugin, hookimpl
from tensorfuzz._outputs import flat

_FLOAT32_STEP = 2.0**-24
_NEARBY = 3


def _some(shape: tuple[int, ...], rng: Generator) -> Array:
    """Return a mask for each row: of one element, a few, most or all."""
    count, size = shape[0], int(np.prod(shape[1:]))
    mask = rng.random((count, size)) < rng.choice([0, 0, 0.2, 0.8, 1], (count, 1))
    mask[np.arange(count), rng.integers(size, size=count)] = True
    return mask.reshape(shape)


class ValueMutator(Plugin):
    _columns: dict[str, Column] = PrivateAttr()
    _context: Context = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._context = context
        self._columns = {
            n: c for n, c in context.columns.items() if c.mutated and self._suits(n, c)
        }

    @hookimpl
    def targets(self) -> list[str]:
        return list(self._columns)

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        """A table's columns are chosen row by row, as a vector's elements are."""
        count = len(next(iter(inputs.values())))
        chosen, children = _some((count, len(self._columns)), rng), {}
        for rows, name in zip(chosen.T, self._columns, strict=True):
            parent = inputs[name]
            mask = (_some(parent.shape, rng).T & rows).T
            children[name] = np.where(mask, self._values(name, parent, rng), parent)
        return children

    def _suits(self, name: str, column: Column) -> bool:
        raise NotImplementedError

    def _values(self, name: str, parent: Array, rng: Generator) -> Array:
        raise NotImplementedError


class Choose(ValueMutator):
    """Gives some elements another of their `choices`: one for all, or each its own."""

    def _suits(self, name: str, column: Column) -> bool:
        return column.choices is not None

    def _values(self, name: str, parent: Array, rng: Generator) -> Array:
        choices = np.array(self._columns[name].choices).astype(parent.dtype)
        picks = rng.integers(len(choices), size=flat(parent).shape)
        alike = rng.random(len(parent)) < 0.5
        picks[alike] = picks[alike, :1]
        return choices[picks].reshape(parent.shape)


class Missing(ValueMutator):
    """Makes values go missing where that is allowed, and brings missing ones back."""

    def _suits(self, name: str, column: Column) -> bool:
        return bool(column.missing)

    def _values(self, name: str, parent: Array, rng: Generator) -> Array:
        column = self._columns[name]
        assert column.range is not None
        allowed = column.missing is True or np.isin(np.arange(parent.shape[-1]), column.missing)
        anywhere = rng.uniform(*column.range, parent.shape)
        return np.where(np.isnan(parent), anywhere, np.where(allowed, np.nan, parent))


class Threshold(ValueMutator):
    """Puts values on or just beside the model's own thresholds, such as a tree's."""

    def _suits(self, name: str, column: Column) -> bool:
        return bool(
            column.range and not column.axes and len(self._context.thresholds.get(name, ()))
        )

    def _values(self, name: str, parent: Array, rng: Generator) -> Array:
        rows, children = flat(parent).astype(float), []
        for own, known in zip(rows.T, flat(self._context.thresholds[name]).T, strict=True):
            if not len(known := np.sort(known[~np.isnan(known)])):
                children.append(own)
                continue
            near = np.searchsorted(known, own) + rng.integers(-_NEARBY, _NEARBY, len(own))
            at = np.where(rng.random(len(own)) < 0.7, near, rng.integers(len(known), size=len(own)))
            # Two runtimes part where one rounds a value to the other side.
            beside = 1 + _FLOAT32_STEP * rng.normal(size=len(own))
            children.append(known[at.clip(0, len(known) - 1)] * beside)
        return np.column_stack(children).reshape(parent.shape)
