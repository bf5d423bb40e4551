"""Mutators that take a step from the parent, at every scale that could matter."""

from collections.abc import Mapping

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, Range, hookimpl
from tensorfuzz.mutators.base import NumericMutator, some_of, working_copy
from tensorfuzz.mutators.draws import (
    NoisePool,
    blocks,
    chance,
    log_uniform,
    one_of,
    per_row,
    scattered,
    signs,
)

_FINEST = 1e-7  # About the precision of float32.


def root_mean_square(column: Array) -> Array:
    rows = column.reshape(len(column), -1)
    return per_row(np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=float) / rows.shape[1]), column)


def step_sizes(parent: Array, previous: Array, bounds: Range, rng: np.random.Generator) -> Array:
    """Return a size for each row's step, as a share of the width of its bounds.

    Half stay near the step that made the parent, so the scale tunes itself along a lineage.
    The rest try any scale, measured by the bounds or, as those may be vast, by the values.
    """
    width = np.maximum(root_mean_square(bounds.high.astype(float) - bounds.low), 1e-300)
    last = root_mean_square(parent - previous) / width
    own_size = np.minimum(root_mean_square(parent) / width, 1)
    coarse = log_uniform(1e-2, 1, parent, rng)
    anew = one_of([coarse, log_uniform(_FINEST, 1, parent, rng), coarse * own_size], parent, rng)
    size = np.where(chance(0.5, parent, rng), last * log_uniform(0.1, 3, parent, rng), anew)
    return np.where(size > 0, size, coarse)


class Jitter(NumericMutator):
    """Adds noise to every element, at a scale that follows what has worked."""

    _pool: NoisePool = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        self._pool = NoisePool(context)

    @hookimpl
    def mutate(
        self,
        inputs: Arrays,
        previous: Arrays,
        bounds: Mapping[str, Range],
        rng: np.random.Generator,
    ) -> Arrays:
        children = {}
        for name in some_of(bounds, rng):
            parent, (low, high) = working_copy(inputs[name]), bounds[name]
            size = step_sizes(parent, previous[name], bounds[name], rng)
            step = self._pool.draw(parent.shape, rng) * size * (high.astype(float) - low)
            children[name] = self._dithered(name, parent + step, rng)
        return children


class Sparse(NumericMutator):
    """Adds noise to a few elements or to one slice, at any scale."""

    @hookimpl
    def mutate(
        self, inputs: Arrays, bounds: Mapping[str, Range], rng: np.random.Generator
    ) -> Arrays:
        children = {}
        for name in some_of(bounds, rng):
            parent, (low, high) = working_copy(inputs[name]), bounds[name]
            mask = np.where(
                chance(0.7, parent, rng), scattered(parent, rng, 0.2), blocks(parent, rng)
            )
            coarse, fine = log_uniform(0.03, 1, parent, rng), log_uniform(1e-6, 0.1, parent, rng)
            size = np.where(chance(0.6, parent, rng), coarse, fine) * (high.astype(float) - low)
            noise = rng.standard_normal(parent.shape, np.float32)
            noise = np.where(chance(0.2, parent, rng), signs(parent, rng), noise)
            children[name] = parent + mask * noise * np.maximum(size, self._unit(name))
        return children


class Momentum(NumericMutator):
    """Carries on the way that the parent has come: from its own parent, or from its seed."""

    @hookimpl
    def mutate(
        self,
        inputs: Arrays,
        previous: Arrays,
        seeds: Arrays,
        bounds: Mapping[str, Range],
        rng: np.random.Generator,
    ) -> Arrays:
        children = {}
        for name, (low, high) in bounds.items():
            parent = working_copy(inputs[name])
            again = (parent - previous[name]) * log_uniform(0.2, 10, parent, rng)
            onward = (parent - seeds[name]) * log_uniform(0.02, 4, parent, rng)
            step = np.where(chance(0.6, parent, rng), again, onward)
            # A seed has come no way yet.
            nudge = 0.1 * (high.astype(float) - low) * signs(parent, rng) * blocks(parent, rng)
            children[name] = parent + np.where(root_mean_square(step) > 0, step, nudge)
        return children


class Integer(NumericMutator):
    """Steps integers and levels by whole units, and rounds floats to round numbers."""

    @hookimpl
    def mutate(
        self, inputs: Arrays, ranges: Mapping[str, Range], rng: np.random.Generator
    ) -> Arrays:
        children = {}
        for name in some_of(ranges, rng):
            parent, (low, high), unit = working_copy(inputs[name]), ranges[name], self._unit(name)
            if np.any(unit):
                most = max(np.max((high - low) / unit), 2)
                far = 2 ** np.floor(np.log2(log_uniform(1, most, parent, rng)))
                direction = rng.choice([-1, 1], parent.shape)
                stepped = parent + direction * unit * np.where(chance(0.5, parent, rng), 1, far)
                children[name] = np.where(scattered(parent, rng, 0.3), stepped, parent)
            else:
                coarseness = np.max(high - low) * log_uniform(1e-3, 0.5, parent, rng)
                grid = 2 ** np.floor(np.log2(coarseness))
                grid = np.where(chance(0.25, parent, rng), 1.0, grid)
                rounded = np.rint(parent / grid) * grid
                children[name] = np.where(blocks(parent, rng, whole=0.3), rounded, parent)
        return children
