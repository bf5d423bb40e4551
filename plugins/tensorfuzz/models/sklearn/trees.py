"""Finds the input values at which a pipeline's trees take another branch."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tensorfuzz import Array, Arrays
from tensorfuzz.models.sklearn.back_end import dense

_GRID, _HALVINGS = 17, 40
_MOST_FOR_A_FEATURE = 500


def thresholds_by_input(model: Any, seeds: Arrays, table: Callable[[Arrays], Any]) -> Arrays:
    """A tree sees scaled features, so each threshold is traced back through the earlier steps."""
    model = getattr(model, "best_estimator_", model)
    steps, last = (model[:-1], model[-1]) if isinstance(model, Pipeline) else ((), model)
    by_feature = defaultdict(list)
    for features, values in _splits(last):
        for feature, value in zip(features.tolist(), values.tolist(), strict=True):
            by_feature[feature].append(value)
    known = {feature: _thinned(values) for feature, values in by_feature.items()}

    def features_at(name: str, element: int, values: Array) -> Array:
        rows = {n: column[:1].repeat(len(values), axis=0) for n, column in seeds.items()}
        rows[name] = rows[name].astype(float)
        rows[name].reshape(len(values), -1)[:, element] = values
        with warnings.catch_warnings(action="ignore"):
            return dense(steps.transform(table(rows)) if len(steps) else table(rows)).astype(float)  # type: ignore[union-attr]

    found = {}
    for name, column in seeds.items() if known else ():
        if column.dtype.kind in "iuf":
            elements = enumerate(column.reshape(len(column), -1).T.astype(float))
            lists = [_traced(partial(features_at, name, at), own, known) for at, own in elements]
            found[name] = np.full((max(map(len, lists)), len(lists)), np.nan)
            for at, values in enumerate(lists):
                found[name][: len(values), at] = values
    return found


def _splits(model: Any) -> Iterator[tuple[Array, Array]]:
    if tree := getattr(model, "tree_", None):
        yield tree.feature[tree.feature >= 0], tree.threshold[tree.feature >= 0]
    for inner in np.array(list(getattr(model, "estimators_", ())), object).flat:
        yield from _splits(inner)
    for predictor in (each for stage in getattr(model, "_predictors", ()) for each in stage):
        inner = predictor.nodes[predictor.nodes["is_leaf"] == 0]
        yield inner["feature_idx"], inner["num_threshold"]


def _thinned(values: list[float]) -> Array:
    distinct = np.unique(values)
    return np.asarray(distinct[:: len(distinct) // _MOST_FOR_A_FEATURE + 1])


def _traced(features_at: Callable[[Array], Array], own: Array, known: dict[int, Array]) -> Array:
    """Bisect for each threshold on a feature that only rises, or only falls, with the input."""
    if not len(own := own[np.isfinite(own)]) or own.min() == own.max():
        return np.zeros(0)
    try:
        grid = features_at(np.linspace(own.min(), own.max(), _GRID))
    except ValueError:  # Such as a category's code, between whose values there is nothing.
        return np.zeros(0)
    signs = np.sign(np.diff(grid, axis=0))
    pairs = [
        (feature, value)
        for feature, values in known.items()
        if feature < grid.shape[1] and abs(signs[:, feature].sum()) == len(signs)
        for value in values[(values > grid[:, feature].min()) & (values < grid[:, feature].max())]
    ]
    if not pairs:
        return np.zeros(0)
    features, targets = map(np.array, zip(*pairs, strict=True))
    low, high = np.full(len(pairs), own.min()), np.full(len(pairs), own.max())
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        reached = features_at(middle)[np.arange(len(pairs)), features]
        is_past = (reached - targets) * signs[0, features] > 0
        low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    return low
