"""Finds the reference's output that each of the model's stands for, where the names do not say.

One that is left without a partner is an error of the objective that compares them.
"""

import re
from collections.abc import Collection

import numpy as np

from tensorfuzz import Array, Arrays, ModelInfo, Plugin, hookimpl

# Unrelated outputs are as far apart as they are large, and a rounded copy is far nearer.
_NEAR = 0.5
_UNNAMED = re.compile(r"output|.*\d")


class Pairing(Plugin):
    """Pairs two models' outputs by their names, or else by their values and their order."""

    @hookimpl
    def pair(
        self, outputs: Arrays, reference: Arrays, models: tuple[ModelInfo, ModelInfo]
    ) -> dict[str, str]:
        if len(outputs) == len(reference) == 1:
            return dict(zip(reference, outputs, strict=True))
        names = _by_name(outputs, reference, *models)
        return names | _by_value(
            {name: each for name, each in outputs.items() if name not in names.values()},
            {name: each for name, each in reference.items() if name not in names},
            models[1].summaries,
        )


def _by_name(
    ours: Arrays, theirs: Arrays, model: ModelInfo, reference: ModelInfo
) -> dict[str, str]:
    names = dict[str, str]()
    for name in ours:
        # A summary is no output of the source, so a name alone does not hold an export to it.
        is_own = name not in reference.summaries or name in model.summaries
        candidates = [name] if is_own else []
        candidates += [a for a, own in model.aliases.items() if own == name and a not in ours]
        candidates += [own for a, own in reference.aliases.items() if a == name and own not in ours]
        if named := [each for each in candidates if each in theirs and each not in names]:
            names[min(named, key=lambda each: _distance(ours[name], theirs[each]))] = name
    return names


def _by_value(ours: Arrays, theirs: Arrays, summaries: Collection[str]) -> dict[str, str]:
    names = dict[str, str]()
    for name, output in ours.items():
        left = [each for each in theirs if each not in names]
        alike = [each for each in left if _form(theirs[each]) == _form(output)]
        is_next = bool(left) and left[0] in alike and left[0] not in summaries
        own = [each for each in alike if each not in summaries]
        if near := _nearest(output, theirs, own) or _nearest(output, theirs, alike):
            names[near] = name
        elif is_next and (len(own) == 1 or any(map(_UNNAMED.fullmatch, (name, left[0])))):
            names[left[0]] = name
    # Callers may read outputs by position, so two that have swapped places are no pair.
    for form in {_form(theirs[each]) for each in names}:
        places = [list(theirs).index(each) for each in names if _form(theirs[each]) == form]
        if places != sorted(places):
            return {}
    return names


def _nearest(output: Array, theirs: Arrays, names: Collection[str]) -> str | None:
    """Return the one that is near, and clearly nearer than the others."""
    distances = {name: _distance(output, theirs[name]) for name in names}
    nearest, second = sorted([*distances.values(), np.inf, np.inf])[:2]
    return min(names, key=distances.__getitem__) if nearest < min(_NEAR, second / 2) else None


def _form(output: Array) -> tuple[object, ...]:
    return output.dtype.kind == "T", *(side for side in np.shape(output[0]) if side != 1)


def _distance(ours: Array, theirs: Array) -> float:
    """Return how far apart the first rows are, as a share of the reference's size."""
    if _form(ours) != _form(theirs):
        return np.inf
    one, other = np.ravel(ours[0]), np.ravel(theirs[0])
    if other.dtype.kind not in "fc":
        return float(np.mean(one != other)) if other.size else 0
    one, other = (np.nan_to_num(each.astype(complex), posinf=0, neginf=0) for each in (one, other))
    return float(np.linalg.norm(one - other) / (np.linalg.norm(other) or 1))
