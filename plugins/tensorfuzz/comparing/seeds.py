"""The seeds that both models have run, and samples of them."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tensorfuzz import Arrays
from tensorfuzz.metrics import thresholds

_T = TypeVar("_T")


class Seed(NamedTuple):
    """Each part is a batch of one row."""

    id: int
    row: Arrays
    outputs: Arrays
    reference: Arrays


def evenly(items: Sequence[_T], most: int) -> list[_T]:
    picks = np.unique(np.linspace(0, len(items) - 1, most).astype(int)) if items else ()
    return [items[at] for at in picks]


def most_outliers(count: int) -> int:
    """Return how many of so many seeds may be excused as outliers, if their error is mild."""
    return 0 if count < thresholds.FEW_SEEDS else max(1, int(thresholds.OUTLIER_SHARE * count))
