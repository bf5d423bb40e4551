"""Names the step whose low-precision float runs out of range."""

from collections.abc import Collection, Sequence

import numpy as np

from tensorfuzz import Array, Arrays, Diagnosis, Step
from tensorfuzz.comparing.blame.steps import chiefly_to_blame, names_of, title_of
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.float_range import is_finite, overflow_error, with_range
from tensorfuzz.comparing.twin.intervention import Intervention, limited
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.formats import FORMATS

_ADVICE = "Keep that step in float32, with those that read its result, or scale its argument."


def overflow(comparison: Comparison, row: Arrays) -> Diagnosis:
    twin, declared = comparison.twin, comparison.context.model.precision
    if not (twin and (twin.formats or twin.weights.lost)):
        kind = (
            "overflow" if declared in FORMATS and FORMATS[declared].is_low_precision else "defect"
        )
        cause = "The model gives NaN or infinity where its source does not."
        return Diagnosis(kind=kind, cause=cause)
    extremes = _Extremes(comparison, row)
    if (name := extremes.culprit(comparison.derived(_culprits_on_seeds))) is None:
        return Diagnosis(
            kind="overflow",
            cause="The low-precision format fails inside a kernel, or in several steps together.",
            advice="Keep the layers that carry large values in float32.",
        )
    steps, lost = extremes.steps, twin.weights.lost
    step = steps.get(name) or next(each for each in steps.values() if name in each.reads)
    floats, title = FORMATS[step.format or "float16"], title_of(step)
    if name in lost:
        what = f"In {floats.name} {lost[name]} at {title}."
    elif name in extremes.huge:
        peak = extremes.huge[name]
        what = f"{title} reaches {peak:,.0f}, and {floats.name} ends at {floats.max:,.0f}."
    else:
        what = (
            f"{title} falls to {extremes.tiny[name]:.2g}, and {floats.name} loses its digits "
            f"below {floats.tiny:.2g}."
        )
    cause = f"{what} That alone causes the error, with all else in float32."
    if (others := len(extremes.huge.keys() - {name})) > 1:
        cause += f" On this input {others:,} other steps pass the limit too."
    return Diagnosis(
        group=title, kind="overflow", culprits=names_of(step), cause=cause, advice=_ADVICE
    )


def _culprits_on_seeds(comparison: Comparison) -> list[str]:
    """One large value overflows many steps. All its inputs are to name the same one."""
    known = list[str]()
    for _, row, outputs, reference in comparison.seeds:
        if overflow_error(comparison, row, outputs, reference)[0]:
            name = _Extremes(comparison, row).culprit(known)
            if name and name not in known:
                known.append(name)
    return known


class _Extremes:
    """The steps that one row takes out of their format's range, with the size that they reach."""

    def __init__(self, comparison: Comparison, row: Arrays) -> None:
        assert comparison.twin is not None
        self._comparison, self._twin, self._row = comparison, comparison.twin, row
        self.huge, self.tiny = dict[str, float](), dict[str, float]()
        self._usual = self._twin.walk(row, record := Intervention(patch=self._note), "stored")
        self.steps = record.steps
        if self._twin.weights.lost:
            self._usual = with_range(self._twin, (), row)

    def culprit(self, likely: Sequence[str]) -> str | None:
        beyond = [name for name in self.steps if name in self.huge or name in self.tiny]
        beyond += self._twin.weights.lost
        for name in likely:
            if name in beyond and self._error_of({name}) > thresholds.LARGE_OVERFLOW_ERROR:
                return name
        found = chiefly_to_blame(beyond, self._error_of)
        return (
            found if found and self._error_of({found}) > thresholds.LARGE_OVERFLOW_ERROR else None
        )

    def _note(self, step: Step, value: Array) -> Array:
        if step.format and value.dtype.kind == "f":
            sizes = np.abs(value[(limited(step, value) != value) & np.isfinite(value)])
            if sizes.max(initial=0) > 1:
                self.huge[step.name] = float(sizes.max())
            elif sizes.size:
                self.tiny[step.name] = float(np.median(sizes))
        return value

    def _error_of(self, names: Collection[str]) -> float:
        comparison, limited_outputs = self._comparison, with_range(self._twin, names, self._row)
        if not is_finite(limited_outputs, comparison.context.model.diagnostics, 1, but=self._usual)[
            0
        ]:
            return np.inf
        return float(comparison.metric.error_or_mismatch(limited_outputs, self._usual)[0])
