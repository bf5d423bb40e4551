"""Clears the rows on which a detector fails a test only by how it has settled a tie."""

from collections.abc import Callable

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz._outputs import take
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.modes import Exact
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.ties import are_ties


def without_ties(
    comparison: Comparison, test: Callable[[Arrays, Arrays], Array], rows: Arrays, failed: Array
) -> Array:
    """`failed` is the mask that `test` gave, for the model's outputs and the source's."""
    if not (comparison.metric.detections and len(at := np.flatnonzero(failed))):
        return failed
    bench, columns = comparison.bench, comparison.context.columns

    def differ(some: Arrays) -> Array:
        return test(bench.model.predict(some), bench.reference.predict(some))

    size = thresholds.NUDGE if isinstance(comparison.mode, Exact) else thresholds.NUDGE_IF_ROUNDED
    kept = failed.copy()
    kept[at] = ~are_ties(take(rows, at), columns, size, differ)
    return kept
