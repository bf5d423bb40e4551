"""The objective for a runtime that departs from what its own graph says."""

from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, Diagnosis, Verdict, hookimpl
from tensorfuzz.comparing.blame.machine import machine
from tensorfuzz.comparing.blame.runtime import departure
from tensorfuzz.comparing.classifier import Cause, Causes
from tensorfuzz.comparing.objective import ComparisonObjective
from tensorfuzz.comparing.survey import seed_errors, survey


class Runtime(ComparisonObjective):
    """Fails when the runtime's result is not what the model's own graph specifies."""

    @hookimpl
    def criterion(self) -> str:
        return "the runtime departs from what the model's own graph says"

    @hookimpl
    def judge(self, inputs: Arrays, outputs: Arrays, reference: Arrays, seed_ids: Array) -> Verdict:
        error = np.fmax(
            Causes(self._comparison, inputs, outputs, reference).runtime,
            seed_errors(self._comparison, Cause.RUNTIME, inputs, seed_ids),
        )
        return Verdict(error > 0, severity=error)

    @hookimpl
    def diagnose(self, inputs: Arrays) -> list[Diagnosis]:
        return [departure(self._comparison, inputs)]

    @hookimpl
    def measurements(self) -> dict[str, Any]:
        return {"machine": machine()}

    def _prepare(self) -> None:
        self._comparison.derived(survey)
