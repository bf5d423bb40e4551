"""The objective for limits in the task's own terms. It also measures the error for the report."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Diagnosis, Verdict, hookimpl
from tensorfuzz.comparing import summary
from tensorfuzz.comparing.blame.explaining import explanation
from tensorfuzz.comparing.blame.layers import layer_errors
from tensorfuzz.comparing.blame.ranking import Rounding, ranking
from tensorfuzz.comparing.classifier import Cause, Causes, classify_row
from tensorfuzz.comparing.limits import GROSS, ErrorLimits, limits_for, seeds_checksum
from tensorfuzz.comparing.modes import Rounded
from tensorfuzz.comparing.objective import ComparisonObjective
from tensorfuzz.comparing.options import BudgetOptions
from tensorfuzz.comparing.survey import among_seeds, survey
from tensorfuzz.comparing.ties import without_ties
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import percent

_MOST_REPORTED = 20


class ErrorBudget(ComparisonObjective, BudgetOptions):
    """Fails past a limit that you set or, with none, if rounding takes the seeds far off."""

    _limits: ErrorLimits = PrivateAttr()
    _errors: dict[str, Any] = PrivateAttr()
    """By output, once the search has ended."""
    _is_exceeded: bool = False

    @hookimpl
    def criterion(self) -> str:
        return "; ".join([*self._limits.on_seeds, *self._limits.on_rows]) or "none is set"

    @hookimpl
    def judge(self, inputs: Arrays, outputs: Arrays, reference: Arrays, seed_ids: Array) -> Verdict:
        comparison, limits = self._comparison, self._limits
        ways = {n: among_seeds(comparison, inputs, seed_ids, s) for n, s in limits.on_seeds.items()}
        for name, test in limits.on_rows.items():
            ways[name] = without_ties(comparison, test, inputs, test(outputs, reference))
        # The search climbs the error even where it cannot fail, to tell the worst that it finds.
        closeness = np.log(comparison.metric.error(outputs, reference) + 1e-12)
        failed = np.array([*ways.values()], bool).reshape(len(ways), len(seed_ids)).T
        return Verdict(failed, closeness, group=list(ways))

    @hookimpl
    def diagnose(self, inputs: Arrays, seeds: Arrays, group: str) -> list[Diagnosis]:
        comparison = self._comparison
        self._is_exceeded = True
        found = explanation(comparison, inputs, causes := classify_row(comparison, inputs))
        cause, advice = found.cause, found.advice or self._advice()
        if group == GROSS:
            usual = percent(np.median([*comparison.derived(survey).errors.values()]))
            cause = (
                f"The result is {percent(causes.error[0])} off, and the median seed's {usual}. "
                "That is no rounding."
            )
            advice = "Run both models on this input, and compare their inner results."
        elif causes.chief() is Cause.ROUNDING and not found.culprits and (worst := self._worst()):
            listed = "; ".join(
                f"the {each.part} of {each.node} ({percent(each.error)})"
                for each in worst[: thresholds.MOST_CULPRITS]
            )
            cause = f"{cause} Tried alone on the seeds, these cause the most error: {listed}."
        cause = cause or "Whether this is rounding or a defect is not known."
        layers = layer_errors(comparison, inputs, seeds)
        return [replace(found, kind="budget", cause=cause, advice=advice, layers=layers)]

    @hookimpl
    def measurements(self, closest: Sequence[Arrays], seeds: Sequence[Arrays]) -> dict[str, Any]:
        comparison, bench = self._comparison, self._comparison.bench
        row, seed = (closest[0], seeds[0]) if closest else (comparison.seeds[0].row,) * 2
        worst = bench.model.predict(row), bench.reference.predict(row)
        self._errors = summary.errors_by_output(comparison, [worst])
        is_too_coarse = self._is_exceeded or comparison.derived(survey).failing
        return {
            "errors": self._errors,
            "label_agreement": summary.label_agreement(comparison),
            "harm": np.mean([*comparison.derived(survey).errors.values()]),
            "seeds_checksum": seeds_checksum(comparison),
            "layers": [asdict(each) for each in layer_errors(comparison, row, seed)],
            "ranking": [
                {"node": each.node, "part": each.part, "error": each.error}
                for each in (self._worst() if is_too_coarse else ())
            ],
            "warnings": [*self._limits.warnings, *self._warnings(row, *worst)],
        }

    @hookimpl
    def unchecked(self) -> list[str]:
        return summary.no_verdict(self._comparison, self._errors)

    def _prepare(self) -> None:
        self._limits, self._errors = limits_for(self._comparison, self), {}
        self._is_exceeded = False

    def _worst(self) -> list[Rounding]:
        every = self._comparison.derived(ranking)
        return [each for each in every if each.error and not each.is_estimate][:_MOST_REPORTED]

    def _warnings(self, row: Arrays, outputs: Arrays, reference: Arrays) -> list[str]:
        """Say so if the search found a far worse input than any seed, and it did not fail."""
        comparison, seeds = self._comparison, self._comparison.derived(survey)
        causes = Causes(comparison, row, outputs, reference)
        usual = max(
            thresholds.LARGE_ERROR, thresholds.WORSE_THAN_BASELINE * max(seeds.errors.values())
        )
        if causes.error[0] <= usual or seeds.failing or not isinstance(comparison.mode, Rounded):
            return []
        if causes.is_explained[0] or causes.uncovered[0]:
            return []
        account, why = (
            comparison.metric.account(outputs, reference),
            explanation(comparison, row, causes),
        )
        return [f"The search found an input on which {account}. {why.cause or ''}".strip()]

    def _advice(self) -> str:
        twin, accept = self._comparison.twin, "or set a budget that you accept."
        if not twin:
            return f"Compare the two models' inner results on this input, {accept}"
        if twin.quantisers or twin.has_quantised_weights:
            return f"Quantise per channel, leave the sensitive layers in float32, {accept}"
        return (
            f"Keep the sensitive layers in float32, {accept}"
            if twin.formats
            else "Raise the budget."
        )
