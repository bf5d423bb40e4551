"""Walks the twin beside the source, going on from the source's value wherever the two are paired.

So each paired step is given what the source was, and its error is its own or that of the unpaired
steps just before it. Tensors are paired by their values: fusing, folding and renaming don't matter.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from tensorfuzz import Array, Arrays, Step
from tensorfuzz._outputs import take
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.twin.intervention import Intervention, putting
from tensorfuzz.comparing.twin.matching import Permuted, TensorMatcher
from tensorfuzz.comparing.twin.source import walk_source
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import relative_error
from tensorfuzz.models.numerics.operations import Role, role_of

Pairs: TypeAlias = Mapping[str, Sequence[Permuted]]
"""For a step: the source's tensors that hold its value."""


@dataclass(kw_only=True)
class MatchedWalk:
    targets: dict[str, Array] = field(default_factory=dict)
    """For each paired step: what it should give."""
    partners: dict[str, Sequence[Permuted]] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    """The source's tensors that have a partner."""
    copies: dict[str, Sequence[Permuted]] = field(default_factory=dict)
    """The steps that only repeat an earlier one's value, perhaps in another order of axes."""
    noise: dict[str, float] = field(default_factory=dict)
    """What the unknown rounding of weights may do to each step."""
    strict: Mapping[str, float] = field(default_factory=dict)
    """A closer limit for the steps whose small error has been shown to matter."""
    steps: Mapping[str, Step] = field(default_factory=dict)
    values: Arrays = field(default_factory=dict)
    outputs: Arrays = field(default_factory=dict)

    def error(self, name: str, value: Array | None = None) -> float:
        """Return how far a paired step is from its target."""
        ours, theirs = self.values[name] if value is None else value, self.targets[name]
        if ours.shape != theirs.shape:
            return np.inf
        if (ends := self.steps[name].range) is not None:  # The range may be an activation.
            ours, theirs = np.clip(ours, *ends), np.clip(theirs, *ends)
        return relative_error(ours, theirs)

    def limit(self, name: str) -> float:
        """Return how far a step may be from a tensor, and still be the same."""
        noise = thresholds.MARGIN_FOR_SAMPLES * self.noise.get(name, 0)
        limit = min(thresholds.SAME_TENSOR + noise, thresholds.LOOSEST_MATCH)
        return min(limit, self.strict.get(name, np.inf))

    def is_sound(self, name: str) -> bool:
        return name in self.values and self.error(name) <= self.limit(name)

    def earlier(self, name: str) -> list[str]:
        """Return the steps that one reads, without the weights."""
        return [each for each in self.steps[name].reads if each in self.steps]

    def role(self, name: str) -> Role:
        return role_of(self.steps[name].operation)


class MatchedWalker:
    """For one row."""

    def __init__(self, comparison: Comparison, row: Arrays, known: Pairs) -> None:
        assert comparison.twin is not None
        self.twin, self._known = comparison.twin, known
        infos = (comparison.context.model, comparison.context.reference)
        # A model with a fixed batch pads the row, and its tensors must match the other's.
        self.row = take(row, [0] * max((info and info.batch_size) or 1 for info in infos))
        self.right = comparison.expected(self.row, comparison.bench.reference.predict(self.row))
        self.source = walk_source(comparison.bench, self.row)
        self._inputs = {f"the input {name}": column for name, column in self.row.items()}
        outputs = {f"the output {name}": column for name, column in self.right.items()}
        self.matcher = TensorMatcher(self._inputs | self.source.values | outputs)
        self.free = Intervention(keeps_values=True)
        self.free_outputs = self.twin.walk(self.row, self.free)
        self._own_noise = self._noise_of_weights()
        self._readers = defaultdict[str, list[Step]](list)
        for step in self.free.steps.values():
            for name in step.reads:
                self._readers[name].append(step)

    def first(self) -> MatchedWalk:
        return self.again(MatchedWalk(taken=set(self._inputs)), {}, {})

    def again(self, before: MatchedWalk, targets: Arrays, partners: Pairs) -> MatchedWalk:
        """Walk with these further pairs, and pair whatever else then matches."""
        walk = MatchedWalk(
            targets={**before.targets, **targets},
            partners={**before.partners, **partners},
            taken=before.taken | {e.name for layouts in partners.values() for e in layouts},
            strict=before.strict,
        )

        def patch(step: Step, value: Array) -> Array:
            name = step.name
            inherited = (walk.noise.get(n, 0) for n in step.reads if n not in walk.targets)
            walk.noise[name] = max([self._own_noise.get(name, 0), *inherited])
            if name in walk.targets or name not in record.values:
                return walk.targets.get(name, value)
            if not (name in before.values and np.array_equal(value, before.values[name])):
                self._match(walk, step, value)
            elif name in before.copies:
                walk.copies[name] = before.copies[name]
            return walk.targets.get(name, value)

        record = Intervention(patch=patch, keeps_values=True)
        walk.steps, walk.values = record.steps, record.values
        walk.outputs = self.twin.walk(self.row, record)
        return walk

    def tensor(self, layout: Permuted, like: Array) -> Array:
        return layout.of(self.matcher.tensors, like.shape)

    def _match(self, walk: MatchedWalk, step: Step, value: Array) -> None:
        name, tensors = step.name, self.matcher.tensors
        known = [each for each in self._known.get(name, ()) if each.fits(tensors, value)]
        is_input = role_of(step.operation) is Role.INPUT
        if not (known or is_input or _tells_much(value)):
            if name in tensors and np.array_equal(tensors[name], value):
                walk.copies[name] = ()
            return
        options = known or self.matcher.nearest(value, thresholds.MOST_NAMED)
        errors = {each: relative_error(value, self.tensor(each, value)) for each in options}
        least = min(errors.values(), default=np.inf)
        equal = sorted(
            (each for each in errors if errors[each] <= least + thresholds.SAME_TENSOR),
            key=errors.__getitem__,
        )
        is_match = bool(known) or least <= self._limit(walk, name)
        if is_input:
            walk.targets[name] = value
        elif not is_match:
            return
        elif not known and any(each.name in walk.taken for each in equal):
            walk.copies[name] = equal
        else:
            walk.targets[name] = self.tensor(equal[0], value)
            walk.partners[name] = equal
        walk.taken.update(each.name for each in equal if is_match)

    def has_bias(self, name: str) -> bool:
        """Then the source may have no such tensor, but only the sum."""
        return any(
            role_of(reader.operation) is Role.ADDITION
            and sum(each in self.free.steps for each in reader.reads) == 1
            for reader in self._readers[name]
        )

    def _limit(self, walk: MatchedWalk, name: str) -> float:
        """With noise, a product would pass for the source's tensor that has its bias too."""
        return thresholds.SAME_TENSOR if self.has_bias(name) else walk.limit(name)

    def _noise_of_weights(self) -> dict[str, float]:
        """Return what the unknown rounding of its own weights does to each step."""
        if not self.twin.weights.doubtful_count:
            return {}
        usual = self.free.values
        record = Intervention(patch=putting(usual), keeps_values=True)
        self.twin.walk(self.row, record, self.twin.weights.perturbed(0))
        return {
            name: relative_error(value, usual[name])
            for name, value in record.values.items()
            if name in usual and value.shape == usual[name].shape
        }


def _tells_much(value: Array) -> bool:
    """Zeros, a mask of ones or a saturated gate would match by chance."""
    if value.size == 1:
        return abs(value.item()) not in (0, 1)
    return bool(value.size and (value != value.flat[0]).any())
