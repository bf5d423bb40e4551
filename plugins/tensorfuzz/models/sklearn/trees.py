"""Reads a pipeline's trees, and finds the input values at which they take another branch."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tensorfuzz import Array, Arrays
from tensorfuzz.models.numerics.forests import Forest, Tree
from tensorfuzz.models.sklearn.tables import dense

_GRID, _HALVINGS = 17, 40
_MOST_FOR_A_FEATURE = 500


def thresholds_by_input(model: Any, seeds: Arrays, table: Callable[[Arrays], Any]) -> Arrays:
    """A tree sees scaled features, so each threshold is traced back through the earlier stages."""
    (stages, last), by_feature = stages_and_last(model), defaultdict(list)
    for tree in trees_of(last):
        features, values = tree.features[tree.if_true >= 0], tree.thresholds[tree.if_true >= 0]
        for feature, value in zip(features.tolist(), values.tolist(), strict=True):
            by_feature[feature].append(value)
    known = {feature: _thinned(values) for feature, values in by_feature.items()}

    def features_at(name: str, element: int, values: Array) -> Array:
        rows = {n: column[:1].repeat(len(values), axis=0) for n, column in seeds.items()}
        rows[name] = rows[name].astype(float)
        rows[name].reshape(len(values), -1)[:, element] = values
        with warnings.catch_warnings(action="ignore"):
            return dense(stages.transform(table(rows)) if len(stages) else table(rows)).astype(
                float
            )

    found = {}
    for name, column in seeds.items() if known else ():
        if column.dtype.kind in "iuf":
            elements = enumerate(column.reshape(len(column), -1).T.astype(float))
            lists = [_traced(partial(features_at, name, at), own, known) for at, own in elements]
            found[name] = np.full((max(map(len, lists)), len(lists)), np.nan)
            for at, values in enumerate(lists):
                found[name][: len(values), at] = values
    return found


def stages_and_last(model: Any) -> tuple[Any, Any]:
    model = getattr(model, "best_estimator_", model)
    return (model[:-1], model[-1]) if isinstance(model, Pipeline) else ((), model)


def forest_of(model: Any, note: Callable[[str], None]) -> Forest | None:
    last = stages_and_last(model)[1]
    # These hand their trees another table than they are given.
    if getattr(last, "is_categorical_", None) is not None or hasattr(last, "named_estimators_"):
        return None
    trees = [each._replace(name=f"tree {at} ") for at, each in enumerate(trees_of(last))]
    return Forest(trees, note) if trees else None


def trees_of(model: Any) -> Iterator[Tree]:
    if tree := getattr(model, "tree_", None):
        yield _tree(
            tree.feature,
            tree.threshold,
            tree.children_left,
            tree.children_right,
            tree.missing_go_to_left,
        )
    inner = np.array(list(getattr(model, "estimators_", ())), object).ravel()
    subsets = getattr(model, "estimators_features_", [None] * len(inner))
    for estimator, subset in zip(inner, subsets, strict=False):
        is_cut = subset is not None and (
            len(subset) < model.n_features_in_ or "Bagging" in type(model).__name__
        )
        for each in trees_of(estimator):
            yield each._replace(features=subset[each.features.clip(0)]) if is_cut else each
    stages = getattr(model, "_predictors", ())
    for nodes in (each.nodes for stage in stages for each in stage):
        left, right = (
            np.where(nodes["is_leaf"], -1, nodes[s].astype(int)) for s in ("left", "right")
        )
        yield _tree(
            nodes["feature_idx"], nodes["num_threshold"], left, right, nodes["missing_go_to_left"]
        )


def _tree(features: Array, thresholds: Array, left: Array, right: Array, missing: Array) -> Tree:
    ids = np.arange(len(features))
    return Tree("", ids, features, thresholds, 0 * ids, left, right, missing.astype(bool))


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
