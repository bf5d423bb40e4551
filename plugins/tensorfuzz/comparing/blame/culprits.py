"""Narrows a guilty stretch of the twin down to the nodes to name."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from tensorfuzz import Array, Arrays, Step, Weight
from tensorfuzz.comparing.blame.alignment import OUTPUTS, Alignment
from tensorfuzz.comparing.blame.steps import names_of, with_operation
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.twin.intervention import Intervention, putting
from tensorfuzz.comparing.twin.matching import TensorMatcher
from tensorfuzz.comparing.twin.source import source_weights
from tensorfuzz.comparing.twin.weights import spacing_of
from tensorfuzz.metrics import thresholds
from tensorfuzz.models.numerics.operations import Role

_NUMBERS = re.compile(r"(?<![:\d])_?\d+")  # But not those of source lines.


class Culprit(NamedTuple):
    steps: list[Step]
    """In the model's order."""
    remark: str = ""
    """What an experiment has shown to be wrong with it."""
    is_everything: bool = False
    """It is the whole model, so the experiments showed nothing."""

    @property
    def names(self) -> tuple[str, ...]:
        """Nothing, if the error was only narrowed down to a long stretch."""
        if self.is_everything:
            return ()
        if len({step.node for step in self.steps}) <= thresholds.MOST_NAMED:
            return tuple(dict.fromkeys(name for step in self.steps for name in names_of(step)))
        paths = [f"{step.layer}." if step.layer else step.node for step in self.steps]
        shared = paths[0][: Prefix.similarity(min(paths), max(paths))]
        layer = re.sub(r"[./]?[^./]*$", "", shared)
        return (layer,) if layer and len(self.steps) <= thresholds.MOST_IN_A_LAYER else ()

    @property
    def signature(self) -> frozenset[str]:
        """What it has in common with the same place in another block."""
        return frozenset(
            f"{step.operation} {_NUMBERS.sub('', ' '.join(names_of(step)))}" for step in self.steps
        )


class CulpritFinder:
    def __init__(self, comparison: Comparison, alignment: Alignment) -> None:
        self._bench, self._alignment = comparison.bench, alignment
        self._walk, self._walker = alignment.walk, alignment.walker

    def by_rule(self, end: str) -> Culprit:
        """Leave out the steps that changed no value."""
        walk, stretch = self._walk, self._alignment.stretch(end)
        if end in walk.targets and end not in walk.partners:
            return Culprit([walk.steps[end]], "The source has no such step.")
        computing = [name for name in walk.steps if not walk.role(name).keeps_values]
        names = [name for name in stretch if name in computing and name not in walk.copies]
        nodes = {walk.steps[name].node for name in names}
        is_everything = len(nodes) > 2 and set(computing) <= set(stretch)
        return Culprit([walk.steps[name] for name in names or stretch], "", is_everything)

    def by_experiment(self, end: str) -> Culprit:
        culprit = self.by_rule(end)
        if culprit.remark:
            return culprit
        suspects = (
            (step, name, option)
            for step in culprit.steps
            for name in step.reads
            if name not in self._walk.steps and name in self._stored
            for option in self._other_weights(name)
        )
        for step, name, option in islice(suspects, thresholds.MOST_SUSPECTS):
            if self._cures(end, weights={name: option}):
                return Culprit([step], self._wrong_weight(name, option))
        for name, theirs in islice(self._left_out(end), thresholds.MOST_OPTIONS):
            value = self._walker.source.values[theirs.name].reshape(self._walk.targets[name].shape)
            if self._cures(end, targets={name: value}):
                lack = f"The source has {with_operation(theirs)} before it, and the model does not."
                return Culprit(culprit.steps[:1], lack)
        return culprit._replace(steps=self._without_bookkeeping(culprit.steps))

    def _cures(
        self, end: str, weights: Arrays | None = None, targets: Arrays | None = None
    ) -> bool:
        walk, twin = self._walk, self._walker.twin
        record = Intervention(patch=putting({**walk.targets, **(targets or {})}), keeps_values=True)
        try:
            outputs = twin.walk(
                self._walker.row, record, {**twin.weights.values, **(weights or {})}
            )
        except Exception:  # A wrong guess may not fit the next operation.
            return False
        return self._alignment.is_cured(replace(walk, values=record.values, outputs=outputs), end)

    def _other_weights(self, name: str) -> Iterator[Array]:
        """Yield the source's weights that one of the model's may have been meant to be."""
        own, matcher = self._weight(name), self._source
        near = matcher.nearest(own, thresholds.MOST_NAMED) if own.size > 1 else []
        if equal := self._equal_weight(name):  # It may still be turned the wrong way.
            near = [each for each in matcher.layouts(own.shape) if each.name == equal]
        options = (each.of(matcher.tensors, own.shape).astype(np.float32) for each in near)
        yield from (each for each in options if not np.array_equal(each, own))

    def _wrong_weight(self, name: str, right: Array) -> str:
        if self._equal_weight(name):
            return f"Its weight {name} has the source's values, with its axes in another order."
        stored = self._stored[name]
        wrong = int(np.sum(np.abs(stored.values - right) > spacing_of(stored)))
        return f"In its weight {name}, {wrong:,} of {right.size:,} values are not the source's."

    def _left_out(self, end: str) -> Iterator[tuple[str, Step]]:
        """Yield what a stretch reads, each with a step that only the source applies to it."""
        walk, source = self._walk, self._walker.source
        read = {name for each in self._alignment.stretch(end) for name in walk.earlier(each)}
        for name in (each for each in walk.partners if each in read and end != OUTPUTS):
            partners = {each.name for each in walk.partners[name]}
            for step in source.steps.values():
                is_next = step.name not in walk.taken and not partners.isdisjoint(step.reads)
                if is_next and np.size(source.values.get(step.name, ())) == walk.targets[name].size:
                    yield name, step

    def _without_bookkeeping(self, steps: list[Step]) -> list[Step]:
        """A converter may write one product as several nodes: to scale it and to add its bias."""
        walk = self._walk

        def is_bookkeeping(step: Step) -> bool:
            role, given = walk.role(step.name), [*map(walk.role, walk.earlier(step.name))]
            if weights := [name for name in step.reads if name in self._stored]:
                return role is Role.ADDITION and all(map(self._equal_weight, weights))
            return role is Role.ARITHMETIC and given in ([Role.CAST], [Role.COPY])

        has_product = any(walk.role(step.name) is Role.PRODUCT for step in steps)
        return [step for step in steps if not (has_product and is_bookkeeping(step))]

    def _equal_weight(self, name: str) -> str | None:
        """Return the name of the source's weight that has just these values."""
        own, matcher = self._weight(name), self._source
        near = matcher.nearest(own, 1)
        is_equal = near and np.array_equal(near[0].of(matcher.tensors, own.shape), own)
        return near[0].name if is_equal else None

    def _weight(self, name: str) -> Array:
        return self._walker.twin.weights.values.get(name, self._stored[name].values)

    @cached_property
    def _stored(self) -> Mapping[str, Weight]:
        return self._bench.model.weights()

    @cached_property
    def _source(self) -> TensorMatcher:
        return TensorMatcher(source_weights(self._bench))
