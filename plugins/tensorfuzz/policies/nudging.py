"""Rows just beside one that failed only in its batch.

Rounding differs between batch sizes, so such a row sits on the very edge of a failure. Some row
beside it usually fails alone as well, and that one makes a finding that the user can repeat.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensorfuzz.engine import Example, RowLimits
from tensorfuzz.policies.columns import numbers

_SIZES = np.geomspace(1e-7, 1e-3, 16)


def nudged(row: Example, limits: RowLimits) -> Iterator[Example]:
    """Yield ever more distant rows within the limits."""
    floats = {n: c for n, c in row.inputs.items() if n in numbers(limits) and c.dtype.kind == "f"}
    seed, rng = limits.seeds_like(row.inputs, row.seed_ids), np.random.default_rng(0)
    for size in _SIZES if floats else ():
        # One to round differently, and one that goes a little further the way that it came.
        shaken = {n: c * (1 + size * rng.standard_normal(c.shape)) for n, c in floats.items()}
        further = {n: c + 10 * size * (c.astype(float) - seed[n]) for n, c in floats.items()}
        for columns in (shaken, further):
            inputs, valid = limits.enforce({**row.inputs, **columns}, row.seed_ids)
            if valid[0] and any((inputs[n] != c).any() for n, c in floats.items()):
                yield replace(row, inputs=inputs)
