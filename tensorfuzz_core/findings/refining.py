"""Gives each finding its most severe example that holds, shrunk towards its seed."""

import numpy as np

from tensorfuzz_core.findings.examiner import Evidence, Examiner
from tensorfuzz_core.findings.example import Example
from tensorfuzz_core.findings.groups import Group
from tensorfuzz_core.findings.shrinking import Shrinker

# With what grouping and confirming may spend, a finding costs under 5,000 rows.
_FEWEST_ROWS, _MOST_ROWS = 300, 2000
_SMALLEST_POOL, _LARGEST_POOL = 600, 8000


def shrinking_allowance(executions: int, findings: int) -> int:
    """Return the rows that each finding may take.

    A row that runs alone costs a whole call, so a slow model, which made few executions, gets few.
    """
    pool = np.clip(executions, _SMALLEST_POOL, _LARGEST_POOL)
    return int(np.clip(pool // max(1, findings), _FEWEST_ROWS, _MOST_ROWS))


def refine(group: Group, examiner: Examiner, allowance: int) -> None:
    example, best = Example.of(group.finding), None
    for challenger in reversed(group.challengers):
        held = challenger.is_worse_than(example) and examiner.confirm(group, challenger)
        if held and held.example.is_worse_than(example):
            example, best = held.example, held
    if example.lineage and (best or not group.shrunk):
        best = _shrunk(group, example, examiner, allowance) or best
    if best:
        group.finding = examiner.describe(group, best, confirmed=True)
    group.challengers.clear()
    group.shrunk = True


def _shrunk(group: Group, example: Example, examiner: Examiner, allowance: int) -> Evidence | None:
    start = examiner.rows_run

    def holds(candidate: Example) -> bool:
        evidence = examiner.fails(group, candidate, explain=group.is_cause)
        return evidence is not None and not example.is_worse_than(evidence.example)

    shrinker = Shrinker(
        examiner.limits, example, holds, lambda: (examiner.rows_run - start) / allowance
    )
    smaller = shrinker.shrink()
    return None if smaller is example else examiner.confirm(group, smaller)
