"""Runs a baseline's rows on today's model. Unlike counts of hits, these owe nothing to luck."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorfuzz import Array
from tensorfuzz.engine import PASSED, Example, Graded, Retester, equal_rows
from tensorfuzz.policies.witnesses import CLOSE, Witness

# The growth of a severity that is let pass. Converting a model again moves its errors a little.
SLACK = 0.25
# Of the largest severity. One that is near 0 can double by rounding.
_NEGLIGIBLE = 0.01
# A row on an edge may fail by the rounding of its batch, or by chance. Then it fails not always.
_REPEATS = 60


@dataclass
class Retrial:
    """The ids of today's groups that have rows of each sort."""

    failed_before: set[str] = field(default_factory=set)
    passed_before: set[str] = field(default_factory=set)
    milder_before: set[str] = field(default_factory=set)


def retry(witnesses: Sequence[Witness], retester: Retester) -> Retrial:
    fitted = [(retester.within(row), row, graded) for row, graded in witnesses]
    known = [(new, graded) for new, old, graded in fitted if new and _is_same(new, old)]
    rows, retrial = [row for row, _ in known], Retrial()
    if not rows:
        return retrial
    for objective, now in retester.grade(rows).items():
        then = np.array([_grade(graded, objective, now, retester) for _, graded in known])
        limits = _limits(then)
        if "rerun" in now.takes:  # It may have checked only one row of each batch.
            limits[:] = np.inf
        for found, sort in (
            (retrial.passed_before, then == PASSED),
            (retrial.milder_before, then > PASSED),
        ):
            grown = np.flatnonzero(sort & (now.grades > limits))
            if any(_holds(objective, rows[row], limits[row], retester) for row in grown):
                found.update(_hit([rows[row] for row in grown], objective, retester))
        still = np.flatnonzero((then != PASSED) & (now.grades > PASSED))
        retrial.failed_before.update(_hit([rows[row] for row in still], objective, retester))
    return retrial


def _grade(graded: Mapping[str, float], objective: str, now: Graded, retester: Retester) -> float:
    """Return how a row fared in the baseline, or NaN if that is not known."""
    if objective in graded:
        return graded[objective]
    if "errors" in now.takes and not retester.has_reference:
        return PASSED  # It has another grade, so the model did not raise.
    return graded.get(CLOSE + objective, np.nan) if now.has_one_way else np.nan


def _is_same(new: Example, old: Example) -> bool:
    """A lone column may have a new name."""
    names = list(old.inputs) if len(new.inputs) == 1 else list(new.inputs)
    return bool(equal_rows(dict(zip(names, new.inputs.values(), strict=False)), old.inputs)[0])


def _limits(then: Array) -> Array:
    sizes = np.where(np.isfinite(then), np.abs(then), 0)
    with np.errstate(over="ignore"):
        return np.asarray(then + SLACK * sizes + _NEGLIGIBLE * sizes.max())


def _holds(objective: str, row: Example, limit: float, retester: Retester) -> bool:
    return all(retester.grade_alone(objective, row) > limit for _ in range(_REPEATS))


def _hit(rows: Sequence[Example], objective: str, retester: Retester) -> Iterator[str]:
    hit = retester.groups_hit(rows)
    found = (group.finding for group in retester.groups())
    return (each.id for each in found if each.id in hit and each.objective == objective)
