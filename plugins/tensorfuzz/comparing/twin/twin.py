"""A model's twin: its own graph in float32, with nothing rounded.

The twin of a sound export computes just what the source does. So a difference between those two is
a defect, and a difference between the twin and the model is the number format's doing. Putting back
one kind of rounding at a time shows which.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from tensorfuzz import Arrays, Bench
from tensorfuzz.comparing.seeds import Seed, evenly
from tensorfuzz.comparing.twin.folding import FoldedActivations
from tensorfuzz.comparing.twin.intervention import EVERY_STEP, Intervention
from tensorfuzz.comparing.twin.source import source_weights
from tensorfuzz.comparing.twin.weights import RecoveredWeights, are_mostly_4_bit
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.errors import Metric

_Weights: TypeAlias = Literal["recovered", "stored"] | Arrays


class Twin:
    def __init__(
        self, bench: Bench, metric: Metric, seeds: Sequence[Seed], tolerance: float
    ) -> None:
        self._model = bench.model
        self.outputs = tuple(self._model.walk(seeds[0].row, None, first := Intervention()))
        self.steps = first.steps
        self.quantisers = [name for name, step in self.steps.items() if step.spacing is not None]
        self.calibrated = [name for name, step in self.steps.items() if step.range is not None]
        self.formats = {name: step.format for name, step in self.steps.items() if step.format}
        """The steps that the model holds in a low-precision float, each with its format."""
        stored = self._model.weights()
        self.has_quantised_weights = any(each.spacing is not None for each in stored.values())
        is_rounded = self.has_quantised_weights or any(each.format for each in stored.values())
        self.weights = RecoveredWeights(stored, source_weights(bench) if is_rounded else {})
        self.has_4_bit_weights = are_mostly_4_bit(stored)
        self.is_exact = not (self.quantisers or self.formats or is_rounded)
        """The model is its own twin, but for what its runtime's optimiser does."""
        folding = FoldedActivations(bench, self.steps, self.weights.values)
        folding.learn(evenly(seeds, 2 * thresholds.SEEDS_TO_SAMPLE), metric, tolerance)
        self.bounds, self.readings = folding.bounds, folding.readings()

    def run(self, rows: Arrays, weights: _Weights = "recovered", **intervention: Any) -> Arrays:
        return self.walk(rows, Intervention(**intervention) if intervention else None, weights)

    def walk(
        self, rows: Arrays, intervention: Intervention | None, weights: _Weights = "recovered"
    ) -> Arrays:
        if self.bounds:
            intervention = intervention or Intervention()
            intervention.bounds = {**self.bounds, **intervention.bounds}
        if isinstance(weights, str):
            chosen = self.weights.values if weights == "recovered" else None
            return self._model.walk(rows, chosen, intervention)
        return self._model.walk(rows, weights, intervention)

    def together(self, rows: Arrays) -> Arrays:
        """Return the last row's outputs, from one call."""
        intervention = Intervention(bounds=self.bounds) if self.bounds else None
        return self._model.walk(rows, self.weights.values, intervention, together=True)

    def as_written(self, rows: Arrays) -> Arrays:
        """Return what the graph says that the model gives, with all its rounding."""
        return self.run(rows, "stored", rounded=EVERY_STEP, limited=EVERY_STEP)

    def unclipped(self, rows: Arrays) -> Arrays:
        """The same, with no end to any range."""
        return self.run(rows, "stored", rounded=EVERY_STEP)
