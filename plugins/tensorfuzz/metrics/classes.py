"""Reads a classifier's output, whether it holds logits or probabilities."""

from typing import Literal, TypeAlias

import numpy as np

from tensorfuzz import Array
from tensorfuzz._outputs import flat
from tensorfuzz.metrics import thresholds

Scores: TypeAlias = Literal["logits", "probabilities"]

_TINY = 1e-45


def detect_scores(seed_output: Array) -> Scores:
    values = flat(seed_output).astype(float)
    values = values[np.isfinite(values).all(axis=1)]
    slack = thresholds.SUM_OF_PROBABILITIES
    sums_to_one = values.shape[1] == 1 or np.allclose(values.sum(axis=1), 1, atol=slack)
    return "probabilities" if sums_to_one and ((values >= 0) & (values <= 1)).all() else "logits"


def is_distribution(scores: Array, slack: float) -> bool:
    """Tell whether every row holds the probabilities of two or more classes."""
    rows = flat(scores).astype(float)
    rows = rows[~np.isnan(rows).any(axis=1)]
    is_sum_one = np.allclose(rows.sum(axis=1), 1, rtol=0, atol=slack)
    return bool(rows.size and rows.shape[1] > 1 and is_sum_one and (rows >= 0).all())


def as_classes(output: Array, scores: Scores) -> Array:
    """Return `(n, classes)` scores. A lone score stands for class 1 of two."""
    values = flat(output).astype(float)
    if values.shape[1] > 1:
        return values
    return np.hstack([1 - values if scores == "probabilities" else np.zeros_like(values), values])


def as_logits(output: Array, scores: Scores) -> Array:
    values = as_classes(output, scores)
    return np.log(np.maximum(values, _TINY)) if scores == "probabilities" else values
