"""Mutators that make what noise never does: exact zeros, ties, corners and extreme sizes."""

from collections.abc import Mapping

import numpy as np

from tensorfuzz import Array, Arrays, Corpus, Range, hookimpl
from tensorfuzz.mutators.base import NumericMutator, some_of, working_copy
from tensorfuzz.mutators.draws import (
    blocks,
    chance,
    log_uniform,
    one_of,
    per_row,
    scattered,
    signs,
)


class Fill(NumericMutator):
    """Fills a slice, or the whole input, with 0, a bound or a constant."""

    @hookimpl
    def mutate(
        self, inputs: Arrays, ranges: Mapping[str, Range], rng: np.random.Generator
    ) -> Arrays:
        children = {}
        for name in some_of(ranges, rng):
            parent, (low, high) = working_copy(inputs[name]), ranges[name]
            count, rows = len(parent), parent.reshape(len(parent), -1)
            own = per_row(rows[np.arange(count), rng.integers(rows.shape[1], size=count)], parent)
            anywhere = low + (high - low) * per_row(rng.random(count), parent)
            one = signs(parent, rng)
            value = one_of([0.0, 0.0, low, high, anywhere, anywhere, own, one], parent, rng)
            # Nearly flat is where cancellation bites, and nearly 0 is where squares underflow.
            size = chance(0.15, parent, rng) * log_uniform(1e-9, 1e-2, parent, rng) * (high - low)
            value = value + size * rng.standard_normal(parent.shape, np.float32)
            children[name] = np.where(blocks(parent, rng, whole=0.2), value, parent)
        return children


class Copy(NumericMutator):
    """Copies one slice onto others, or one column onto another: exactly, nearly or scaled."""

    @hookimpl
    def mutate(
        self, inputs: Arrays, ranges: Mapping[str, Range], rng: np.random.Generator
    ) -> Arrays:
        children = {}
        for name in some_of(ranges, rng):
            parent, (low, high) = working_copy(inputs[name]), ranges[name]
            copied, mask = _copy_within(parent, rng)
            twins = [
                column
                for other, column in inputs.items()
                if other != name and column.shape == parent.shape and column.dtype.kind != "T"
            ]
            if twins:
                across, twin = chance(0.5, parent, rng), twins[rng.integers(len(twins))]
                copied = np.where(across, twin, copied)
                mask = np.where(across, blocks(parent, rng, whole=0.6), mask)
            factor = one_of([1.0] * 6 + [-1.0, log_uniform(0.25, 4, parent, rng)], parent, rng)
            size = chance(0.4, parent, rng) * log_uniform(1e-8, 1e-2, parent, rng) * (high - low)
            copied = factor * copied + size * rng.standard_normal(parent.shape, np.float32)
            children[name] = np.where(mask, copied, parent)
        return children


def _copy_within(parent: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return each row with a piece copied along one of its axes, and a mask of where it went."""
    copied, mask = parent.copy(), np.zeros(parent.shape, bool)
    axes = [axis for axis in range(1, parent.ndim) if parent.shape[axis] > 1]
    if not axes:
        return copied, ~mask
    chosen = rng.choice(axes, len(parent))
    for axis in np.unique(chosen):
        rows, size = chosen == axis, parent.shape[axis]
        count, index = int(rows.sum()), np.arange(size)
        # A flat vector often holds several things of one length, such as two boxes.
        lengths = [n for n in range(1, size // 2 + 1) if size % n == 0]
        length = np.where(rng.random((count, 1)) < 0.6, 1, rng.choice(lengths, (count, 1)))
        pieces = size // length
        source = rng.integers(pieces)
        target = (source + rng.integers(1, pieces)) % pieces
        covered = (index // length == target) | (rng.random((count, 1)) < 0.2)
        origin = np.where(covered, source * length + index % length, index)
        shape = [count, *(size if a == axis else 1 for a in range(1, parent.ndim))]
        copied[rows] = np.take_along_axis(parent[rows], origin.reshape(shape), axis)
        mask[rows] = (origin != index).reshape(shape)
    return copied, mask & blocks(parent, rng, whole=0.8)


class Push(NumericMutator):
    """Pushes some elements, or all of them, to their bounds."""

    @hookimpl
    def mutate(
        self, inputs: Arrays, bounds: Mapping[str, Range], rng: np.random.Generator
    ) -> Arrays:
        children = {}
        for name in some_of(bounds, rng):
            parent, (low, high) = working_copy(inputs[name]), bounds[name]
            nearer = parent > low / 2 + high / 2
            random = rng.random(parent.shape, np.float32) < 0.5
            upwards = one_of([nearer, ~nearer, random, chance(0.5, parent, rng)], parent, rng)
            loose = chance(0.75, parent, rng)
            mask = np.where(loose, scattered(parent, rng), blocks(parent, rng, whole=0.3))
            children[name] = np.where(mask, np.where(upwards, high, low), parent)
        return children


class Rescale(NumericMutator):
    """Scales a slice or the whole input, about 0 or its mean, by up to many orders of magnitude."""

    @hookimpl
    def mutate(
        self, inputs: Arrays, ranges: Mapping[str, Range], rng: np.random.Generator
    ) -> Arrays:
        children = {}
        for name in some_of(ranges, rng):
            parent = inputs[name].astype(np.float64)
            mask = np.broadcast_to(blocks(parent, rng, whole=0.5), parent.shape)
            axes = tuple(range(1, parent.ndim))
            mean = parent.mean(axis=axes, where=mask, keepdims=True)
            centre = np.where(chance(0.3, parent, rng), mean, 0)
            factor = 10 ** (signs(parent, rng) * log_uniform(0.03, 30, parent, rng))
            children[name] = np.where(mask, centre + factor * (parent - centre), parent)
        return children


class Splice(NumericMutator):
    """Mixes in another row of the corpus: a slice of it, or a point on the line through both."""

    @hookimpl
    def mutate(
        self,
        inputs: Arrays,
        ranges: Mapping[str, Range],
        corpus: Corpus,
        seed_ids: Array,
        rng: np.random.Generator,
    ) -> Arrays:
        partners = rng.integers(len(corpus), size=len(seed_ids))
        for seed in np.unique(seed_ids):  # Half take a recent relative, which is within reach.
            rows = np.flatnonzero((seed_ids == seed) & (rng.random(len(seed_ids)) < 0.5))
            partners[rows] = rng.choice(np.flatnonzero(corpus.seed_ids == seed)[-32:], len(rows))
        children = {}
        for name in some_of(ranges, rng):
            parent, partner = working_copy(inputs[name]), corpus.inputs[name][partners]
            line = per_row(rng.uniform(-1, 1, len(parent)), parent)
            share = one_of([line, line, blocks(parent, rng), scattered(parent, rng)], parent, rng)
            children[name] = (1 - share) * parent + share * partner
        return children
