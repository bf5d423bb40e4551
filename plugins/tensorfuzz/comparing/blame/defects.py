"""Words the defects of one row."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorfuzz import Arrays, Diagnosis, Step
from tensorfuzz.comparing.blame.digits import lost_digits
from tensorfuzz.comparing.blame.localising import Fault, faults
from tensorfuzz.comparing.blame.steps import names_of, title_of, with_operation
from tensorfuzz.comparing.classifier import Causes
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.mode_choice import variation
from tensorfuzz.comparing.modes import AgainstFloat64, Exact
from tensorfuzz.comparing.twin.intervention import Intervention
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import percent, relative_error, rounded_up


class DefectReport(NamedTuple):
    diagnosis: Diagnosis
    signature: frozenset[str] = frozenset()
    """Two defects that share a part of this are the same fault, in different blocks."""


def defects(comparison: Comparison, row: Arrays, causes: Causes) -> list[DefectReport]:
    if causes.is_random[0]:
        return [DefectReport(_randomness(comparison, row))]
    mode = comparison.mode
    if isinstance(mode, AgainstFloat64) and (lost := lost_digits(comparison, row)).culprits:
        return [DefectReport(lost)]
    found, reason = [], "no one layer's error accounts for it"
    if isinstance(mode, Exact) and mode.obstacle:
        reason = mode.obstacle
    try:
        found = faults(comparison, row) if comparison.twin else []
    except Exception as error:  # The finding stands without them.
        reason = f"the search for it failed ({type(error).__name__}: {error!s:.200})"
    accepting = _accepting(comparison, causes)
    if known := [_named(each, accepting) for each in found if each.places[0].names]:
        return known
    if found and (steps := found[0].places[0].steps):
        reason = f"it lies somewhere from {steps[0].node} to {steps[-1].node}"
    cause = "The two models compute different functions. The layer at fault is not known: "
    advice = f"Run both models on this input, and compare their inner results.{accepting}"
    return [DefectReport(Diagnosis(kind="defect", cause=f"{cause}{reason}.", advice=advice))]


def _named(fault: Fault, accepting: str) -> DefectReport:
    first, *others = fault.places
    titles = {step.node: with_operation(step) for step in first.steps}
    named = ", ".join(titles.get(name, name) for name in first.names)
    places = "places" if len(others) > 1 else "place"
    again = f", and likewise in {len(others):,} more {places}" if others else ""
    cause = (
        f"The model parts from its source at {named}{again}. Given the source's own input, that "
        f"gives another result, which alone puts the output {percent(fault.effect)} off. "
        f"{first.remark}"
    )
    advice = "Compare its attributes and weights with the source's, and correct them."
    diagnosis = Diagnosis(
        group=", ".join(first.names[:2]),
        kind="defect",
        culprits=tuple(dict.fromkeys(name for each in fault.places for name in each.names)),
        cause=cause.strip(),
        advice=advice + accepting,
    )
    return DefectReport(diagnosis, first.signature)


def _accepting(comparison: Comparison, causes: Causes) -> str:
    """Return the setting that would accept this error, if anyone might want to."""
    if not (comparison.metric.floats or comparison.twin):
        return " If the model rounds, set objectives.budget.min_agreement."
    if not 0 < (size := causes.elementwise_without_rounding[0]) < thresholds.APPROXIMATION:
        return ""
    tolerance = rounded_up(thresholds.SUGGESTED_HEADROOM * size)
    return f" If it is a known approximation, set objectives.defect.tolerance = {tolerance:g}."


def _randomness(comparison: Comparison, row: Arrays) -> Diagnosis:
    bench, metric = comparison.bench, comparison.metric
    moved, theirs = (variation(metric, m.predict, row)[0] for m in (bench.model, bench.reference))
    whose = (
        "and so is the source" if theirs > comparison.mode.tolerance else "and the source is not"
    )
    cause = f"The model is random, {whose}: the same call gives results {percent(moved)} apart."
    advice = "Switch dropout and sampling off, as eval() does, and keep no state between calls."
    if not (step := next(_random_steps(comparison, row), None)):
        return Diagnosis(group="randomness", kind="defect", cause=cause, advice=advice)
    cause += f" The first step that varies is {title_of(step)}."
    return Diagnosis(
        group="randomness", kind="defect", culprits=names_of(step), cause=cause, advice=advice
    )


def _random_steps(comparison: Comparison, row: Arrays) -> Iterator[Step]:
    if not comparison.twin:
        return
    one, other = Intervention(keeps_values=True), Intervention(keeps_values=True)
    for record in (one, other):
        comparison.twin.walk(row, record)
    for name, value in one.values.items():
        again = other.values.get(name, np.zeros(0))
        if again.shape != value.shape or relative_error(value, again) > thresholds.SAME_TENSOR:
            yield one.steps[name]
