"""Finds the float16 steps that some rows bring near the end of their range."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tensorfuzz import Array, Arrays, Finding, Step
from tensorfuzz.comparing.blame.steps import names_of
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.twin.intervention import Intervention, limited
from tensorfuzz.metrics.formats import FORMATS
from tensorfuzz.metrics.gaps import relative_error
from tensorfuzz.metrics.thresholds import HEADROOM, LARGE_HEADROOM_ERROR, MASK, NEAR_THE_LEAST

_HALF = FORMATS["float16"]


@dataclass(kw_only=True)
class _Tight(Intervention):
    tight: Collection[str] = ()
    peaks: dict[str, float] = field(default_factory=dict)
    small: list[str] = field(default_factory=list)

    def __call__(self, step: Step, value: Array) -> Array:
        value = super().__call__(step, value)
        if step.format != _HALF.name or value.dtype.kind != "f":
            return value
        if self.tight and step.name not in self.tight:
            return value
        # The format's least number stands for a mask, in any format.
        is_mask = (
            (np.abs(value / _HALF.max + 1) < NEAR_THE_LEAST) | (value < -MASK) | ~np.isfinite(value)
        )
        sizes = np.where(is_mask, 0, np.abs(value))
        if not self.tight:
            self.peaks[step.name] = float(sizes.max(initial=0))
            if ((sizes > 0) & (sizes < _HALF.tiny * HEADROOM)).any():
                self.small.append(step.name)
            return value
        coarse = limited(step, value / HEADROOM) * HEADROOM
        return np.where(
            sizes > _HALF.max / HEADROOM, value * np.inf, np.where(sizes < 1, coarse, value)
        )


class Headroom:
    """What some rows ask of the model's steps."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self.steps: dict[str, Step] = {}
        self.peaks: dict[str, float] = {}

    def look(self, row: Arrays) -> tuple[Arrays, _Tight]:
        assert self._comparison.twin is not None
        outputs = self._comparison.twin.walk(row, walked := _Tight(), "stored")
        self.steps |= walked.steps
        self.peaks |= {n: max(peak, self.peaks.get(n, 0)) for n, peak in walked.peaks.items()}
        return outputs, walked

    def unsafe(self, rows: Sequence[Arrays]) -> Iterator[tuple[Step, str]]:
        """Yield each step that spoils a result when it alone has less range, and say why."""
        known: set[str] = set()
        for row in rows:
            usual, walked = self.look(row)
            large = [n for n, peak in walked.peaks.items() if peak > _HALF.max / HEADROOM]
            small = [name for name in walked.small if name not in large]
            for suspects, inner in ((large, True), (small, False)):
                if not (suspects := [name for name in suspects if name not in known]):
                    continue
                spoils = partial(self._spoils, row, usual, self._inner(row) if inner else {})
                for name in _at_fault(suspects, spoils):
                    known.add(name)
                    yield self.steps[name], _why(self.steps[name], walked.peaks[name])

    def blamed(self, findings: Sequence[Finding]) -> Iterator[tuple[Step, str]]:
        """Yield the low-precision steps that the findings name."""
        for finding in findings:
            for step in self.steps.values():
                if step.format and names_of(step) == finding.culprits[: len(names_of(step))]:
                    yield step, (finding.cause or "").partition(". ")[0].rstrip(".")

    def readers(self, step: Step) -> list[Step]:
        return [each for each in self.steps.values() if step.name in each.reads]

    def _inner(self, row: Arrays) -> Arrays:
        assert self._comparison.twin is not None
        self._comparison.twin.walk(row, record := Intervention(keeps_values=True), "stored")
        return {name: each for name, each in record.values.items() if each.dtype.kind == "f"}

    def _spoils(self, row: Arrays, usual: Arrays, inner: Arrays, names: Collection[str]) -> bool:
        """Whether less range in these steps changes the output, or any of the `inner` results.

        A large channel beside it may hide from the output that a layer has gone silent.
        """
        assert self._comparison.twin is not None
        changes = [0.0]

        def compare(step: Step, value: Array) -> Array:
            # An infinity that a later step absorbs, as a tanh does, has changed nothing.
            if (own := inner.get(step.name)) is not None and own.shape == value.shape:
                is_seen = np.isfinite(value) & (np.abs(own) < _HALF.max / HEADROOM)
                changes.append(relative_error(np.where(is_seen, value, own), own))
            return value

        tight = _Tight(tight=set(names), patch=compare)
        outputs = self._comparison.twin.walk(row, tight, "stored")
        is_broken = any(
            (np.isfinite(usual[name]) & ~np.isfinite(outputs[name])).any()
            for name in self._comparison.context.model.diagnostics
            if name in usual and usual[name].shape == outputs[name].shape
        )
        error = self._comparison.metric.error(outputs, usual)[0]
        return is_broken or max(error, *changes) > LARGE_HEADROOM_ERROR


def _at_fault(names: list[str], spoils: Callable[[Collection[str]], bool]) -> list[str]:
    """Test the steps together, and then each half of those that are at fault."""
    if not (names and spoils(names)):
        return []
    if len(names) == 1:
        return names
    halves = names[: len(names) // 2], names[len(names) // 2 :]
    return [name for half in halves for name in _at_fault(half, spoils)]


def seeds_with_peaks(comparison: Comparison) -> list[Arrays]:
    """Of all the seeds: for each step that comes near its limit, the one that takes it furthest."""
    headroom, furthest = Headroom(comparison), dict[str, int]()
    for at, (row, _, _) in comparison.bench.seeds.items():
        for name, peak in headroom.look(row)[1].peaks.items():
            if _HALF.max / HEADROOM < peak == headroom.peaks[name]:
                furthest[name] = at
    return [comparison.bench.seeds[at][0] for at in sorted(set(furthest.values()))]


def peaks_by_layer(
    comparison: Comparison, rows: Sequence[Arrays]
) -> Mapping[str, tuple[float, float]]:
    """Return each layer's largest value on the seeds, and on those and the rows together."""
    headroom, tables = Headroom(comparison), list[dict[str, float]]()
    for some in ([seed.row for seed in comparison.seeds], rows):
        for row in some:
            headroom.look(row)
        tables.append(table := dict[str, float]())
        for name, peak in headroom.peaks.items():
            layer = headroom.steps[name].layer or headroom.steps[name].node
            table[layer] = max(peak, table.get(layer, 0))
    return {layer: (tables[0].get(layer, 0), peak) for layer, peak in tables[1].items()}


def _why(step: Step, peak: float) -> str:
    if peak <= _HALF.max / HEADROOM:
        return f"{step.node} gives values so small that float16 loses their digits"
    where = "past" if peak > _HALF.max else "too near"
    shown = f"{peak:,.0f}" if peak < 1e9 else f"{peak:.2g}"
    return f"{step.node} reaches {shown}, {where} float16's limit of {_HALF.max:,.0f}"
