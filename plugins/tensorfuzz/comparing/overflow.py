"""The objective for a low-precision float that runs out of range."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Diagnosis, Risk, Verdict, hookimpl
from tensorfuzz.comparing.blame.layers import layer_errors
from tensorfuzz.comparing.blame.overflows import overflow
from tensorfuzz.comparing.classifier import Causes
from tensorfuzz.comparing.objective import ComparisonObjective
from tensorfuzz.objectives.nonfinite import NonFinite


class Overflow(ComparisonObjective):
    """Fails when a 16-bit float runs out of range and spoils the output, with or without a NaN."""

    _edges: NonFinite = PrivateAttr()

    @hookimpl
    def criterion(self) -> str:
        return "a narrow float runs out of range, and that harms the output"

    @hookimpl
    def judge(
        self,
        inputs: Arrays,
        outputs: Arrays,
        reference: Arrays,
        risks: Mapping[str, Risk],
        seed_ids: Array,
    ) -> Verdict:
        error = Causes(self._comparison, inputs, outputs, reference).overflow
        # The ways to an edge lead to defects too, such as an export's own way to take a softplus.
        closeness = self._edges.judge(outputs, risks, seed_ids).closeness
        return Verdict(error > 0, closeness, error, by_cause=True)

    @hookimpl
    def signal_names(self, risks: Mapping[str, Risk]) -> list[str]:
        return self._edges.signal_names(risks)

    @hookimpl
    def diagnose(self, inputs: Arrays, seeds: Arrays | None) -> list[Diagnosis]:
        layers = layer_errors(self._comparison, inputs, seeds) if seeds else ()
        return [replace(overflow(self._comparison, inputs), layers=layers)]

    def _prepare(self) -> None:
        self._edges = NonFinite()
        self._edges.setup(self._comparison.context)
