"""Pairs the steps that are wrong, and so match nothing, with what they were meant to give.

A *stretch* is a paired step with the unpaired ones that lead to it. The last stretch ends at the
outputs. One that is wrong is split by trial: a tensor of the source's is put in the place of one of
its steps, and that was the right tensor if what follows then matches the source.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from tensorfuzz import Arrays
from tensorfuzz.comparing.blame.matched_walk import MatchedWalk, MatchedWalker, Pairs
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.noise import excess
from tensorfuzz.comparing.seeds import evenly
from tensorfuzz.comparing.twin.matching import Permuted
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import relative_error
from tensorfuzz.models.numerics.operations import Role

OUTPUTS = ""
"""Stands for the end of the last stretch."""


class _Trial(NamedTuple):
    key: Hashable
    targets: Arrays
    partners: Pairs
    """Empty if the steps are left out."""


def pairs_on_seeds(comparison: Comparison) -> Pairs:
    """Return the pairs that hold on two seeds. A failing row may be too flat to show them."""

    def variety(row: Arrays) -> int:
        return sum(len(np.unique(column)) for column in row.values())

    rows = [seed.row for seed in evenly(comparison.seeds, thresholds.SEEDS_TO_SAMPLE)]
    found = [Alignment(comparison, row, {}).walk.partners for row in sorted(rows, key=variety)[-2:]]
    return {
        name: [each for each in layouts if each in found[-1].get(name, ())]
        for name, layouts in found[0].items()
    }


class Alignment:
    """For one row."""

    def __init__(self, comparison: Comparison, row: Arrays, known: Pairs) -> None:
        self._comparison, self.walker = comparison, MatchedWalker(comparison, row, known)
        self.walk = self.walker.first()
        self._tried = set[Hashable]()
        self._split_all()

    def tighten(self, limits: Mapping[str, float]) -> bool:
        """Count these ends as wrong past a closer limit. Return whether that split any stretch."""
        before = self.walk = replace(self.walk, strict={**self.walk.strict, **limits})
        self._split_all()
        return self.walk is not before

    def error(self, walk: MatchedWalk, end: str) -> float:
        """Return the error at a stretch's end, over what is allowed there."""
        if end == OUTPUTS:
            return float(excess(self._comparison, walk.outputs, self.walker.right)[0])
        return walk.error(end) / walk.limit(end) if end in walk.values else np.inf

    def is_cured(self, walk: MatchedWalk, end: str) -> bool:
        before = self.error(self.walk, end)
        left = thresholds.GONE * before if np.isfinite(before) else 0
        return self.error(walk, end) <= (max(left, 1) if before > 1 else left)

    def stretch(self, end: str) -> list[str]:
        """Return its steps in order, without those that a sound step has vouched for."""
        walk = self.walk
        if end == OUTPUTS:
            read = {name for step in walk.steps.values() for name in step.reads}
            lasts = [name for name in walk.steps if name not in read and name not in walk.targets]
        else:
            lasts = [end]
        vouched = self._vouched_for()
        return [n for n in self._leading_to(lasts) if n == end or n not in vouched]

    def _split_all(self) -> None:
        whole = set[str]()
        for _ in range(thresholds.MOST_FAULTS * thresholds.MOST_NAMED):
            if (end := next((e for e in self._wrong_ends() if e not in whole), None)) is None:
                return
            if not self._split(end):
                whole.add(end)

    def _wrong_ends(self) -> Iterator[str]:
        paired = (name for name in self.walk.values if name in self.walk.targets)
        return (end for end in (*paired, OUTPUTS) if self.error(self.walk, end) > 1)

    def _leading_to(self, lasts: Sequence[str], wholly: bool = False) -> list[str]:
        """`wholly`: not through a step that picks only a part of what it reads."""
        walk, found, needed = self.walk, [], set(lasts)
        for name in (each for each in reversed(list(walk.steps)) if each in needed):
            found.append(name)
            for read in (each for each in walk.earlier(name) if each not in walk.targets):
                sizes = [np.size(walk.values.get(each, ())) for each in (name, read)]
                if not (wholly and walk.role(name) is Role.MOVE and sizes[0] < sizes[1]):
                    needed.add(read)
        return found[::-1]

    def _vouched_for(self) -> set[str]:
        walk = self.walk
        sound = [name for name in walk.targets if walk.is_sound(name)]
        # A fused node may give the lengths of a mask beside its result.
        nodes = {walk.steps[name].node for name in sound}
        lengths = {
            name
            for name, value in walk.values.items()
            if value.dtype.kind != "f" and walk.steps[name].node in nodes
        }
        return {*self._leading_to(sound, wholly=True), *lengths} - set(walk.targets)

    def _split(self, end: str) -> bool:
        walk = self.walk
        names = [
            name
            for name in self.stretch(end)
            if name != end and name in walk.values and not walk.role(name).keeps_values
        ]
        untried = (each for each in self._trials(names) if each.key not in self._tried)
        for trial in islice(untried, thresholds.MOST_TRIALS):
            self._tried.add(trial.key)
            try:
                after = self.walker.again(walk, trial.targets, trial.partners)
            except Exception:  # A wrong guess may not fit the next operation.
                continue
            if self._is_borne_out(trial, after, end):
                self.walk = after
                return True
        return False

    def _is_borne_out(self, trial: _Trial, after: MatchedWalk, end: str) -> bool:
        fresh = after.targets.keys() - self.walk.targets.keys()
        sound = sum(map(after.is_sound, fresh))
        if len(trial.partners) > 1:
            ours, theirs = after.steps, self.walker.source.steps
            if all(ours[name].reads == theirs[name].reads for name in trial.partners):
                return True  # The two graphs are wired alike here, though every step may be wrong.
            # Names may be the same by chance, and then few values are.
            return sound + (end != OUTPUTS and after.is_sound(end)) >= len(fresh) / 3
        return bool(sound) or self.is_cured(after, end)

    def _trials(self, names: Sequence[str]) -> Iterator[_Trial]:
        """The likeliest come first. A split that lies too late is split again."""
        computing = [name for name in names if name not in self.walk.copies]
        first = computing[: thresholds.MOST_SUSPECTS]
        copies = [name for name in names if name not in computing][::-1][: thresholds.MOST_SUSPECTS]
        yield from self._all_namesakes(computing)
        yield from self._without_cuts(computing)
        # Given the source's sum, a product would make its own sound bias look like an extra step.
        whole = [
            n for n in first if not (self.walk.role(n) is Role.PRODUCT and self.walker.has_bias(n))
        ]
        for name in first:
            yield from self._with(
                name, self._related(name) if name in whole else self._namesake(name)
            )
        for name in first:
            yield from self._without([name])
            yield from self._with(name, self._next_in_the_source(name) if name in whole else [])
        for name in copies:
            yield from self._with(name, [*self._related(name), *self._turned(name)])
            yield from self._without([name])

    def _with(self, name: str, layouts: Sequence[Permuted]) -> Iterator[_Trial]:
        value = self.walk.values[name]
        for layout in layouts:
            if not np.array_equal(target := self.walker.tensor(layout, value), value):
                yield _Trial((name, layout), {name: target}, {name: [layout]})

    def _without(self, names: Sequence[str]) -> Iterator[_Trial]:
        """A step that the source lacks has no partner, so it is given what it reads."""
        walk, targets = self.walk, {}
        for name in names:
            given = [walk.targets.get(n, walk.values.get(n)) for n in walk.earlier(name)]
            shape = walk.values[name].shape
            # Some back ends show no step for an input.
            given = given or [each for each in self.walker.row.values() if each.shape == shape]
            if len(given) != 1 or given[0] is None or np.array_equal(given[0], walk.values[name]):
                return
            targets[name] = given[0]
        yield _Trial(tuple(names), targets, {})

    def _without_cuts(self, names: Sequence[str]) -> Iterator[_Trial]:
        """Inputs that are cut alike, such as tokens and their mask, fit only together."""
        walk, by_operation = self.walk, defaultdict(list)
        # A mask may reach the result only through booleans, which no step shows.
        for name in walk.values:
            if [walk.role(each) for each in walk.earlier(name)] == [Role.INPUT]:
                by_operation[walk.steps[name].operation].append(name)
        for alike in (each for each in by_operation.values() if len(each) > 1):
            yield from self._without(alike) if set(alike) & set(names) else ()

    def _all_namesakes(self, names: Sequence[str]) -> Iterator[_Trial]:
        walk, theirs = self.walk, self.walker.source.steps
        pairs = {
            name: layouts
            for name in names
            if name in theirs and theirs[name].operation == walk.steps[name].operation
            if (layouts := self._namesake(name))
        }
        if len(pairs) > 1:
            targets = {n: self.walker.tensor(each[0], walk.values[n]) for n, each in pairs.items()}
            yield _Trial(frozenset(pairs), targets, pairs)

    def _namesake(self, name: str) -> list[Permuted]:
        theirs, value = self.walker.source.values.get(name), self.walk.values[name]
        if theirs is None or theirs.shape != value.shape:
            return []
        return [Permuted.as_it_is(name, theirs)]

    def _related(self, name: str) -> list[Permuted]:
        value = np.nan_to_num(self.walk.values[name], posinf=0, neginf=0)
        near = self.walker.matcher.nearest(value, thresholds.MOST_OPTIONS, self.walk.taken)
        return self._namesake(name) + [
            each
            for each in near
            if relative_error(value, self.walker.tensor(each, value)) < thresholds.RELATED
        ]

    def _next_in_the_source(self, name: str) -> list[Permuted]:
        """Wholly wrong values resemble nothing. Their partner comes soon after their input's."""
        walk, matcher = self.walk, self.walker.matcher
        order = {tensor: at for at, tensor in enumerate(matcher.tensors)}
        read = (each for step in self._leading_to([name]) for each in walk.earlier(step))
        start = max(
            (order[p.name] for each in read for p in walk.partners.get(each, ())), default=0
        )
        layouts = matcher.layouts(walk.values[name].shape)
        later = (e for e in layouts if order[e.name] > start and e.name not in walk.taken)
        return list(islice(later, thresholds.MOST_OPTIONS + 1))

    def _turned(self, name: str) -> list[Permuted]:
        """A step that only moves values may move them to the wrong places."""
        own = {each.name for each in self.walk.copies[name][:1]}
        layouts = self.walker.matcher.layouts(self.walk.values[name].shape)
        turned = (each for each in layouts if each.name in own)
        is_move = self.walk.role(name) is Role.MOVE
        return list(islice(turned, thresholds.MOST_NAMED)) if is_move else []
