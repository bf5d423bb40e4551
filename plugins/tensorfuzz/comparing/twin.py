"""The model's lifted twin: its own graph in float32, with nothing rounded.

The twin of a sound export computes just what the source does. So a difference between those two is
a defect, and a difference between the twin and the model is the number format's doing. Putting back
one kind of rounding at a time shows which.
"""

from collections.abc import Sequence
from typing import Any, Literal

from tensorfuzz import Arrays, Bench, Weight
from tensorfuzz.comparing.folding import Folding
from tensorfuzz.comparing.restoring import Restoration
from tensorfuzz.comparing.ruler import Ruler
from tensorfuzz.comparing.treatment import Treatment

_SEEDS_FOR_BOUNDS = 32


class Twin:
    def __init__(
        self, bench: Bench, ruler: Ruler, seed_ids: Sequence[int], tolerance: float
    ) -> None:
        self._model = bench.model
        seeds = [bench.seeds[at] for at in seed_ids[:: 1 + len(seed_ids) // _SEEDS_FOR_BOUNDS]]
        self._model.walk(seeds[0][0], None, first := Treatment())
        self.steps = first.steps
        self.quantisers = [name for name, step in self.steps.items() if step.spacing is not None]
        self.calibrated = [name for name, step in self.steps.items() if step.range is not None]
        self.narrow = {name: step.format for name, step in self.steps.items() if step.format}
        stored = self._model.weights()
        is_rounded = any(each.spacing is not None or each.format for each in stored.values())
        self.restoration = Restoration(stored, _source_weights(bench) if is_rounded else {})
        self.is_exact = not (self.quantisers or self.narrow or is_rounded)
        """The model is its own twin, but for what its runtime's optimiser does."""
        folding = Folding(bench, self.steps, self.restoration.values)
        folding.learn(seeds, ruler, tolerance)
        self.bounds, self.readings = folding.bounds, folding.readings()

    def run(
        self,
        rows: Arrays,
        weights: int | Literal["stored"] | Arrays | None = None,
        **treatment: Any,
    ) -> Arrays:
        """`weights` may be the number of a shake. By default they are the restored ones."""
        return self.treated(rows, Treatment(**treatment) if treatment else None, weights)

    def treated(
        self,
        rows: Arrays,
        treatment: Treatment | None,
        weights: int | Literal["stored"] | Arrays | None = None,
    ) -> Arrays:
        if self.bounds:
            treatment = treatment or Treatment()
            treatment.bounds = {**self.bounds, **treatment.bounds}
        if isinstance(weights, int):
            weights = self.restoration.shaken(weights)
        chosen = (
            None
            if isinstance(weights, str)
            else self.restoration.values
            if weights is None
            else weights
        )
        return self._model.walk(rows, chosen, treatment)

    def together(self, rows: Arrays) -> Arrays:
        """Return the last row's outputs, from one call."""
        treatment = Treatment(bounds=self.bounds) if self.bounds else None
        return self._model.walk(rows, self.restoration.values, treatment, together=True)

    def as_written(self, rows: Arrays) -> Arrays:
        """Return what the graph says that the model gives, with all its rounding."""
        every = {*self.quantisers, *self.narrow}
        return self.run(rows, "stored", rounded=every, limited=every)


def _source_weights(bench: Bench) -> dict[str, Weight]:
    try:
        return dict(bench.reference.weights())
    except NotImplementedError:
        return {}
