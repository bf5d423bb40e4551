"""Finds the activations that a converter has folded into quantisers.

A converter drops a ReLU or a clip whose work the next quantiser's range does. The twin has no
ranges, so it needs those activations back.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, Bench, Step
from tensorfuzz.comparing.seeds import Seed
from tensorfuzz.comparing.twin.intervention import Bounds, Intervention
from tensorfuzz.comparing.twin.matching import TensorMatcher
from tensorfuzz.comparing.twin.source import source_values
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.errors import Metric
from tensorfuzz.metrics.gaps import relative_error
from tensorfuzz.models.numerics.operations import Role, role_of

_OPEN = (-np.inf, np.inf)
_Seeds = Sequence[Seed]


class FoldedActivations:
    def __init__(self, bench: Bench, steps: Mapping[str, Step], weights: Arrays) -> None:
        self._bench, self._weights = bench, weights
        inputs = {name for name, step in steps.items() if role_of(step.operation) is Role.INPUT}
        self._ranges = {
            name: (float(np.min(step.range[0])), float(np.max(step.range[1])))
            for name, step in steps.items()
            if step.range is not None and not inputs.issuperset(step.reads)
        }
        self.bounds: dict[str, tuple[float, float]] = {}
        self._guesses: dict[str, tuple[float, float]] = {}
        self._seen_floors, self._false_floors = set[str](), set[str]()

    def learn(self, seeds: _Seeds, metric: Metric, tolerance: float) -> None:
        if not self._ranges:
            return
        self._gather(seeds)
        while name := self._false_floor(seeds, metric, tolerance):
            self._false_floors.add(name)
            self._gather(seeds)
        if clips := {
            n: ends for n, ends in self._guesses.items() if self.bounds.get(n, _OPEN)[1] == np.inf
        }:
            helpful = self._helpful(clips, seeds, metric, tolerance)
            self.bounds |= self._needed(helpful, seeds, metric)
            # A missing clip may have hidden a false floor.
            if helpful and (name := self._false_floor(seeds, metric, tolerance)):
                self._false_floors.add(name)
                self.learn(seeds, metric, tolerance)

    def readings(self) -> list[dict[str, Any]]:
        """Return interventions that show what an activation which is still unknown could do."""
        every, known = list(self._ranges), self.bounds
        floors = {
            n: (0.0, known.get(n, _OPEN)[1]) for n, (low, _) in self._ranges.items() if low == 0
        }
        caps = {
            n: (0.0, thresholds.RELU6)
            for n in floors
            if self._ranges[n][1] <= thresholds.CAP_SLACK * thresholds.RELU6
        }
        parts = [{"limited": set(names)} for names in (every, every[::2], every[1::2])]
        return [*parts, {"bounds": floors}, {"bounds": floors | caps}] if every else []

    def _gather(self, seeds: _Seeds) -> None:
        self.bounds, self._guesses, self._tops = {}, {}, dict[str, float]()
        for seed in seeds:
            self._bench.model.walk(seed.row, self._weights, self._guess)
        for row in _provoking(seeds[0].row):
            with suppress(Exception):  # No model need take such a row. `readings` covers for it.
                self._matcher = TensorMatcher(source_values(self._bench, row))
                self._bench.model.walk(row, self._weights, self._read_off)
        self._matcher = TensorMatcher({})
        # Past a defect no value matches the source's. But if all of its activations of one size
        # stop at a round number, as ReLU6 does, so must ours.
        for name, top in self._tops.items():
            is_round = top % thresholds.ROUND_BOUND == 0
            is_cap = is_round and 0 < self._ranges[name][1] <= thresholds.CAP_SLACK * top
            if is_cap and name not in self._seen_floors and self.bounds.get(name) == (0, np.inf):
                self.bounds[name] = 0, top

    def _false_floor(self, seeds: _Seeds, metric: Metric, tolerance: float) -> str | None:
        """A range also starts at zero if it is coarse, or was calibrated on no negative value."""
        unseen = [
            name for name in self.bounds if name not in self._seen_floors | self._false_floors
        ]
        if not unseen or (usual := self._errors(self.bounds, seeds, metric)).max() <= tolerance:
            return None
        worst = [seeds[int(usual.argmax())]]
        for name in unseen[: thresholds.MOST_TRIALS]:
            bounds = self.bounds | {name: (-np.inf, self.bounds[name][1])}
            if self._errors(bounds, worst, metric)[0] < thresholds.MOSTLY_GONE * usual.max():
                return name
        return None

    def _errors(self, bounds: Bounds, seeds: _Seeds, metric: Metric) -> Array:
        walks = (
            (self._bench.model.walk(row, self._weights, Intervention(bounds=bounds)), right)
            for _, row, _, right in seeds
        )
        return np.array([metric.peak(*pair)[0] for pair in walks])

    def _guess(self, step: Step, value: Array) -> Array:
        if step.name not in self._ranges or not value.size:
            return value
        (low, high), slack = self._ranges[step.name], float(np.max(np.asarray(step.spacing)))
        is_negative = value.min() < -thresholds.NEGATIVE * np.abs(value).max()
        if low == 0 and is_negative and step.name not in self._false_floors:
            self.bounds[step.name] = (0, np.inf)
        value = np.clip(value, *self.bounds.get(step.name, _OPEN))
        nearest = np.rint(np.array([low, high]) / thresholds.ROUND_BOUND) * thresholds.ROUND_BOUND
        is_round = np.abs(nearest - (low, high)) <= slack
        if np.any(
            is_round & (nearest != 0) & [value.min() < low - slack, value.max() > high + slack]
        ):
            ends = np.where(is_round, nearest, _OPEN).tolist()
            self._guesses[step.name] = ends[0], ends[1]
        return value

    def _read_off(self, step: Step, value: Array) -> Array:
        """If the source holds this value with its ends cut off, that shows the bounds."""
        if step.name not in self._ranges or not value.size:
            return value
        (low, high), slack = self._ranges[step.name], float(np.max(np.asarray(step.spacing)))
        lower, upper = self.bounds.get(step.name, _OPEN)
        likely = (
            np.clip(value, *ends) for ends in ((low, high), (low, np.inf), (low, thresholds.RELU6))
        )
        near = (self._matcher.nearest(each, thresholds.MOST_OPTIONS) for each in likely)
        for partner in dict.fromkeys(chain.from_iterable(near)):
            theirs = partner.of(self._matcher.tensors, value.shape)
            ends = float(theirs.min()), float(theirs.max())
            for side, is_cut in enumerate((ends[0] <= low + slack, ends[1] >= high - slack)):
                others = np.clip(value, *((-np.inf, ends[1]), (ends[0], np.inf))[side])
                without = thresholds.MINOR_SHARE * relative_error(others, theirs)
                limit = min(thresholds.SAME_CLIPPED, without - thresholds.SAME_TENSOR)
                is_near = is_cut and relative_error(np.clip(value, *ends), theirs) < limit
                if is_near and _is_clip(value, theirs, side):
                    lower, upper = (lower, ends[1]) if side else (ends[0], upper)
                    if not side:
                        self._seen_floors.add(step.name)
        if step.name not in self._seen_floors:
            alike = (t for t in self._matcher.tensors.values() if t.size == value.size)
            tops = (float(each.max()) for each in alike if each.min() == 0)
            self._tops[step.name] = max([self._tops.get(step.name, 0), *tops])
        if (lower, upper) != _OPEN:
            self.bounds[step.name] = lower, upper
        return np.asarray(np.clip(value, lower, upper))

    def _helpful(self, clips: Bounds, seeds: _Seeds, metric: Metric, tolerance: float) -> Bounds:
        """Return those of the clips that bring the twin nearer to the source."""

        def errors(names: Collection[str]) -> Array:
            return self._errors(self.bounds | {name: clips[name] for name in names}, seeds, metric)

        if (plain := errors(())).max() <= tolerance:
            return {}
        worst = np.argsort(-plain)[: thresholds.SEEDS_FOR_TRIALS]
        seeds = [seeds[at] for at in worst]
        best, kept = min(
            (plain[worst].mean(), []), (errors(clips).mean() / thresholds.HELPS, list(clips))
        )
        for name in list(clips)[: thresholds.MOST_TRIALS]:
            other = [each for each in clips if (each in kept) != (each == name)]
            if best > tolerance and (error := errors(other).mean()) < thresholds.HELPS * best:
                best, kept = error, other
        return {name: clips[name] for name in kept}

    def _needed(self, clips: Bounds, seeds: _Seeds, metric: Metric) -> Bounds:
        """A value may pass a round bound only while an earlier clip is missing."""
        if len(kept := dict(clips)) < 2:
            return kept
        best = self._errors(self.bounds | kept, seeds, metric).mean()
        for name in list(clips)[::-1][: thresholds.MOST_SUSPECTS]:
            others = {n: ends for n, ends in kept.items() if n != name}
            error = self._errors(self.bounds | others, seeds, metric).mean()
            if thresholds.HELPS * error <= best:
                best, kept = error, others
        return kept


def _is_clip(value: Array, theirs: Array, side: int) -> bool:
    """A softmax or a tanh of large values is near to a clip of them. But a clip puts the values
    that it cuts just on its bound, and leaves the others as they are."""
    end = theirs.max() if side else theirs.min()
    if value.size == 1:
        return bool(end % thresholds.ROUND_BOUND == 0)
    is_cut = value > end if side else value < end
    is_left = np.abs(value - theirs) < thresholds.SAME_CLIPPED * np.abs(theirs)
    on_bound = np.sum(theirs[is_cut] == end)
    return bool(is_left.any() and on_bound >= thresholds.ON_THE_BOUND * is_cut.sum())


def _provoking(seed: Arrays) -> Iterator[Arrays]:
    """Yield a seed, and rows so far out that they reach bounds which no seed does."""
    yield seed
    for factor in (
        thresholds.PROVOCATIONS if any(c.dtype.kind == "f" for c in seed.values()) else ()
    ):
        yield {name: c * factor if c.dtype.kind == "f" else c for name, c in seed.items()}
