"""Asks the sampler for an iteration's parents, and checks its answer."""

import numpy as np

from tensorfuzz_core.host.component import Component, Lazy
from tensorfuzz_core.spec.arrays import Array
from tensorfuzz_core.spec.exchange import Corpus, Leaders, Parents


def sample(
    sampler: Component, corpus: Corpus, leaders: Leaders, count: int, rng: Lazy
) -> tuple[Array, Array, bool]:
    """Return the fields of `Parents`."""
    choice = sampler.call("sample", corpus=corpus, count=count, rng=rng, leaders=leaders)
    if not isinstance(choice, Parents):
        choice = Parents(choice, signals=np.full(count, -1))
    rows = checked_positions(sampler, choice.rows, count, "positions", 0, len(corpus))
    signal_count = leaders.rows.shape[1]
    signals = checked_positions(sampler, choice.signals, count, "signals", -1, signal_count)
    return rows, signals, choice.overlap


def checked_positions(
    plugin: Component, values: object, count: int, what: str, low: int, high: int
) -> Array:
    array = plugin.rows(values, count, what, axes=1)
    if array.dtype.kind not in "iu" or array.min() < low or array.max() >= high:
        raise plugin.fault(f"must return {what} that are integers in [{low}, {high}).")
    return array.astype(int)
