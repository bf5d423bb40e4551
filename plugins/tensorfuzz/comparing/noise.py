"""The noise floor: how far a result may be from the source's before that shows a defect.

Some things stay unknown even in the twin. Each is varied, and an error must be several times as
large as the change that this makes.
"""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from tensorfuzz import Array, Arrays, Column
from tensorfuzz._outputs import take
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.modes import Rounded
from tensorfuzz.comparing.twin.twin import Twin
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.ties import are_ties

_Experiment = Callable[[Arrays], Arrays]


def excess(comparison: Comparison, ours: Arrays, theirs: Arrays) -> Array:
    """Return each row's error over what is allowed on any row, so that above 1 it is suspect."""
    metric, mode = comparison.metric, comparison.mode
    values = metric.elementwise(ours, theirs) / mode.tolerance
    labels = thresholds.BEYOND_DOUBT * metric.mismatch(ours, theirs)
    if isinstance(mode, Rounded) and mode.weight_noise:
        values = np.minimum(values, metric.peak(ours, theirs) / mode.weight_noise)
        labels = np.zeros(len(values))  # Then they may flip near any tie.
    return np.asarray(np.maximum(values, labels))


class NoiseFloor:
    """Lowers the excess of each row that moves about as far when an unknown is varied."""

    def __init__(
        self, comparison: Comparison, rows: Arrays, ours: Arrays, theirs: Arrays, excess: Array
    ) -> None:
        self._comparison, self._metric = comparison, comparison.metric
        self._rows, self._ours, self._theirs = rows, ours, theirs
        self.excess = excess.copy()

    def vary_inputs(self, run: _Experiment) -> "NoiseFloor":
        """`run` is what gave `ours`. Beside a jump, the last bit decides which way a row goes."""
        columns = self._comparison.context.columns.values()
        for sign in (1, -1) if any(map(_is_continuous, columns)) else ():
            self._vary((run, sign), thresholds.MARGIN, partial(self._with_noisy_inputs, run, sign))
        return self

    def break_ties(self, run: _Experiment) -> "NoiseFloor":
        """`run` is what gave `ours`. Two sound detectors may settle a tie each in its own way."""
        comparison = self._comparison
        if not (self._metric.detections and len(at := np.flatnonzero(self.excess > 1))):
            return self

        def differ(rows: Arrays) -> Array:
            theirs = comparison.expected(rows, comparison.bench.reference.predict(rows))
            return np.asarray(excess(comparison, run(rows), theirs) > 1)

        def ties(rows: Arrays) -> Arrays:
            return {"is_tie": are_ties(rows, comparison.context.columns, thresholds.NUDGE, differ)}

        is_tie = comparison.memo((run, "ties"), take(self._rows, at), ties)["is_tie"]
        self.excess[at[is_tie]] = 0
        return self

    def vary_twin(self, twin: Twin | None) -> "NoiseFloor":
        if twin is None or not (self.excess > 1).any():
            return self
        self._vary_sums(twin)
        clips: Array | bool = True
        for number, reading in enumerate(twin.readings):
            experiment = partial(twin.run, **reading)
            has_moved = self._vary(("reading", number), thresholds.MARGIN, experiment, clips)
            clips = clips if number else has_moved  # The first clips wherever any other does.
        for number in range(twin.weights.perturbation_count):
            is_owed = number < thresholds.FEWEST_PERTURBATIONS
            self._vary(
                ("weights", number),
                thresholds.MARGIN_FOR_SAMPLES,
                partial(_with_other_weights, twin, number),
                among=is_owed | (self.excess < thresholds.BEYOND_DOUBT),
            )
        return self

    def _vary(
        self, key: Hashable, margin: float, experiment: _Experiment, among: Array | bool = True
    ) -> Array:
        """Return a mask of the rows that the experiment moved at all."""
        metric, tolerance = self._metric, self._comparison.mode.tolerance
        has_moved = np.zeros(len(self.excess), bool)
        if not len(at := np.flatnonzero((self.excess > 1) & among)):
            return has_moved
        varied = self._comparison.memo(key, take(self._rows, at), experiment)
        usual, theirs = take(self._ours, at), take(self._theirs, at)
        moved, gap = metric.peak(varied, usual), metric.peak(usual, theirs)
        ratio = np.where(np.isfinite(moved) & (moved > 0), gap / moved, np.inf)
        # Where only a label differs, any jump explains it: it may take several to flip it.
        jumps = (metric.mismatch(varied, usual) > 0) | (moved > tolerance)
        is_label = metric.elementwise(usual, theirs) <= tolerance
        ratio = np.where(is_label, np.where(jumps, 0, np.inf), ratio)
        self.excess[at] = np.minimum(self.excess[at], ratio / margin)
        has_moved[at] = jumps | (moved > 0)
        return has_moved

    def _vary_sums(self, twin: Twin) -> None:
        """A model with huge inner values magnifies even float32's rounding past the tolerance."""
        metric, margin = self._metric, thresholds.MARGIN_FOR_SAMPLES
        is_near = self.excess < thresholds.BEYOND_DOUBT

        def moves(number: int, rows: Arrays) -> Arrays:
            jittered = twin.run(rows, jitter=np.random.default_rng(number))
            return {"moved": metric.peak(jittered, twin.run(rows))}

        for number in range(thresholds.FEWEST_PERTURBATIONS):
            if len(at := np.flatnonzero((self.excess > 1) & is_near)):
                rows, experiment = take(self._rows, at), partial(moves, number)
                moved = self._comparison.memo(("sums", number), rows, experiment)["moved"]
                gap = metric.peak(take(self._ours, at), take(self._theirs, at))
                ratio = np.where(moved > 0, gap / moved, np.inf) / margin
                self.excess[at] = np.minimum(self.excess[at], ratio)
                is_near[at] = ratio < thresholds.BEYOND_DOUBT

    def _with_noisy_inputs(self, run: _Experiment, sign: int, rows: Arrays) -> Arrays:
        noisy, rng = {}, np.random.default_rng(0)
        for name, column in self._comparison.context.columns.items():
            if column.range and _is_continuous(column):
                values, largest = rows[name], np.abs(np.array(column.range)).max()
                size = np.minimum(
                    thresholds.MOST_INPUT_NOISE * np.abs(values), thresholds.INPUT_NOISE * largest
                )
                noise = sign * rng.choice([-1, 1], values.shape[1:]) * size * (values % 1 != 0)
                noisy[name] = np.clip(values + noise, *column.range).astype(values.dtype)
        return run({**rows, **noisy})


def _is_continuous(column: Column) -> bool:
    return bool(column.range and column.dtype.kind == "f" and not column.choices)


def _with_other_weights(twin: Twin, number: int, rows: Arrays) -> Arrays:
    return twin.run(rows, twin.weights.perturbed(number))
