"""Gives each finding its most severe example that holds, shrunk towards its seed."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from tensorfuzz_core.findings.group import Group
from tensorfuzz_core.findings.reproducer import Evidence, Reproducer
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.spec.arrays import Arrays, as_column
from tensorfuzz_core.spec.example import Example

# With what grouping and confirming may spend, a finding costs under 5,000 rows.
_FEWEST_ROWS, _MOST_ROWS = 300, 2000
_SMALLEST_POOL, _LARGEST_POOL = 600, 8000
_ROWS_TO_CONFIRM = 12
_ROWS_FOR_A_PROCESS = 20  # What a try costs if it ends the model's process.
# For a large model the pool is a share of the run. Less would not even scale a change down.
_SHARE_IF_LARGE, _FEWEST_ROWS_IF_LARGE, _SMALLEST_POOL_IF_LARGE = 0.04, 16, 80


def shrinking_allowance(executions: int, findings: int, is_large: bool) -> int:
    """Return the rows that each finding may take.

    A row that runs alone costs a whole call, so a slow model, which made few executions, gets few.
    """
    if is_large:
        pool = np.clip(int(_SHARE_IF_LARGE * executions), _SMALLEST_POOL_IF_LARGE, _LARGEST_POOL)
    else:
        pool = np.clip(executions, _SMALLEST_POOL, _LARGEST_POOL)
    fewest = _FEWEST_ROWS_IF_LARGE if is_large else _FEWEST_ROWS
    return int(np.clip(pool // max(1, findings), fewest, _MOST_ROWS))


def minimise(
    group: Group, reproducer: Reproducer, shrinker: Component, allowance: int, seconds: float
) -> bool:
    """Return whether the time was enough."""
    ends = time.monotonic() + seconds

    def rows_in_time() -> float:
        """Return how many can run before the result has to be confirmed."""
        return (ends - time.monotonic()) / max(reproducer.row_seconds, 1e-6) - _ROWS_TO_CONFIRM

    example, best = Example.of(group.finding), None
    for worse in reversed(group.worse_examples):
        if worse.is_worse_than(example) and rows_in_time() > 0:
            held = reproducer.confirm(group, worse)
            if held and held.example.is_worse_than(example):
                example, best = held.example, held
    in_time = True
    is_due = bool(best) or not group.shrunk
    is_drawn = any(column.drawn for column in reproducer.limits.columns.values())
    if simpler := is_due and _simplified(group, example, reproducer):
        best = simpler
    elif (example.lineage or is_drawn) and is_due:

        def cost() -> int:
            return reproducer.rows_run + _ROWS_FOR_A_PROCESS * reproducer.fatal_tries

        start, started = cost(), time.monotonic()

        def spent() -> float:
            used = (time.monotonic() - started) / max(reproducer.row_seconds, 1e-6)
            by_time = used / (used + left) if (left := rows_in_time()) > 0 else 1
            return max((cost() - start) / allowance, by_time)

        def failing(candidate: Example) -> Example | None:
            # A diagnosis is too slow for each try. Confirming the result checks its cause.
            explain = group.is_cause and not group.objective.diagnoses
            evidence = rows_in_time() > 0 and reproducer.fails(group, candidate, explain)
            if evidence and is_drawn and group.finding.kind == "unstable":
                # A rounder row may lie on a true pole of the same operation, and hide the bug.
                kind, _ = reproducer.classified(group, evidence) or ("", "")
                return evidence.example if kind == "unstable" else None
            return evidence.example if evidence else None

        mutators = [*filter(None, map(reproducer.shrinkers.get, example.lineage))]
        smaller = shrinker.call(
            "shrink",
            row=example,
            limits=reproducer.limits,
            failing=failing,
            spent=spent,
            own_way=partial(_along, mutators[-1]) if mutators else None,
        )
        in_time = rows_in_time() > 1
        best = (None if smaller is example else reproducer.confirm(group, smaller)) or best
    found = reproducer.describe(group, best, confirmed=True) if best else group.finding
    if found.kind == "unstable" or group.finding.kind != "unstable":
        group.finding = found
    group.worse_examples.clear()
    group.shrunk = True
    return in_time


def _along(mutator: Component, inputs: Arrays, seeds: Arrays, share: float) -> Arrays:
    made = mutator.call("shrink", inputs=inputs, seeds=seeds, share=share)
    if not isinstance(made, Mapping) or any(
        name not in inputs or np.shape(column) != inputs[name].shape
        for name, column in made.items()
    ):
        raise mutator.fault("must return columns shaped like `inputs` from shrink().")
    return {name: as_column(column) for name, column in made.items()}


def _simplified(group: Group, example: Example, reproducer: Reproducer) -> Evidence | None:
    """Return the objective's own choice of a simpler row, if it has one and that holds."""
    row = group.objective.component.call("simplify", inputs=example.inputs, group=group.name)
    if row is None:
        return None
    inputs, is_valid = reproducer.limits.enforce({**example.inputs, **row}, example.seed_ids)
    return reproducer.confirm(group, replace(example, inputs=inputs)) if is_valid[0] else None
