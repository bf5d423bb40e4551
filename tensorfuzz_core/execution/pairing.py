"""Finds the reference's output that each of the model's stands for, where the names do not say.

One that is left without a partner is an error of the objective that compares them.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.descriptions import ModelInfo

# Unrelated outputs are as far apart as they are large, and a rounded copy is far nearer.
_NEAR = 0.5
_UNNAMED = re.compile(r"output|.*\d")


@dataclass(frozen=True)
class Pairing:
    names: Mapping[str, str]
    """The reference's outputs that have a partner, each with that partner's name."""
    hidden: Collection[str]
    """Those that are left out: diagnostics, and any that only share a name with the model's."""

    def renamed(self, reference: Arrays) -> dict[str, Array]:
        return {self.names.get(n, n): o for n, o in reference.items() if n not in self.hidden}


def pair(ours: Arrays, theirs: Arrays, model: ModelInfo, reference: ModelInfo) -> Pairing:
    """Take both models' outputs for the same rows."""
    ours = {n: o for n, o in ours.items() if n not in model.diagnostics}
    theirs = {n: o for n, o in theirs.items() if n not in reference.diagnostics}
    if len(ours) == len(theirs) == 1:
        return Pairing(dict(zip(theirs, ours, strict=True)), reference.diagnostics)
    names = dict[str, str]()
    for name in ours:
        aliases = [a for a, own in model.aliases.items() if own == name and a not in ours]
        aliases += [own for a, own in reference.aliases.items() if a == name and own not in ours]
        # A summary is no output of the source, so a name alone does not hold an export to it.
        is_own = name not in reference.summaries or name in model.summaries
        if named := [n for n in [name] * is_own + aliases if n in theirs and n not in names]:
            names[min(named, key=lambda each: _distance(ours[name], theirs[each]))] = name
    names |= _by_value(
        {n: o for n, o in ours.items() if n not in names.values()},
        {n: o for n, o in theirs.items() if n not in names},
        reference.summaries,
    )
    namesakes = [name for name in theirs if name in ours and name not in names]
    return Pairing(names, (*reference.diagnostics, *namesakes))


def _by_value(ours: Arrays, theirs: Arrays, summaries: Collection[str]) -> dict[str, str]:
    names = dict[str, str]()
    for name, output in ours.items():
        left = [each for each in theirs if each not in names]
        alike = [each for each in left if _form(theirs[each]) == _form(output)]
        is_next = alike[:1] == left[:1] != [] and left[0] not in summaries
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
