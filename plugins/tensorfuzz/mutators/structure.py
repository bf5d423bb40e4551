"""Mutators that make what noise never does: exact zeros, ties, corners and extreme sizes."""

from collections.abc import Mapping

import numpy as np
from numpy.random import Generator
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, Corpus, Range, hookimpl
from tensorfuzz.mutators.base import NumericMutator, Work
from tensorfuzz.mutators.text import splice_text


def _sometimes_roughened(values: Array, work: Work, probability: float) -> Array:
    """Nearly equal is where cancellation bites, and nearly 0 is where squares underflow."""
    draw = work.draw
    noise = draw.normal()
    noise *= draw.chance(probability) * draw.log_between(1e-9, 1e-2) * work.layout.width
    noise += values
    return noise


class Fill(NumericMutator):
    """Fills a slice, or the whole input, with 0, a bound or a constant."""

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        return self._apply(self._change, inputs, rng)

    def _change(self, work: Work) -> Array:
        draw, layout, parent = work.draw, work.layout, work.parent
        place = work.rng.integers(parent.shape[1], size=(len(parent), 1))
        own = np.take_along_axis(parent, place, axis=1)
        anywhere = layout.low + layout.width * draw.between(0, 1)
        value = draw.one_of([0, 0, layout.low, layout.high, anywhere, anywhere, own, draw.signs()])
        return np.where(draw.region(whole=0.2), _sometimes_roughened(value, work, 0.15), parent)


class Copy(NumericMutator):
    """Copies one slice onto others, or one column onto another: exactly, nearly or scaled."""

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        def change(work: Work) -> Array:
            draw, shape = work.draw, inputs[work.name].shape
            twins = [
                column
                for name, column in inputs.items()
                if name != work.name and column.shape == shape and column.dtype.kind in "biuf"
            ]
            if twins and rng.random() < 0.5:
                copied = work.layout.flatten(twins[rng.integers(len(twins))])
                mask = draw.region(whole=0.6)
            else:
                copied = _copy_within(work.parent.reshape(shape), rng).reshape(work.parent.shape)
                mask = (copied != work.parent) & draw.region(whole=0.8)
            factor = draw.one_of([1, 1, 1, 1, 1, 1, -1, draw.log_between(0.25, 4)])
            return np.where(mask, _sometimes_roughened(factor * copied, work, 0.4), work.parent)

        return self._apply(change, inputs, rng)


def _copy_within(parent: Array, rng: Generator) -> Array:
    """Return each row with one piece, along one of its axes, copied onto another or onto all."""
    copied = parent.copy()
    axes = [axis for axis in range(1, parent.ndim) if parent.shape[axis] > 1]
    choice = rng.integers(len(axes) or 1, size=len(parent))
    for number, axis in enumerate(axes):
        rows, size = np.flatnonzero(choice == number)[:, None], parent.shape[axis]
        index = np.arange(size)
        # A flat vector often holds several things of one length, such as two boxes.
        lengths = index[1:][size % index[1:] == 0]
        length = np.where(rng.random(rows.shape) < 0.6, 1, rng.choice(lengths, rows.shape))
        pieces = size // length
        source = rng.integers(pieces)
        target = (source + rng.integers(1, pieces)) % pieces
        covered = (index // length == target) | (rng.random(rows.shape) < 0.2)
        origin = np.where(covered, source * length + index % length, index)
        copied.swapaxes(1, axis)[rows[:, 0]] = parent.swapaxes(1, axis)[rows, origin]
    return copied


class Push(NumericMutator):
    """Pushes some elements, or all of them, to their bounds."""

    @hookimpl
    def mutate(self, inputs: Arrays, bounds: Mapping[str, Range], rng: Generator) -> Arrays:
        def change(work: Work) -> Array:
            draw, (low, high) = work.draw, work.bounds(bounds)
            # To the nearer bound or the further one; or at random, all one way or each its own.
            by_position = (work.parent - low > high - work.parent) ^ draw.chance(0.5)
            by_chance = draw.uniform() < draw.one_of([0, 0.5, 0.5, 1])
            upwards = np.where(draw.chance(0.5), by_position, by_chance)
            mask = draw.region(loose=0.75, whole=0.3)
            return np.where(mask, np.where(upwards, high, low), work.parent)

        return self._apply(change, inputs, rng)


class Rescale(NumericMutator):
    """Scales a slice or the whole input, about 0 or its mean, by up to many orders of magnitude."""

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        return self._apply(self._change, inputs, rng)

    def _change(self, work: Work) -> Array:
        draw, parent = work.draw, work.parent
        mask = draw.region(whole=0.5)
        mean = (parent * mask).sum(axis=1, keepdims=True) / mask.sum(axis=1, keepdims=True)
        centre = mean.astype(parent.dtype) * draw.chance(0.3)
        factor = 10 ** (draw.signs() * draw.log_between(0.03, 30))
        return np.where(mask, centre + factor * (parent - centre), parent)


class Splice(NumericMutator):
    """Mixes in another row of the corpus: a part of it, or a point on the line through both."""

    _texts: list[str] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        self._texts = [name for name, column in context.columns.items() if column.max_length]

    @hookimpl
    def targets(self) -> list[str]:
        return [*self._layouts, *self._texts]

    @hookimpl
    def mutate(self, inputs: Arrays, corpus: Corpus, seed_ids: Array, rng: Generator) -> Arrays:
        # Half take a recent relative, which unlike a stranger lies within max_change.
        by_seed = np.argsort(corpus.seed_ids, kind="stable")
        first, end = np.searchsorted(corpus.seed_ids[by_seed], [seed_ids, seed_ids + 1])
        relatives = by_seed[rng.integers(np.maximum(first, end - 32), end)]
        strangers = rng.integers(len(corpus), size=len(seed_ids))
        partners = np.where(rng.random(len(seed_ids)) < 0.5, relatives, strangers)

        def change(work: Work) -> Array:
            draw, parent = work.draw, work.parent
            partner = work.layout.flatten(corpus.inputs[work.name][partners])
            on_line = parent + draw.between(-1, 1) * (partner - parent)
            spliced = np.where(draw.region(loose=0.5), partner, parent)
            return np.where(draw.chance(0.5), on_line, spliced)

        texts = {n: splice_text(inputs[n], corpus.inputs[n][partners], rng) for n in self._texts}
        return {**self._apply(change, inputs, rng), **texts}
