"""Mutators that take a step from the parent, at every scale that could matter."""

import numpy as np
from numpy.random import Generator

from tensorfuzz import Array, Arrays, hookimpl
from tensorfuzz.mutators.base import NumericMutator, Work, blend

_FINEST = 1e-7  # About the precision of float32.


def root_mean_square(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1])[:, None])


def step_sizes(work: Work, previous: Array) -> Array:
    """Return the size of each row's step, to multiply a direction whose elements are about 1.

    Half stay near the step that made the parent, so the scale tunes itself along a lineage.
    The rest try any scale, measured by the limits or, as those may be vast, by the values.
    """
    draw, reach = work.draw, work.layout.reach
    typical = root_mean_square(reach)
    last = root_mean_square(work.parent - previous) / typical
    own_size = np.minimum(root_mean_square(work.parent) / typical, 1)
    coarse = draw.log_between(1e-2, 1)
    anew = draw.one_of([coarse, draw.log_between(_FINEST, 1), coarse * own_size])
    share = np.where(draw.chance(0.5), last * draw.log_between(0.4, 6), anew)
    return np.asarray(np.where(share > 0, share, coarse) * reach)


def jittered(work: Work, previous: Arrays) -> Array:
    child = work.draw.normal()
    child *= step_sizes(work, work.of(previous))
    child += work.parent
    return work.dithered(child)


class Jitter(NumericMutator):
    """Adds noise to every element, at a scale that follows what has worked."""

    @hookimpl
    def mutate(self, inputs: Arrays, previous: Arrays, rng: Generator) -> Arrays:
        return self._apply(lambda work: jittered(work, previous), inputs, rng)


class Sparse(NumericMutator):
    """Adds noise to a few elements or to one slice, at any scale."""

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        return self._apply(self._change, inputs, rng)

    def _change(self, work: Work) -> Array:
        draw, layout = work.draw, work.layout
        coarse, fine = draw.log_between(0.03, 1), draw.log_between(1e-6, 0.1)
        child, together = draw.normal(), draw.chance(0.2)[:, 0]
        child[together] = child[together, :1]
        child *= np.maximum(np.where(draw.chance(0.6), coarse, fine) * layout.reach, layout.unit)
        child *= draw.region(loose=0.7, most=0.2)
        child += work.parent
        return child


class Momentum(NumericMutator):
    """Carries on the way that the parent has come: from its own parent, or from its seed."""

    @hookimpl
    def mutate(self, inputs: Arrays, previous: Arrays, seeds: Arrays, rng: Generator) -> Arrays:
        def change(work: Work) -> Array:
            draw = work.draw
            again = draw.chance(0.6)
            step, afar = work.parent - work.of(previous), np.flatnonzero(~again)
            step[afar] = work.parent[afar] - work.of(seeds)[afar]
            step *= np.where(again, draw.log_between(0.2, 10), draw.log_between(0.02, 4))
            still = np.flatnonzero(~(step != 0).any(axis=1))  # A seed has come no way yet.
            step[still] = draw.normal(len(still)) * (0.1 * work.layout.reach)
            step += work.parent
            return np.asarray(step)

        return self._apply(change, inputs, rng, together=1)


class Integer(NumericMutator):
    """Steps integers and levels by whole units, and rounds floats to round numbers."""

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        return self._apply(self._change, inputs, rng)

    def _change(self, work: Work) -> Array:
        draw, layout, parent = work.draw, work.layout, work.parent
        if layout.is_discrete:
            most = max(float(np.max(layout.reach / np.maximum(layout.unit, 1e-30))), 2)
            units = np.where(draw.chance(0.5), 1, _power_of_two_below(draw.log_between(1, most)))
            step = np.copysign(units * layout.unit, draw.normal())
            return np.asarray(parent + step * draw.region(loose=1, most=0.3))
        grid = _power_of_two_below(layout.width.max() * draw.log_between(1e-3, 0.5))
        grid = np.where(draw.chance(0.25), 1, grid)
        return blend(draw.region(whole=0.3), np.rint(parent / grid) * grid, parent)


def _power_of_two_below(values: Array) -> Array:
    return np.asarray(2 ** np.floor(np.log2(values)))
