"""The model's lifted twin: its own graph in float32, with nothing rounded.

The twin of a sound export computes just what the source does. So a difference between those two is
a defect, and a difference between the twin and the model is the number format's doing. Putting back
one kind of rounding at a time shows which.
"""

from collections.abc import Collection, Sequence
from typing import Any, Literal

import numpy as np

from tensorfuzz import Array, Arrays, Bench, Step, Weight
from tensorfuzz.comparing.restoring import Restoration
from tensorfuzz.comparing.ruler import Ruler
from tensorfuzz.comparing.treatment import Bounds, Treatment

_SEEDS_FOR_BOUNDS, _SEEDS_FOR_TRIALS, _MOST_TRIALS = 32, 4, 40
_RELU6 = 6.0


class Twin:
    def __init__(
        self, bench: Bench, ruler: Ruler, seed_ids: Sequence[int], tolerance: float
    ) -> None:
        self._model, self._ruler = bench.model, ruler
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
        self.bounds: Bounds = {}
        if self.calibrated:
            self._unfold(seeds, tolerance)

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

    def readings(self) -> list[dict[str, Any]]:
        """Return treatments that show what an activation which no seed reaches could do.

        A cap above a quantiser's range leaves no trace in the graph.
        """
        every = self.calibrated
        low = {name: self.bounds.get(name, (-np.inf,))[0] for name in every}
        capped = {n: (low[n], _RELU6) for n in every if _ends(self.steps[n])[1] <= _RELU6 * 1.01}
        parts = [{"limited": set(names)} for names in (every, every[::2], every[1::2])]
        return [*parts, {"bounds": capped}] if every else []

    def _unfold(self, seeds: list[tuple[Arrays, Arrays, Arrays]], tolerance: float) -> None:
        """A converter drops a ReLU or a clip whose work the next quantiser's range does."""
        floors, clips = dict[str, tuple[float, float]](), dict[str, tuple[float, float]]()

        def visit(step: Step, value: Array) -> Array:
            is_input = all(
                self.steps[n].operation == "input" for n in step.reads if n in self.steps
            )
            if (
                step.range is None
                or not value.size
                or (is_input and set(step.reads) <= self.steps.keys())
            ):
                return value
            (low, high), slack = _ends(step), float(np.max(np.asarray(step.spacing)))
            if low == 0 and value.min() < -1e-3 * np.abs(value).max():
                floors[step.name] = (0, np.inf)
            value = np.clip(value, *floors.get(step.name, (-np.inf, np.inf)))
            # A clip's bounds are round numbers, and a calibrated range's hardly ever are.
            nearest = np.rint(2 * np.array([low, high])) / 2
            is_round = np.abs(nearest - (low, high)) <= slack
            if np.any(
                is_round & (nearest != 0) & [value.min() < low - slack, value.max() > high + slack]
            ):
                ends = np.where(is_round, nearest, [-np.inf, np.inf]).tolist()
                clips[step.name] = ends[0], ends[1]
            return value

        for row, _, _ in seeds:
            self._model.walk(row, self.restoration.values, visit)
        self.bounds = floors
        if clips:
            self.bounds = floors | self._helpful(clips, seeds, tolerance)

    def _helpful(
        self, clips: Bounds, seeds: list[tuple[Arrays, Arrays, Arrays]], tolerance: float
    ) -> dict[str, tuple[float, float]]:
        """Return those of the clips that bring the twin nearer to the source."""

        def errors(names: Collection[str]) -> Array:
            bounds = {name: clips[name] for name in names}
            return np.array(
                [
                    self._ruler.peak(self.run(row, bounds=bounds), right)[0]
                    for row, _, right in seeds
                ]
            )

        if (plain := errors(())).max() <= tolerance:
            return {}
        worst = np.argsort(-plain)[:_SEEDS_FOR_TRIALS]
        seeds = [seeds[at] for at in worst]
        best, kept = min((plain[worst].mean(), []), (errors(clips).mean(), list(clips)))
        for name in list(clips)[:_MOST_TRIALS]:
            other = [each for each in clips if (each in kept) != (each == name)]
            if best > tolerance and (error := errors(other).mean()) < 0.9 * best:
                best, kept = error, other
        return {name: clips[name] for name in kept}


def _ends(step: Step) -> tuple[float, float]:
    assert step.range is not None
    return float(np.min(step.range[0])), float(np.max(step.range[1]))


def _source_weights(bench: Bench) -> dict[str, Weight]:
    try:
        return dict(bench.reference.weights())
    except NotImplementedError:
        return {}
