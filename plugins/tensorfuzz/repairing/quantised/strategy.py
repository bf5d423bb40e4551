"""Repairs a quantised ONNX graph: first its ranges, and then with the cheapest other changes."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tensorfuzz import Arrays, Context, Finding, Workshop
from tensorfuzz.comparing.blame.calibration import TOO_WIDE
from tensorfuzz.comparing.blame.ranking import ranking
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.float_range import is_finite
from tensorfuzz.comparing.limits import budget_of, is_within_budget
from tensorfuzz.comparing.seeds import evenly
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import percent
from tensorfuzz.models.onnx.protos import constants_of
from tensorfuzz.models.onnx.weights import read_tensor
from tensorfuzz.repairing.onnx_file import OnnxStrategy, load_whole, save
from tensorfuzz.repairing.quantised.changes import Change, Kind, of_kind, tensors_of
from tensorfuzz.repairing.quantised.planning import Headrooms, Plan, cheapest
from tensorfuzz.repairing.quantised.ranges import Ranges, masks_unrounded
from tensorfuzz.repairing.quantised.rewriting import Original, Rewriting
from tensorfuzz.repairing.strategy import StuckError, rows_of

_MOST_SEEDS = 256
"""Each plan runs on so many. The trial of the chosen one runs them all."""


class Requantising(OnnxStrategy):
    def __init__(
        self, workshop: Workshop, path: Path, scratch: Path, comparison: Comparison
    ) -> None:
        model, twin = load_whole(path), comparison.twin
        assert twin is not None
        constants = {n: read_tensor(t, Path()) for n, t in constants_of(model.graph).items()}
        weights = comparison.bench.model.weights()
        quantised = {name for name, each in weights.items() if each.spacing is not None}
        real = {name: each for name, each in twin.weights.values.items() if name in quantised}
        sure = real if _twin_is_right(comparison) else twin.weights.known()
        known = {name: each for name, each in real.items() if name in sure}
        self._original = Original(model, constants, real, known, twin.bounds)
        self._ranges = Ranges(model.graph, constants)
        self._masks = frozenset(masks_unrounded(twin, {n: w.values for n, w in weights.items()}))
        self._options: list[Change] | None = None
        self._fixed: Plan = frozenset()
        """Changes that are made whatever the budget allows."""
        self._plan: Plan = frozenset()
        self._has_failed = False
        super().__init__(workshop, path, model.ByteSize(), scratch, {})

    def patch(
        self, comparison: Comparison, findings: Sequence[Finding], rows: Sequence[Arrays]
    ) -> bool:
        # Once new ranges pass, it is still to be seen whether they do so with headroom.
        if not (findings or (self._has_failed and self._options is None)):
            return False
        self._has_failed, before = True, self._plan
        is_refitted = bool(findings) and self._refit(comparison, findings)
        self._fixed |= self._masks
        if any(each.kind == "runtime" for each in findings):
            self._fixed |= {Change(Kind.UNSATURATED, *each) for each in self._kernels(comparison)}
        self._plan |= self._fixed
        # Other ranges give another ranking, so that waits for a trial of these.
        if self._options is not None or not (is_refitted or self._plan != before):
            self._choose(comparison, findings, rows)
            if findings and not is_refitted and self._plan == before:
                self._go_further(findings)
        self._describe()
        return is_refitted or self._plan != before

    def _refit(self, comparison: Comparison, findings: Sequence[Finding]) -> bool:
        assert comparison.twin is not None
        is_coarse = any(each.group == TOO_WIDE or each.kind == "budget" for each in findings)
        given = [*(seed.row for seed in comparison.seeds), *rows_of(findings)]
        return self._ranges.refit(comparison.twin, given, is_coarse)

    def _kernels(self, comparison: Comparison) -> Iterator[tuple[str, tuple[str]]]:
        assert comparison.twin is not None
        if not of_kind(self._fixed, Kind.UNSATURATED):
            for step in comparison.twin.steps.values():
                yield from ((step.node, (n,)) for n in step.reads if n in self._original.real)

    def _choose(
        self, comparison: Comparison, findings: Sequence[Finding], rows: Sequence[Arrays]
    ) -> None:
        if self._options is None:
            self._options = self._ranked(comparison)
        bench = comparison.bench
        seeds = [bench.seeds[at] for at in evenly(list(bench.seeds), _MOST_SEEDS)]
        given = [*(seed[0] for seed in seeds), *rows]
        right = [*(seed[2] for seed in seeds), *map(bench.reference.predict, rows)]
        floats = comparison.metric.floats

        @cache
        def outputs(plan: Plan) -> list[Arrays]:
            self.on_trial()
            session = self._session(save(self._rewritten(plan).model, self._copy))
            return [bench.model.predict_with(session.predict, row) for row in given]

        def meets(plan: Plan, headroom: float) -> bool:
            pairs = [
                (_magnified(*p, headroom), p[1]) for p in zip(outputs(plan), right, strict=True)
            ]
            if not all(is_finite(ours, floats, 1, but=theirs)[0] for ours, theirs in pairs):
                return False
            return is_within_budget(comparison, pairs[: len(seeds)], pairs[len(seeds) :])

        if (
            plan := cheapest(self._options, self._fixed, meets, _headrooms(comparison))
        ) is not None:
            self._plan = plan
        elif findings:
            raise self._stuck(findings)

    def _go_further(self, findings: Sequence[Finding]) -> None:
        """What fails is not the budget, so no plan shows whether it helps."""
        for kind in (Kind.UNROUNDED, Kind.FLOAT32):
            if more := set(of_kind(self._options or (), kind)) - self._plan:
                self._fixed |= more
                self._plan |= more
                return
        raise self._stuck(findings)

    def _stuck(self, findings: Sequence[Finding]) -> StuckError:
        reason = "It fails even with every quantiser out, so the number format is not why."
        if unknown := len(self._original.real) - len(self._original.known):
            reason = (
                f"It fails even with every quantiser out but those of {unknown:,} weights, whose "
                "values the reference does not show. Compare it with the float32 ONNX file that "
                "it was made from, and repair that run."
            )
        return StuckError(reason, findings)

    def _ranked(self, comparison: Comparison) -> list[Change]:
        known, gains = self._original.known, dict[Change, float]()
        for place in comparison.derived(ranking):
            share = "about " * place.is_estimate + percent(place.error)
            why = f"alone it causes an error of {share}"
            if place.part == "quantiser":
                gains[Change(Kind.UNROUNDED, place.node, place.steps, why)] = place.error
            if not (names := tuple(name for name in place.weights if name in known)):
                continue
            why = f"alone its weights' rounding causes an error of {share}"
            if all(np.squeeze(known[name]).ndim <= 1 for name in names):
                gains[Change(Kind.UNROUNDED, place.node, names, why)] = place.error
                continue
            gains[Change(Kind.FINER, place.node, names, why)] = place.error
            is_packed = not self._original.constants.keys() >= set(names)
            for kind in (Kind.EIGHT_BITS, Kind.FLOAT32) if is_packed else (Kind.FLOAT32,):
                size = sum(known[name].size for name in names)
                gains[Change(kind, place.node, names, why)] = place.error**2 / size
        return sorted(gains, key=lambda each: -gains[each])

    def _describe(self) -> None:
        made, floats = self._rewritten(self._plan), tensors_of(self._plan, Kind.UNROUNDED)
        order = {each: at for at, each in enumerate(self._options or ())}
        self.kept, self.other_changes = {}, {}
        for each in sorted(self._plan, key=lambda e: (-e.kind, order.get(e, len(order)), e.node)):
            if each.kind is Kind.FLOAT32:
                self.kept[each.node] = each.why
            elif each.kind is Kind.UNROUNDED:
                is_vector = each.tensors[0] in self._original.known
                what = "now has its constants in float32" if is_vector else "no longer rounds"
                self.other_changes.setdefault(each.node, f"{what}: {each.why}")
            elif account := made.account(each):
                self.other_changes.setdefault(each.node, account + f": {each.why}" * bool(each.why))
        for name, (node, account) in self._ranges.accounts.items():
            if name not in floats:
                self.other_changes.setdefault(node, account)
        self.needed = set(self.kept)

    def _rewritten(self, plan: Plan) -> Rewriting:
        return Rewriting(self._original, self._ranges.grids(), plan)

    def _built(self, kept: Collection[str]) -> Any:
        return self._rewritten(self._plan).model

    def _low_precision_share(self, context: Context) -> float:
        assert context.bench is not None
        weights = context.bench.model.weights().values()
        quantised = sum(each.values.size for each in weights if each.spacing is not None)
        return quantised / max(1, sum(each.values.size for each in weights))


def _twin_is_right(comparison: Comparison) -> bool:
    """Then whatever had to be guessed about the weights, such as a batch norm's epsilon, is so."""
    seeds, metric = evenly(comparison.seeds, thresholds.SEEDS_TO_SAMPLE), comparison.metric
    errors = (metric.elementwise(comparison.lifted(s.row), s.reference)[0] for s in seeds)
    return bool(max(errors) <= thresholds.AGREEMENT * comparison.mode.tolerance)


def _headrooms(comparison: Comparison) -> Headrooms:
    options, ample, scant = (
        budget_of(comparison),
        thresholds.AMPLE_HEADROOM,
        thresholds.SCANT_HEADROOMS,
    )
    cheap = (thresholds.HEADROOM_BY_DEFAULT, ample) if comparison.unbudgeted else (ample,)
    return Headrooms(cheap, widened=scant if options.seeds_only else (ample, *scant))


def _magnified(ours: Arrays, theirs: Arrays, factor: float) -> Arrays:
    """Return the outputs with their errors so many times as large."""
    found = dict(ours)
    for name, own in ours.items():
        if own.dtype.kind == "f" and name in theirs and own.shape == theirs[name].shape:
            gap = np.where(np.isfinite(theirs[name]), own - theirs[name], 0)
            found[name] = own + (factor - 1) * gap
    return found
