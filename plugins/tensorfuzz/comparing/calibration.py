"""The objective for calibrated ranges that do not fit the data."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, Diagnosis, Verdict, hookimpl
from tensorfuzz.comparing.blame.calibration import (
    TOO_NARROW,
    TOO_WIDE,
    UNCOVERED,
    misfit,
    uncovered,
)
from tensorfuzz.comparing.blame.layers import layer_errors
from tensorfuzz.comparing.classifier import Cause, Causes
from tensorfuzz.comparing.modes import Rounded
from tensorfuzz.comparing.objective import ComparisonObjective
from tensorfuzz.comparing.survey import seed_errors, survey

_GROUPS = {Cause.CLIPPING: TOO_NARROW, Cause.COARSENESS: TOO_WIDE}


class Calibration(ComparisonObjective):
    """Fails when a quantiser's range does not fit the seeds, or the range that you stated."""

    _is_uncovered: bool = False
    """An input quantiser misses the stated range, and the seeds do not show it."""
    _has_shown: bool = False
    """Some row has."""

    @hookimpl
    def criterion(self) -> str:
        return "a quantiser's range harms the seeds, or does not cover an input's stated range"

    @hookimpl
    def judge(self, inputs: Arrays, outputs: Arrays, reference: Arrays, seed_ids: Array) -> Verdict:
        errors = [seed_errors(self._comparison, cause, inputs, seed_ids) for cause in _GROUPS]
        errors.append(np.full(len(seed_ids), np.nan))
        if self._is_uncovered:
            error = Causes(self._comparison, inputs, outputs, reference).uncovered
            errors[-1][error > 0] = error[error > 0]
            self._has_shown |= bool(error.any())
        severity = np.nan_to_num(np.fmax.reduce(errors), posinf=np.inf)
        return Verdict(~np.isnan(errors).T, severity=severity, group=[*_GROUPS.values(), UNCOVERED])

    @hookimpl
    def diagnose(self, inputs: Arrays, seeds: Arrays, group: str) -> list[Diagnosis]:
        comparison, mode = self._comparison, self._comparison.mode
        assert isinstance(mode, Rounded)
        found = uncovered(mode) if group == UNCOVERED else misfit(comparison, inputs, group)
        return [replace(found, layers=layer_errors(comparison, inputs, seeds))]

    @hookimpl
    def unchecked(self) -> list[str]:
        mode = self._comparison.mode
        if not isinstance(mode, Rounded):
            return super().unchecked()
        if not self._is_uncovered or self._has_shown:
            return [*mode.unchecked_ranges, *super().unchecked()]
        unreached = "The search did not get there. Raise `max_change`, or state a narrower `range`."
        return [f"{uncovered(mode).cause} {unreached}", *mode.unchecked_ranges]

    @hookimpl
    def measurements(self) -> dict[str, Any]:
        comparison, mode = self._comparison, self._comparison.mode
        warnings = [
            f"Some quantisers have {_GROUPS[cause]}. That affects only {count:,} of "
            f"{len(comparison.bench.seeds):,} seeds, and mildly."
            for cause, count in comparison.derived(survey).excused.items()
            if cause in _GROUPS
        ]
        usage = mode.usage.values() if isinstance(mode, Rounded) else ()
        return {"quantisers": [*map(asdict, usage)], "warnings": warnings}

    def _prepare(self) -> None:
        mode, failing = self._comparison.mode, self._comparison.derived(survey).failing
        is_uncovered = isinstance(mode, Rounded) and mode.uncovered
        self._is_uncovered = bool(is_uncovered) and Cause.CLIPPING not in failing
        self._has_shown = False
