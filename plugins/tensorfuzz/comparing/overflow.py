"""The objective for a narrow float that runs out of range."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Diagnosis, Risk, Verdict, hookimpl
from tensorfuzz._outputs import flat, take
from tensorfuzz.comparing.check import Check
from tensorfuzz.comparing.layers import layer_errors
from tensorfuzz.comparing.narrowing import chiefly_to_blame, names_of, title_of
from tensorfuzz.comparing.study import Study
from tensorfuzz.comparing.treatment import Treatment, limited
from tensorfuzz.models.numerics.precision import FORMATS
from tensorfuzz.objectives.nonfinite import NonFinite

# Twenty times what float16's rounding does.
_HARMFUL = 0.02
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
        return Verdict(harm > _HARMFUL, closeness, harm, by_cause=True)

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


def harm_by_range(study: Study, rows: Arrays, outputs: Arrays, reference: Arrays) -> Array:
    """Return the harm in each row where the format's range does it, and otherwise 0."""
    twin, diagnostics = study.twin, study.context.model.diagnostics
    harm = _harm(study, outputs, reference)
    harm[~_is_finite(outputs, diagnostics, len(harm))] = np.inf
    found = np.zeros(len(harm))
    is_short = twin is not None and any(FORMATS[f].overflows_early for f in twin.narrow.values())
    is_suspect = harm > _HARMFUL if is_short else harm == np.inf
    if study.is_exact or not len(at := np.flatnonzero(is_suspect)):
        return found
    rows, outputs = take(rows, at), take(outputs, at)
    sound = study.remembered("sound", rows, twin.run) if twin else take(reference, at)
    names = [*study.ruler.floats, *(name for name in diagnostics if name in sound)]
    is_broken = ~_is_finite(outputs, names, len(at), but=sound)
    found[at[is_broken]] = np.inf
    if is_short and not is_broken.all():
        rows, at = take(rows, ~is_broken), at[~is_broken]
        pair = (
            study.remembered("range", rows, partial(_with_range, study, None)),
            study.remembered("no range", rows, partial(_with_range, study, ())),
        )
        found[at] = np.where(
            _harm(study, *pair) > np.clip(harm[at] / 4, _HARMFUL, 0.25), harm[at], 0
        )
    return found


def overflow(study: Study, row: Arrays) -> Diagnosis:
    twin, declared = study.twin, study.context.model.precision
    if not (twin and twin.narrow):
        kind = "overflow" if declared in ("float16", "bfloat16") else "defect"
        return Diagnosis(
            kind=kind, cause="The model gives NaN or infinity where its source does not."
        )
    twin.treated(row, walked := Treatment(keeps_values=True), "stored")
    usual, lost = _with_range(study, (), row), twin.restoration.lost

    def harm_of(names: Collection[str]) -> float:
        harmed = _with_range(study, names, row)
        is_broken = not _is_finite(harmed, study.context.model.diagnostics, 1, but=usual)[0]
        return np.inf if is_broken else float(_harm(study, harmed, usual)[0])

    steps = walked.steps
    beyond = [
        name
        for name, step in steps.items()
        if step.format
        and (
            name not in walked.values
            or (limited(step, walked.values[name]) != walked.values[name]).any()
        )
    ]
    if (name := chiefly_to_blame([*beyond, *lost], harm_of)) is None or harm_of({name}) <= _HARMFUL:
        cause = "The narrow format fails inside a kernel, or in several steps together."
        return Diagnosis(
            kind="overflow",
            cause=cause,
            advice="Keep the layers that carry large values in float32.",
        )
    step = steps.get(name) or next(each for each in steps.values() if name in each.reads)
    floats = FORMATS[step.format or "float16"]
    sizes = np.abs(walked.values.get(name, np.zeros(0)))
    if name in lost:
        what = f"In {floats.name} {lost[name]} at {title_of(step)}."
    elif (largest := sizes[np.isfinite(sizes)].max(initial=0)) > floats.max or not sizes.size:
        what = (
            f"{title_of(step)} "
            + (f"reaches {largest:,.0f}" if sizes.size else "overflows")
            + f", and {floats.name} ends at {floats.max:,.0f}."
        )
    else:
        least = np.median(sizes[(sizes > 0) & (sizes < floats.tiny)])
        what = (
            f"{title_of(step)} falls to {least:.2g}, and {floats.name} loses its digits below "
            f"{floats.tiny:.2g}."
        )
    cause = f"{what} That alone does the harm, with all else in float32."
    return Diagnosis(
        group=title_of(step), kind="overflow", culprits=names_of(step), cause=cause, advice=_ADVICE
    )


class _Every:
    def __contains__(self, name: object) -> bool:
        return True


def _with_range(study: Study, names: Collection[str] | None, rows: Arrays) -> Arrays:
    """Hold these steps and constants, or all, to the range of their format."""
    assert study.twin is not None
    restoration = study.twin.restoration
    kept = (
        {}
        if names is None
        else {n: restoration.values[n] for n in restoration.lost if n not in names}
    )
    treatment: Any = {"limited": _Every()} if names is None else {"limited": names} if names else {}
    return study.twin.run(rows, kept or "stored", **treatment)


def _harm(study: Study, ours: Arrays, theirs: Arrays) -> Array:
    return np.maximum(study.ruler.harm(ours, theirs), study.ruler.mismatch(ours, theirs))


def _is_finite(
    outputs: Arrays, names: Collection[str], count: int, but: Arrays | None = None
) -> Array:
    """An element does not count if it is not finite in `but` either."""
    finite = np.ones(count, bool)
    for name in (each for each in names if each in outputs and outputs[each].dtype.kind in "fc"):
        good = np.isfinite(flat(outputs[name]))
        if but and name in but and but[name].size == good.size and but[name].dtype.kind in "fc":
            good |= ~np.isfinite(flat(but[name]))
        finite &= good.all(axis=1)
    return finite
