"""Measures the error that a low-precision float's range causes, apart from its rounding."""

from collections.abc import Collection, Container
from functools import partial

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz._outputs import flat, take
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.modes import Exact
from tensorfuzz.comparing.ties import without_ties
from tensorfuzz.comparing.twin.intervention import EVERY_STEP
from tensorfuzz.comparing.twin.twin import Twin
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.formats import FORMATS


def overflow_error(
    comparison: Comparison, rows: Arrays, outputs: Arrays, reference: Arrays
) -> Array:
    """Return the error of each row where the format's range is its cause, and otherwise 0."""
    twin, metric = comparison.twin, comparison.metric
    diagnostics = comparison.context.model.diagnostics
    error = metric.error_or_mismatch(outputs, reference)
    error[~is_finite(outputs, diagnostics, len(error))] = np.inf
    caused = np.zeros(len(error))
    is_short = twin is not None and (
        bool(twin.weights.lost) or any(FORMATS[f].overflows_early for f in twin.formats.values())
    )
    is_suspect = error > thresholds.LARGE_OVERFLOW_ERROR if is_short else error == np.inf
    if isinstance(comparison.mode, Exact) or not len(at := np.flatnonzero(is_suspect)):
        return caused
    sound = take(comparison.lifted(rows) if twin else reference, at)
    names = [*metric.floats, *(name for name in diagnostics if name in sound)]
    is_broken = ~is_finite(take(outputs, at), names, len(at), but=sound)
    caused[at[is_broken]] = np.inf
    if twin and is_short and len(at := at[~is_broken]):
        held = comparison.memo("range", take(rows, at), partial(with_range, twin, EVERY_STEP))
        free = comparison.memo("no range", take(rows, at), partial(with_range, twin, ()))
        share = thresholds.OVERFLOWS_SHARE
        least = np.clip(share * error[at], thresholds.LARGE_OVERFLOW_ERROR, share)
        caused[at] = np.where(metric.error_or_mismatch(held, free) > least, error[at], 0)

        def is_far_off(ours: Arrays, theirs: Arrays) -> Array:
            return np.asarray(
                metric.error_or_mismatch(ours, theirs) > thresholds.LARGE_OVERFLOW_ERROR
            )

        caused[at[~without_ties(comparison, is_far_off, take(rows, at), caused[at] > 0)]] = 0
    return caused


def with_range(twin: Twin, names: Container[str], rows: Arrays) -> Arrays:
    """Hold these steps and constants to the range of their format."""
    kept = {name: twin.weights.values[name] for name in twin.weights.lost if name not in names}
    if not names:
        return twin.run(rows, kept or "stored")
    return twin.run(rows, kept or "stored", limited=names)


def is_finite(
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
