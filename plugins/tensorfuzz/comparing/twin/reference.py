"""The twin of a quantised reference, whose rounding is undone with the help of the model's twin."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, cast

from tensorfuzz import Arrays, Bench, Visit, Weight
from tensorfuzz.comparing.seeds import Seed, evenly
from tensorfuzz.comparing.twin.intervention import Intervention
from tensorfuzz.comparing.twin.twin import Twin
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.errors import Metric


class _Unrounded:
    """A specimen whose weights and walks are its twin's."""

    def __init__(self, specimen: Any, twin: Twin) -> None:
        self._specimen, self._twin = specimen, twin
        self.predict, self.layers = specimen.predict, specimen.layers
        self.unoptimised = specimen.unoptimised

    def weights(self) -> Mapping[str, Weight]:
        recovered = {name: Weight(values=each) for name, each in self._twin.weights.values.items()}
        return {**self._specimen.weights(), **recovered}

    def walk(self, rows: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        return self._twin.walk(rows, Intervention(patch=visit) if visit else None)


def twin_of_reference(
    bench: Bench, twin: Twin, metric: Metric, seeds: Sequence[Seed], tolerance: float
) -> Twin:
    """The two change places. No weight moves by more than rounding could have moved it."""
    few = evenly(seeds, 2 * thresholds.SEEDS_TO_SAMPLE)
    swapped = [Seed(each.id, each.row, each.reference, twin.run(each.row)) for each in few]
    other = _holding(bench, bench.reference, _Unrounded(bench.model, twin))
    return Twin(other, metric, swapped, tolerance)


def with_unrounded_reference(bench: Bench, theirs: Twin) -> Bench:
    return _holding(bench, bench.model, _Unrounded(bench.reference, theirs))


def _holding(bench: Bench, model: object, reference: object) -> Bench:
    parts = SimpleNamespace(model=model, reference=reference, seeds=bench.seeds, once=bench.once)
    return cast(Bench, parts)
