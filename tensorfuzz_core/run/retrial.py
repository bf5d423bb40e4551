"""Runs a baseline's rows on today's model. Unlike counts of hits, these owe nothing to luck."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorfuzz_core.execution.objective import Judgement, Objective
from tensorfuzz_core.findings.example import Example
from tensorfuzz_core.findings.regressions import equal_rows
from tensorfuzz_core.findings.sample import PASSED, grades
from tensorfuzz_core.run.evidence import CLOSE, Witness
from tensorfuzz_core.run.probing import groups_hit, tried, within
from tensorfuzz_core.search.loop import Search
from tensorfuzz_core.spec.arrays import Array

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


def retry(witnesses: Sequence[Witness], search: Search) -> Retrial:
    fitted = [(within(row, search.evaluator.limits), row, graded) for row, graded in witnesses]
    known = [(new, graded) for new, old, graded in fitted if new and _is_same(new, old)]
    rows, retrial = [row for row, _ in known], Retrial()
    judged = [judgements for _, _, judgements in tried(rows, search)]
    for at, objective in enumerate(search.evaluator.objectives if rows else ()):
        then = np.array([_grade(graded, objective, judged[0][at], search) for _, graded in known])
        now = np.concatenate([grades(each[at].failed, each[at].severity) for each in judged])
        limits = _limits(then)
        if objective.takes_mates:  # It may have checked only one row of each batch.
            limits[:] = np.inf
        for found, sort in (
            (retrial.passed_before, then == PASSED),
            (retrial.milder_before, then > PASSED),
        ):
            grown = np.flatnonzero(sort & (now > limits))
            if any(_holds(objective, rows[row], limits[row], search) for row in grown):
                found.update(_hit([rows[row] for row in grown], objective, search))
        still = np.flatnonzero((then != PASSED) & (now > PASSED))
        retrial.failed_before.update(_hit([rows[row] for row in still], objective, search))
    return retrial


def _grade(
    graded: Mapping[str, float], objective: Objective, now: Judgement, search: Search
) -> float:
    """Return how a row fared in the baseline, or NaN if that is not known."""
    if objective.name in graded:
        return graded[objective.name]
    if objective.takes_errors and not search.evaluator.executor.reference:
        return PASSED  # It has another grade, so the model did not raise.
    has_one_way = now.by_cause or now.hits.shape[1] == 1
    return graded.get(CLOSE + objective.name, np.nan) if has_one_way else np.nan


def _is_same(new: Example, old: Example) -> bool:
    """A lone column may have a new name."""
    names = list(old.inputs) if len(new.inputs) == 1 else list(new.inputs)
    return bool(equal_rows(dict(zip(names, new.inputs.values(), strict=False)), old.inputs)[0])


def _limits(then: Array) -> Array:
    sizes = np.where(np.isfinite(then), np.abs(then), 0)
    with np.errstate(over="ignore"):
        return np.asarray(then + SLACK * sizes + _NEGLIGIBLE * sizes.max())


def _holds(objective: Objective, row: Example, limit: float, search: Search) -> bool:
    for _ in range(_REPEATS):
        search.findings.reproducer.rows_run += 1
        run = search.evaluator.executor.execute(row.inputs, row.seed_ids)
        judgement = objective.judge(run, steering=False)
        if not grades(judgement.failed, judgement.severity)[0] > limit:
            return False
    return True


def _hit(rows: Sequence[Example], objective: Objective, search: Search) -> Iterator[str]:
    hit = groups_hit(rows, search)
    return (g.id for g in search.findings.found if g.id in hit and g.objective is objective)
