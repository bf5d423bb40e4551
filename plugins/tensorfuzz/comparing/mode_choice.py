"""Chooses the mode of a comparison, from what the two models show on the seeds."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain

import numpy as np

from tensorfuzz import Array, Arrays, Bench, Context, TensorFuzzError
from tensorfuzz.comparing.modes import AgainstFloat64, BlackBox, Exact, Mode, Rounded
from tensorfuzz.comparing.ranges import input_cover, usage_by
from tensorfuzz.comparing.seeds import Seed, evenly
from tensorfuzz.comparing.twin.reference import twin_of_reference, with_unrounded_reference
from tensorfuzz.comparing.twin.twin import Twin
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.errors import Metric
from tensorfuzz.metrics.formats import FORMATS
from tensorfuzz.metrics.gaps import percent


def variation(metric: Metric, predict: Callable[[Arrays], Arrays], rows: Arrays) -> Array:
    """Return how far each row's result moves when the same call is made again."""
    return metric.elementwise_or_mismatch(predict(rows), predict(rows))


class ModeChoice:
    def __init__(
        self, context: Context, metric: Metric, seeds: Sequence[Seed], tolerance: float | None
    ) -> None:
        """`tolerance` is the user's own."""
        assert context.bench is not None
        self._context, self._metric, self._seeds = context, metric, seeds
        self._bench: Bench = context.bench
        self._sample = evenly(seeds, thresholds.SEEDS_TO_SAMPLE)
        self._stated, self._tolerance = tolerance, tolerance or thresholds.DEFECT
        declared = context.reference and context.reference.precision
        types = ((context.seed_reference or {})[name].real.dtype.name for name in metric.floats)
        self._source_formats = {
            name
            for name in (declared, *types)
            if name in FORMATS and FORMATS[name].is_low_precision
        }
        self._source_is_quantised = declared == "int8"
        self._source_rounds = self._source_is_quantised or bool(self._source_formats)

    @property
    def bench(self) -> Bench:
        """Once the mode is chosen, a quantised reference in it is walked as its twin."""
        return self._bench

    def choose(self, has_budget: bool) -> Mode:
        if (moved := self.variation(self._bench.reference.predict)) > self._tolerance:
            obstacle = f"the source is random (a result moves by {percent(moved)} between calls)"
            return BlackBox(tolerance=self._tolerance, obstacle=obstacle, source_is_random=True)
        try:
            return self._with_twin()
        except NotImplementedError as reason:
            obstacle = str(reason)
        except TensorFuzzError:
            raise
        except Exception as error:  # The model itself has run these seeds, so it is not at fault.
            failure = f"{type(error).__name__}: {error!s:.200}"
            obstacle = f"it cannot be run an operation at a time ({failure})"
        # Labels that agree on the seeds show nothing of rounding, so a budget says more.
        if (self._metric.floats or not has_budget) and self._agrees_on_the_seeds():
            return self._exact(None, obstacle)
        return BlackBox(tolerance=self._tolerance, obstacle=obstacle)

    def variation(self, predict: Callable[[Arrays], Arrays]) -> float:
        seeds = evenly(self._seeds, thresholds.SEEDS_FOR_TRIALS)
        return float(max(variation(self._metric, predict, seed.row)[0] for seed in seeds))

    def _exact(self, twin: Twin | None, obstacle: str | None = None) -> Exact:
        model, reference = self._context.model, self._context.reference
        is_against_float64 = (
            reference and reference.precision == "float64" and model.precision != "float64"
        )
        mode = AgainstFloat64 if is_against_float64 else Exact
        return mode(
            tolerance=self._tolerance_for(self._source_formats), twin=twin, obstacle=obstacle
        )

    def _with_twin(self) -> Mode:
        """Raise NotImplementedError, with the reason, if no twin can stand for the model."""
        twin = Twin(self._bench, self._metric, self._seeds, self._tolerance)
        if twin.is_exact and not self._source_rounds:
            return self._exact(twin)
        # Making the twin counts as loading, and trying it on the seeds does not.
        with self._context.on_the_clock() as has_time:
            return self._rounded(twin, has_time)

    def _rounded(self, twin: Twin, has_time: Callable[[], bool]) -> Rounded:
        """The sample is never cut short, since a median of fewer seeds could fail a sound model."""
        metric, seeds = self._metric, self._sample
        if missing := [name for name in metric.names if name not in twin.outputs]:
            raise NotImplementedError(f"its twin does not give the output {missing[0]!r}")
        lifted, real = [twin.run(seed.row) for seed in seeds], [seed.outputs for seed in seeds]
        their_noise = self._unquantise_source(twin, lifted) if self._source_is_quantised else 0
        right = [self._unrounded_source(seed) for seed in seeds]
        unrounded, rounded = (self._median(each, right) for each in (lifted, real))
        if unrounded > max(thresholds.RELIES_ON_ROUNDING, rounded / thresholds.SHOWS_IN_THE_MODEL):
            raise NotImplementedError("it is further from the reference without its rounding")
        weight_noise = max(self._weight_noise(twin, lifted), their_noise)
        if weight_noise > thresholds.MOST_WEIGHT_NOISE:
            raise NotImplementedError(
                "the source does not show the weights that were rounded, which would hide a "
                f"defect of {percent(weight_noise)}"
            )
        rounding_noise = self._median((twin.unclipped(seed.row) for seed in seeds), lifted)
        # Rounded constants do about as much as rounded results. A defect is not held to that.
        source_noise = self._median((seed.reference for seed in seeds), right)
        most = max(rounding_noise, source_noise) / thresholds.SHOWS_IN_THE_MODEL
        has_constants = thresholds.ROUNDED_CONSTANTS < unrounded < most
        formats = {*twin.formats.values(), *self._source_formats} if has_constants else ()
        cover = input_cover(self._context, metric, twin, seeds[0].row)
        first, *others = (seed.row for seed in self._seeds)
        rows = chain([first], (row for row in others if has_time()))
        return Rounded(
            tolerance=self._tolerance_for(formats),
            twin=twin,
            source_rounds=self._source_rounds,
            weight_noise=weight_noise,
            sure_error=self._sure_error(twin, lifted, right),
            rounding_noise=rounding_noise,
            usage=usage_by(twin, rows),
            uncovered=cover.uncovered,
            unchecked_ranges=cover.unchecked,
        )

    def _unquantise_source(self, twin: Twin, lifted: Sequence[Arrays]) -> float:
        """Give the reference a twin too, and return the noise of its unknown weights."""
        try:
            theirs = twin_of_reference(
                self._bench, twin, self._metric, self._seeds, self._tolerance
            )
        except NotImplementedError as reason:
            raise NotImplementedError(f"the reference is quantised, and {reason}") from reason
        right = [theirs.run(seed.row) for seed in self._sample]
        written = (theirs.as_written(seed.row) for seed in self._sample)
        explained = thresholds.MARGIN * self._median(written, right) + self._tolerance
        if self._median((seed.reference for seed in self._sample), right) > explained:
            raise NotImplementedError("the reference's graph does not show all of its rounding")
        noise = self._weight_noise(theirs, right)
        if self._tolerance < self._median(lifted, right) <= noise:
            raise NotImplementedError("the reference has rounded weights that the model lacks")
        self._bench = with_unrounded_reference(self._bench, theirs)
        return noise

    def _unrounded_source(self, seed: Seed) -> Arrays:
        if not self._source_rounds:
            return seed.reference
        try:
            return self._bench.reference.walk(seed.row, {}, None)
        except NotImplementedError as reason:
            formats = " and ".join(sorted(self._source_formats))
            raise NotImplementedError(
                f"the reference rounds to {formats}, and {reason}"
            ) from reason

    def _weight_noise(self, twin: Twin, lifted: Sequence[Arrays]) -> float:
        if not twin.weights.doubtful_count:
            return 0
        perturbed = [*map(twin.weights.perturbed, range(thresholds.FEWEST_PERTURBATIONS))]
        moves = [
            max(self._metric.peak(twin.run(seed.row, weights), usual)[0] for weights in perturbed)
            for seed, usual in zip(self._sample, lifted, strict=True)
        ]
        return thresholds.MARGIN_FOR_SAMPLES * float(np.median(moves))

    def _sure_error(self, twin: Twin, lifted: Sequence[Arrays], right: Sequence[Arrays]) -> float:
        if not twin.weights.doubtful_count:
            return np.inf
        apart = [self._metric.mismatch(*pair)[0] for pair in zip(lifted, right, strict=True)]
        usual, noises = self._median(lifted, right), list[float]()
        for number in range(thresholds.MOST_PERTURBATIONS):
            if number == twin.weights.perturbation_count or usual <= max(
                [self._tolerance, *noises]
            ):
                break
            weights = twin.weights.perturbed(number)
            noises.append(self._median((twin.run(s.row, weights) for s in self._sample), lifted))
        limit = max(self._tolerance, thresholds.MARGIN_ON_SEEDS * max(noises, default=0))
        return limit if usual > limit or np.mean(apart) > thresholds.LABELS_APART else np.inf

    def _tolerance_for(self, formats: Iterable[str]) -> float:
        """Return a tolerance that leaves room for a few values which stay rounded."""
        room = (thresholds.LAST_PLACES * FORMATS[name].eps for name in formats)
        return self._stated or max([self._tolerance, *room])

    def _median(self, ours: Iterable[Arrays], theirs: Sequence[Arrays]) -> float:
        pairs = zip(ours, theirs, strict=True)
        return float(np.median([self._metric.error(*pair)[0] for pair in pairs]))

    def _agrees_on_the_seeds(self) -> bool:
        """A black box that rounds no more than its source does is held to that everywhere."""
        metric, reference = self._metric, self._context.reference
        alike = (None, "float32", "float64", reference and reference.precision)
        if self._context.model.precision not in alike:
            return False
        if not metric.floats:
            return not any(metric.mismatch(s.outputs, s.reference)[0] for s in self._seeds)
        limit = self._stated or thresholds.AGREEMENT * self._tolerance
        shares = [name for name, scores in metric.scores.items() if scores == "probabilities"]
        are_close = partial(np.allclose, rtol=thresholds.DEFECT, atol=thresholds.TINY_PROBABILITY)
        agreeing = sum(
            metric.elementwise(ours, theirs)[0] <= limit
            and all(self._stated or are_close(ours[n].ravel(), theirs[n].ravel()) for n in shares)
            for _, _, ours, theirs in self._seeds
        )
        return bool(2 * agreeing > len(self._seeds))
