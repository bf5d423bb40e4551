"""The objective for a compiled model that is not what its eager self is, under `run`."""

from dataclasses import replace

import numpy as np

from tensorfuzz import Arrays, Diagnosis, Verdict, hookimpl
from tensorfuzz.comparing.classifier import Causes
from tensorfuzz.comparing.float_range import is_finite
from tensorfuzz.comparing.modes import BlackBox, Exact
from tensorfuzz.comparing.objective import ComparisonObjective
from tensorfuzz.metrics import thresholds

_CAUSE = "Compiled, the model gives another result than it does eagerly."
_ADVICE = "Try another version or back end of the compiler, or leave that part uncompiled."


class Compilation(ComparisonObjective):
    """Fails when a compiled model differs from its eager self by more than rounding explains."""

    @hookimpl
    def criterion(self) -> str:
        return "the compiled model differs from its eager self"

    @hookimpl
    def judge(self, inputs: Arrays, outputs: Arrays, reference: Arrays) -> Verdict:
        causes = Causes(self._comparison, inputs, outputs, reference)
        # A NaN is `nonfinite`'s to report, and which side of an edge a row falls on is rounding.
        names, count = self._comparison.metric.floats, len(causes.error)
        finite = is_finite(outputs, names, count, but=reference)
        finite &= is_finite(reference, names, count, but=outputs)
        return Verdict(causes.is_fault & finite, severity=np.nan_to_num(causes.error))

    @hookimpl
    def diagnose(self) -> list[Diagnosis]:
        return [Diagnosis(kind="runtime", cause=_CAUSE, advice=_ADVICE)]

    @hookimpl
    def unchecked(self) -> list[str]:
        """Nobody asked for this comparison, so the run's verdict does not wait on it."""
        return []

    def _prepare(self) -> None:
        context, mode = self._comparison.context, self._comparison.mode
        if not isinstance(mode, BlackBox):
            return
        if mode.source_is_random or context.model.precision == "int8":
            context.note(
                f"The compiled model is not compared with its eager self, since {mode.obstacle}."
            )
            return
        # Both sides round alike, so even a plain function is held to its eager self's values.
        formats = (context.model.precision, *(o.dtype.name for o in context.seed_outputs.values()))
        tolerance = max(mode.tolerance, *(thresholds.RTOLS.get(str(each), 0) for each in formats))
        exact = Exact(tolerance=tolerance, twin=None, obstacle=mode.obstacle)
        self._comparison = replace(self._comparison, mode=exact)
