"""The objective for a narrow float that runs out of range."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Diagnosis, Risk, Step, Verdict, hookimpl
from tensorfuzz.comparing.check import Check
from tensorfuzz.comparing.layers import layer_errors
from tensorfuzz.comparing.narrowing import chiefly_to_blame, names_of, title_of
from tensorfuzz.comparing.range_harm import (
    HARMFUL,
    harm_between,
    harm_by_range,
    is_finite,
    with_range,
)
from tensorfuzz.comparing.study import Study
from tensorfuzz.comparing.treatment import Treatment, limited
from tensorfuzz.models.numerics.precision import FORMATS
from tensorfuzz.objectives.nonfinite import NonFinite

_ADVICE = "Keep that step in float32, with those that read its result, or scale its argument."


class Overflow(Check):
    """Fails when a narrow float runs out of range and harms the output, with or without a NaN."""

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
        harm = harm_by_range(self._study, inputs, outputs, reference)
        # The ways to an edge lead to defects too, such as an export's own way to take a softplus.
        closeness = self._edges.judge(outputs, risks, seed_ids).closeness
        return Verdict(harm > HARMFUL, closeness, harm, by_cause=True)

    @hookimpl
    def signal_names(self, risks: Mapping[str, Risk]) -> list[str]:
        return self._edges.signal_names(risks)

    @hookimpl
    def diagnose(self, inputs: Arrays, seeds: Arrays | None) -> list[Diagnosis]:
        layers = layer_errors(self._study, inputs, seeds) if seeds else ()
        return [replace(overflow(self._study, inputs), layers=layers)]

    def _survey(self) -> None:
        self._edges = NonFinite()
        self._edges.setup(self._study.context)


def overflow(study: Study, row: Arrays) -> Diagnosis:
    twin, declared = study.twin, study.context.model.precision
    if not (twin and twin.narrow):
        kind = "overflow" if declared in ("float16", "bfloat16") else "defect"
        return Diagnosis(
            kind=kind, cause="The model gives NaN or infinity where its source does not."
        )
    walked = _Extremes(study, row)
    if (name := walked.culprit(_culprits_on_seeds(study))) is None:
        return Diagnosis(
            kind="overflow",
            cause="The narrow format fails inside a kernel, or in several steps together.",
            advice="Keep the layers that carry large values in float32.",
        )
    steps, lost = walked.steps, twin.restoration.lost
    step = steps.get(name) or next(each for each in steps.values() if name in each.reads)
    floats, title = FORMATS[step.format or "float16"], title_of(step)
    if name in lost:
        what = f"In {floats.name} {lost[name]} at {title}."
    elif name in walked.huge:
        peak = walked.huge[name]
        what = f"{title} reaches {peak:,.0f}, and {floats.name} ends at {floats.max:,.0f}."
    else:
        what = (
            f"{title} falls to {walked.tiny[name]:.2g}, and {floats.name} loses its digits below "
            f"{floats.tiny:.2g}."
        )
    cause = f"{what} That alone does the harm, with all else in float32."
    if (others := len(walked.huge.keys() - {name})) > 1:
        cause += f" On this input {others:,} other steps pass the limit too."
    return Diagnosis(
        group=title, kind="overflow", culprits=names_of(step), cause=cause, advice=_ADVICE
    )


def _culprits_on_seeds(study: Study) -> list[str]:
    """One large value overflows many steps. All its inputs are to name the same one."""
    if study.overflowing is None:
        study.overflowing = known = list[str]()
        for _, row, outputs, reference in study.seeds:
            if harm_by_range(study, row, outputs, reference)[0] > HARMFUL:
                name = _Extremes(study, row).culprit(known)
                known += [name] if name and name not in known else []
    return study.overflowing


class _Extremes(Treatment):
    """The steps that one row takes out of their format's range, with the size that they reach."""

    def __init__(self, study: Study, row: Arrays) -> None:
        super().__init__()
        assert study.twin is not None
        self.huge, self.tiny = dict[str, float](), dict[str, float]()
        self._study, self._row, self._lost = study, row, study.twin.restoration.lost
        self._usual = study.twin.treated(row, self, "stored")
        if self._lost:
            self._usual = with_range(study, (), row)

    def __call__(self, step: Step, value: Array) -> Array:
        value = super().__call__(step, value)
        if step.format and value.dtype.kind == "f":
            sizes = np.abs(value[(limited(step, value) != value) & np.isfinite(value)])
            if sizes.max(initial=0) > 1:
                self.huge[step.name] = float(sizes.max())
            elif sizes.size:
                self.tiny[step.name] = float(np.median(sizes))
        return value

    def culprit(self, likely: Sequence[str]) -> str | None:
        beyond = [*(n for n in self.steps if n in self.huge or n in self.tiny), *self._lost]
        for name in likely:
            if name in beyond and self._harm_of({name}) > HARMFUL:
                return name
        found = chiefly_to_blame(beyond, self._harm_of)
        return found if found and self._harm_of({found}) > HARMFUL else None

    def _harm_of(self, names: Collection[str]) -> float:
        study, usual = self._study, self._usual
        harmed = with_range(study, names, self._row)
        is_broken = not is_finite(harmed, study.context.model.diagnostics, 1, but=usual)[0]
        return np.inf if is_broken else float(harm_between(study, harmed, usual)[0])
