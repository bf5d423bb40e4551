"""Tries a stored run's rows on today's model, and rows that go further the same way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.execution.objective import Judgement
from tensorfuzz_core.findings.example import Example
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.search.loop import Search
from tensorfuzz_core.spec.arrays import Array, Arrays, concatenate, row_count, take

# Times a row's change from its seed. An edge moves by any amount, and the last is at the limits.
_FURTHER = (*np.geomspace(1e-3, 1e3, 13), 1e9)


def within(row: Example, limits: Limits) -> Example | None:
    """Return the nearest row that keeps to today's limits."""
    row = replace(row, seed_id=min(row.seed_id, row_count(limits.seeds) - 1))
    inputs = Regressions(row.inputs, {}).fitted(limits.seeds, limits.axes.by_column).inputs
    inputs = limits.axes.settled(take(limits.seeds, row.seed_ids), inputs)
    inputs, valid = limits.enforce(inputs, row.seed_ids)
    return replace(row, inputs=inputs) if valid[0] else None


def beyond(row: Example, search: Search) -> list[Example]:
    """Return rows that would still fail if the edge that this one lies on had only moved."""
    limits, start = search.evaluator.limits, within(row, search.evaluator.limits)
    # A mutator with its own way back to the seed does not go in straight lines.
    if start is None or search.findings.reproducer.shrinkers.keys() & set(row.lineage):
        return []
    start = replace(start, lineage=(*row.lineage, "regression"))
    rows = (replace(start, inputs={**start.inputs, **each}) for each in _further(start, limits))
    return [*filter(None, (within(each, limits) for each in rows))]


def _further(row: Example, limits: Limits) -> Iterator[Arrays]:
    inputs, seed = row.inputs, limits.seeds_like(row.inputs, row.seed_ids)
    changes = {
        name: np.nan_to_num(inputs[name].astype(float) - seed[name]) for name in limits.ranges
    }
    for factor in _FURTHER if any(map(np.any, changes.values())) else ():
        with np.errstate(over="ignore"):
            further = {n: inputs[n] + factor * change for n, change in changes.items()}
        yield limits.enforce({**inputs, **further}, row.seed_ids)[0]
    for name in limits.texts:
        yield {name: np.strings.multiply(inputs[name], 2)}
    for axis in limits.axes.varying.values():
        name, axes = next(each for each in limits.axes.by_column.items() if axis in each[1])
        size, steps = inputs[name].shape[1 + axes.index(axis)], 2 ** np.arange(20) * axis.step
        for new in np.unique(np.clip([size - steps, size + steps], axis.low, axis.high)):
            yield limits.axes.resized(inputs, {axis.name: int(new)})


def tried(
    rows: Sequence[Example], search: Search
) -> Iterator[tuple[Sequence[Example], Execution, list[Judgement]]]:
    """Run and judge rows in batches, as the search does its first ones."""
    for start in range(0, len(rows), size := search.scheduler.sizing.batch_size(0)):
        batch = rows[start : start + size]
        inputs, seed_ids = concatenate([r.inputs for r in batch]), [r.seed_id for r in batch]
        run = search.evaluator.execute(inputs, np.array(seed_ids))
        search.findings.reproducer.rows_run += len(run)
        yield batch, run, search.evaluator.judge(run)


def groups_hit(rows: Sequence[Example], search: Search) -> set[str]:
    """Return the ids of the groups that rows fail in. No failure that is seen goes unreported."""
    findings = search.findings
    before = {group.id: group.hits for group in findings.groups.values()}
    for batch, run, judgements in tried(rows, search):
        ids: Array = np.full(len(run), search.budget.executions + 1)
        findings.record(run, judgements, ids, [each.lineage for each in batch].__getitem__)
    return {group.id for group in findings.groups.values() if group.hits != before.get(group.id)}
