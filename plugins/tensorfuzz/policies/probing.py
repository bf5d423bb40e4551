"""Rows that go further the way that a failing one went."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensorfuzz import Arrays
from tensorfuzz.engine import Example, Retester
from tensorfuzz.policies import columns

# Times a row's change from its seed. An edge moves by any amount, and the last is at the limits.
_FURTHER = (*np.geomspace(1e-3, 1e3, 13), 1e9)


def beyond(row: Example, retester: Retester) -> list[Example]:
    """Return rows that would still fail if the edge that this one lies on had only moved."""
    start = retester.within(row)
    # A mutator with its own way back to the seed does not go in straight lines.
    if start is None or retester.own_ways & set(row.lineage):
        return []
    start = replace(start, lineage=(*row.lineage, "regression"))
    rows = (replace(start, inputs={**start.inputs, **each}) for each in _further(start, retester))
    return [*filter(None, map(retester.within, rows))]


def _further(row: Example, retester: Retester) -> Iterator[Arrays]:
    inputs, limits = row.inputs, retester.limits
    seed = limits.seeds_like(inputs, row.seed_ids)
    changes = {
        name: np.nan_to_num(inputs[name].astype(float) - seed[name])
        for name in columns.numbers(limits)
    }
    if any(map(np.any, changes.values())):
        for factor in _FURTHER:
            with np.errstate(over="ignore"):
                further = {n: inputs[n] + factor * change for n, change in changes.items()}
            yield limits.enforce({**inputs, **further}, row.seed_ids)[0]
    for name in columns.texts(limits):
        yield {name: np.strings.multiply(inputs[name], 2)}
    for axis, size in columns.sizes(inputs, limits).items():
        steps = 2 ** np.arange(20) * axis.step
        for new in np.unique(np.clip([size - steps, size + steps], axis.low, axis.high)):
            yield retester.resized(inputs, {axis.name: int(new)})
