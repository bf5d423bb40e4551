"""The objective for a model that computes another function than its source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Arrays, Diagnosis, Verdict, hookimpl
from tensorfuzz.comparing.blame import defects
from tensorfuzz.comparing.blame.layers import layer_errors
from tensorfuzz.comparing.classifier import Causes, classify_row
from tensorfuzz.comparing.modes import BlackBox, Rounded
from tensorfuzz.comparing.objective import ComparisonObjective
from tensorfuzz.comparing.options import DefectOptions
from tensorfuzz.comparing.summary import method


class Defect(ComparisonObjective, DefectOptions):
    """Fails when the model differs from its source even with its rounding taken out."""

    _groups: dict[str, str] = PrivateAttr()
    """For each part of a signature: the group in which it was first seen. One row may show a fault
    in the first block, and another row the same fault in the second."""
    _culprits: list[tuple[str, str]] = PrivateAttr()
    """Each group, with each node that any row has shown it in."""

    @hookimpl
    def checked_outputs(self) -> list[str]:
        return (
            []
            if isinstance(self._comparison.mode, BlackBox)
            else list(self._comparison.metric.names)
        )

    @hookimpl
    def criterion(self) -> str:
        if isinstance(self._comparison.mode, BlackBox):
            return "the model is random where its source is not"
        return f"{', '.join(self._comparison.metric.names)} differs by more than rounding explains"

    @hookimpl
    def judge(self, inputs: Arrays, outputs: Arrays, reference: Arrays) -> Verdict:
        causes = Causes(self._comparison, inputs, outputs, reference)
        is_open = isinstance(self._comparison.mode, BlackBox)
        closeness = None if is_open else np.log(causes.defect + 1e-9)
        return Verdict(causes.defect > 1, closeness, causes.defect_size, by_cause=True)

    @hookimpl
    def diagnose(self, inputs: Arrays, seeds: Arrays | None) -> list[Diagnosis]:
        comparison = self._comparison
        found = defects.defects(comparison, inputs, classify_row(comparison, inputs))
        layers = layer_errors(comparison, inputs, seeds) if seeds else ()
        return [replace(self._grouped(each), layers=layers) for each in found]

    @hookimpl
    def measurements(self, closest: Sequence[Arrays]) -> dict[str, Any]:
        comparison = self._comparison
        found = {
            "method": method(comparison),
            "is_black_box": isinstance(comparison.mode, BlackBox),
        }
        if not (closest and isinstance(comparison.mode, Rounded)):
            return found
        share = classify_row(comparison, closest[0]).elementwise_without_rounding[0]
        return found | {"share_without_rounding": share}

    @hookimpl
    def save_state(self) -> Arrays:
        tables = {"groups": [*self._groups.items()], "culprits": self._culprits}
        return {name: np.array(pairs, "T").reshape(-1, 2) for name, pairs in tables.items()}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._groups = dict(state["groups"].tolist())
        self._culprits = [(group, name) for group, name in state["culprits"].tolist()]

    def _prepare(self) -> None:
        self._groups, self._culprits = {}, []

    def _grouped(self, defect: defects.DefectReport) -> Diagnosis:
        own, parts = defect.diagnosis, sorted(defect.signature)
        if not parts:
            return own
        group = next((self._groups[each] for each in parts if each in self._groups), own.group)
        self._groups = dict.fromkeys(parts, group) | self._groups
        self._culprits = list(dict.fromkeys([*self._culprits, *((group, n) for n in own.culprits)]))
        return replace(own, group=group, culprits=tuple(n for g, n in self._culprits if g == group))
