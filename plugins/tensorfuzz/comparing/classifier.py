"""The one place that says why a row's result is not the source's."""

from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz._outputs import take
from tensorfuzz.comparing import ranges
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.float_range import is_finite, overflow_error
from tensorfuzz.comparing.mode_choice import variation
from tensorfuzz.comparing.modes import AgainstFloat64, BlackBox, Exact, Rounded
from tensorfuzz.comparing.noise import NoiseFloor, excess
from tensorfuzz.comparing.twin.intervention import EVERY_STEP
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.formats import FORMATS


class Cause(Enum):
    RANDOMNESS = auto()
    DEFECT = auto()
    RUNTIME = auto()
    OVERFLOW = auto()
    SOURCE_NOT_FINITE = auto()
    CLIPPING = auto()
    COARSENESS = auto()
    ROUNDING = auto()
    UNKNOWN = auto()
    """The model is a black box."""


class Effect(NamedTuple):
    """What one cause does to each row."""

    size: Array
    """The normalised error."""
    counts: Array
    """It is enough to fail a model, if it befalls more than a few outlying seeds."""
    is_mild: Array
    """An outlying seed is excused for it."""


class Causes:
    """Each property has an entry for each row. Its experiments run when it is first read."""

    def __init__(
        self, comparison: Comparison, rows: Arrays, outputs: Arrays, reference: Arrays
    ) -> None:
        self._comparison, self._metric, self._mode = comparison, comparison.metric, comparison.mode
        self._rows, self._outputs, self._reference = rows, outputs, reference
        self.error = self._metric.error(outputs, reference)
        self._nothing = np.zeros(len(self.error))

    def chief(self) -> Cause:
        """Return the cause to name for a batch of one row."""
        error, mode = self.error[0], self._mode
        if self.is_random[0]:
            return Cause.RANDOMNESS
        if self.defect[0] > 1 and not self.defect_size[0] < thresholds.MINOR_SHARE * error:
            return Cause.DEFECT
        if self.overflow[0]:
            return Cause.OVERFLOW
        if self.runtime[0]:
            return Cause.RUNTIME
        if not self._source_is_finite[0]:
            return Cause.SOURCE_NOT_FINITE
        if isinstance(mode, Rounded):
            most = thresholds.CHIEF_SHARE * error
            if self.clipping.size[0] > most:
                return Cause.CLIPPING
            if self.coarseness.counts[0] and self.coarseness.size[0] > most:
                return Cause.COARSENESS
            if self.departure.counts[0] and self.departure.size[0] > most:
                return Cause.RUNTIME
            if self._tips_over(mode) > max(most, thresholds.LARGE_ERROR):
                return Cause.OVERFLOW
        return Cause.UNKNOWN if isinstance(mode, BlackBox) else Cause.ROUNDING

    @cached_property
    def is_fault(self) -> Array:
        """A mask of the rows that fail the model by themselves."""
        return np.asarray((self.defect > 1) | (self.overflow > 0) | (self.runtime > 0))

    @cached_property
    def is_explained(self) -> Array:
        """A mask of the rows whose error is not one of rounding."""
        return np.asarray(self.is_fault | ~self._source_is_finite)

    @cached_property
    def defect(self) -> Array:
        """The error with the rounding taken out, over what is allowed. Above 1 it is a defect."""
        found = self._of_the_graph if isinstance(self._mode, Exact) else self._of_the_twin
        return np.where(self.is_random, np.maximum(self._excess, thresholds.MARGIN), found)

    @cached_property
    def defect_size(self) -> Array:
        """The error that stays with the rounding taken out."""
        size = self._metric.error_or_mismatch(self._outputs, self._reference)
        if not isinstance(self._mode, Rounded):
            return size
        return np.minimum(size, self._metric.error_or_mismatch(self._lifted, self._expected))

    @cached_property
    def elementwise_without_rounding(self) -> Array:
        """This is what the tolerance bounds."""
        if isinstance(self._mode, Rounded):
            return self._metric.elementwise(self._lifted, self._expected)
        return self._metric.elementwise(self._outputs, self._reference)

    @cached_property
    def is_random(self) -> Array:
        """A mask of the wrong rows whose result is another on each call."""
        comparison, found = self._comparison, self._nothing.astype(bool)
        wrong = (self._excess if isinstance(self._mode, Exact) else self._twins_excess) > 1

        def repeat(rows: Arrays) -> Arrays:
            return {"moved": variation(self._metric, comparison.bench.model.predict, rows)}

        if len(at := np.flatnonzero(wrong | comparison.is_random)):
            moved = comparison.memo("repeat", take(self._rows, at), repeat)["moved"]
            found[at] = moved > self._mode.tolerance
        return found

    @cached_property
    def overflow(self) -> Array:
        """The error where a low-precision float's range is its cause, and otherwise 0."""
        return overflow_error(self._comparison, self._rows, self._outputs, self._reference)

    @cached_property
    def runtime(self) -> Array:
        """The error where the runtime surely departs from the graph, and otherwise 0."""
        if isinstance(mode := self._mode, Exact):
            size = self._metric.error_or_mismatch(self._outputs, self._reference)
            return np.where(self._departs & ~self.is_random, size, 0)
        found = self._nothing.copy()
        at = np.flatnonzero((self.error > thresholds.LARGE_ERROR) & (self.overflow == 0))
        if isinstance(mode, Rounded) and len(at):
            found[at] = self._only(at)._beyond_any_rounding(mode)
        return found

    @cached_property
    def departure(self) -> Effect:
        """How far the runtime is from what the graph says, with all its rounding."""
        if not isinstance(mode := self._mode, Rounded):
            return self._no_effect
        metric, twin = self._metric, mode.twin
        written = self._experiment("written", twin.as_written)
        effect = self._effect(self._outputs, written)
        counts = (effect.size > _least_departure(mode)) & (self.overflow == 0)
        counts &= self.error > metric.error(written, self._reference)
        if counts.any():
            noise = metric.error(self._experiment("unclipped", twin.unclipped), self._lifted)
            counts &= effect.size > thresholds.MARGIN * np.maximum(noise, mode.rounding_noise)
        return effect._replace(counts=counts & self._source_is_finite & ~self.is_random)

    @cached_property
    def clipping(self) -> Effect:
        if not (isinstance(self._mode, Rounded) and self._mode.twin.calibrated):
            return self._no_effect
        return self._by_ranges("clipped", limited=set(self._mode.twin.calibrated))

    @cached_property
    def coarseness(self) -> Effect:
        if not (isinstance(self._mode, Rounded) and (wide := ranges.too_wide(self._mode.usage))):
            return self._no_effect
        return self._by_ranges("coarse", rounded=set(wide))

    @cached_property
    def uncovered(self) -> Array:
        """The error where an input quantiser clips a stated range, and otherwise 0."""
        if not (isinstance(mode := self._mode, Rounded) and mode.uncovered):
            return self._nothing
        bounds = ranges.forgiving_bounds(mode.twin, mode.uncovered)
        effect = self._by_ranges("uncovered", bounds=bounds).size
        return np.where(effect > thresholds.LARGE_UNCOVERED_ERROR, self.error, 0)

    @cached_property
    def _source_is_finite(self) -> Array:
        masks = self._comparison.masked
        outputs = {
            name: np.where(np.isneginf(each), 0, each) if name in masks else each
            for name, each in self._reference.items()
        }
        return is_finite(outputs, self._metric.floats, len(self.error))

    @cached_property
    def _excess(self) -> Array:
        return excess(self._comparison, self._outputs, self._reference)

    @cached_property
    def _lifted(self) -> Arrays:
        return self._comparison.lifted(self._rows)

    @cached_property
    def _expected(self) -> Arrays:
        return self._comparison.expected(self._rows, self._reference)

    @cached_property
    def _twins_excess(self) -> Array:
        if not isinstance(self._mode, Rounded):
            return self._nothing
        shown = self._excess / thresholds.SHOWS_IN_THE_MODEL
        own = excess(self._comparison, self._lifted, self._expected)
        return np.asarray(np.minimum(own, shown))

    @cached_property
    def _of_the_twin(self) -> Array:
        if not isinstance(mode := self._mode, Rounded):
            return self._nothing
        found = self._above_noise(mode.twin.run, self._lifted, self._expected, self._twins_excess)
        return np.asarray(np.fmax(found, self.defect_size / mode.sure_error))

    @cached_property
    def _of_the_model(self) -> Array:
        """The excess of a model that rounds nothing, whether its graph or its runtime is why."""
        bench, outputs, reference = self._comparison.bench, self._outputs, self._reference
        if isinstance(self._mode, AgainstFloat64):
            # No method can do better than the last bit of its inputs allows.
            floor = NoiseFloor(self._comparison, self._rows, reference, outputs, self._excess)
            return floor.vary_inputs(bench.reference.predict).excess
        return self._above_noise(bench.model.predict, outputs, reference, self._excess)

    @cached_property
    def _departs(self) -> Array:
        """A mask of the wrong rows on which the graph is far nearer to the source."""
        wrong = self._of_the_model > 1
        if not (self._mode.twin and wrong.any()) or isinstance(self._mode, AgainstFloat64):
            return self._nothing.astype(bool)
        own = excess(self._comparison, self._lifted, self._reference)
        return np.asarray(wrong & (own < self._of_the_model / thresholds.MARGIN))

    @cached_property
    def _of_the_graph(self) -> Array:
        if not (self._mode.twin and self._departs.any()):
            return self._of_the_model
        # A runtime may add an error of its own to that of a graph which is wrong too.
        own = excess(self._comparison, self._lifted, self._reference) * self._departs
        own = self._above_noise(self._mode.twin.run, self._lifted, self._reference, own)
        return np.where(self._departs, own, self._of_the_model)

    def _above_noise(
        self, run: Callable[[Arrays], Arrays], ours: Arrays, theirs: Arrays, found: Array
    ) -> Array:
        floor = NoiseFloor(self._comparison, self._rows, ours, theirs, found)
        return floor.break_ties(run).vary_inputs(run).vary_twin(self._mode.twin).excess

    def _beyond_any_rounding(self, mode: Rounded) -> Array:
        """A search finds the rows that magnify rounding, so other ways to round are tried too."""
        size = self.departure.size
        departs = self.departure.counts & (size > thresholds.LARGE_ERROR)

        if mode.usage and departs.any():
            # Kernels may saturate beyond the data, as PyTorch's do on AVX2. That is clipping too.
            seen = {name: (each.seen_low, each.seen_high) for name, each in mode.usage.items()}
            departs &= size > thresholds.MARGIN * self._by_ranges("as seeds", bounds=seen).size

        def dithered(number: int, rows: Arrays) -> Arrays:
            rng = np.random.default_rng(number)
            return mode.twin.run(rows, "stored", dither=rng, limited=EVERY_STEP)

        for number in range(thresholds.MOST_PERTURBATIONS):
            if departs.any():
                other = self._experiment(f"dithered {number}", partial(dithered, number))
                written = self._experiment("written", mode.twin.as_written)
                departs &= size > thresholds.MARGIN * self._metric.error(other, written)
        return np.where(departs, size, 0)

    def _tips_over(self, mode: Rounded) -> float:
        """Rounding may take a value over the end of a float's range."""
        if mode.twin.quantisers or not mode.twin.formats:
            return 0
        written = self._experiment("written", mode.twin.as_written)
        unclipped = self._experiment("unclipped", mode.twin.unclipped)
        return float(self._metric.error(written, unclipped)[0])

    def _by_ranges(self, key: str, **intervention: Any) -> Effect:
        assert self._mode.twin is not None
        result = self._experiment(key, partial(self._mode.twin.run, **intervention))
        effect = self._effect(result, self._lifted)
        shows = self.error > thresholds.SHOWS_IN_THE_MODEL * effect.size
        return effect._replace(counts=effect.counts & shows)

    def _effect(self, ours: Arrays, theirs: Arrays) -> Effect:
        metric = self._metric
        size = metric.error(ours, theirs)
        counts = (size > thresholds.LARGE_ERROR) | metric.overturned(
            ours, theirs, thresholds.CONFIDENT
        )
        is_severe = metric.exceeds(ours, theirs, thresholds.MILD_CLIPPING)
        is_severe |= metric.overturned(ours, theirs, thresholds.CERTAIN)
        return Effect(size, counts, ~is_severe)

    @property
    def _no_effect(self) -> Effect:
        return Effect(self._nothing, self._nothing > 0, self._nothing == 0)

    def _experiment(self, key: str, run: Callable[[Arrays], Arrays]) -> Arrays:
        return self._comparison.memo(key, self._rows, run)

    def _only(self, at: Array) -> "Causes":
        parts = (take(each, at) for each in (self._rows, self._outputs, self._reference))
        some = Causes(self._comparison, *parts)
        some._lifted, some.overflow = take(self._lifted, at), self.overflow[at]
        return some


def _least_departure(mode: Rounded) -> float:
    if mode.twin.quantisers:
        return thresholds.RUNTIME_ON_SEEDS
    if mode.twin.has_quantised_weights:
        return thresholds.RUNTIME_IF_ONLY_WEIGHTS
    coarsest = max(mode.twin.formats.values(), key=lambda f: FORMATS[f].eps, default="float16")
    return thresholds.RTOLS[coarsest]


def classify_row(comparison: Comparison, row: Arrays) -> Causes:
    """Run both models on a batch of one row, and classify it."""
    bench = comparison.bench
    return Causes(comparison, row, bench.model.predict(row), bench.reference.predict(row))
