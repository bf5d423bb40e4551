"""Finds the first layer at which a twin's inner results leave the source's.

The two runtimes name and arrange their results differently, so these are matched by value.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array

_NUMBER = re.compile(r"(?<=[./_-])\d+(?=[./]|$)")
# Two float32 runtimes are this far apart at best.
_LEAST_ERROR = 3e-7
# Sound layers add to an error little by little. One that multiplies it by this much is at fault.
_JUMP = 10
# Unrelated vectors are as far apart as they are large.
_RELATED = 0.8


class Match(NamedTuple):
    ours: str
    theirs: str
    error: float


class Departure(NamedTuple):
    layer: int | None
    """None before the first layer, and after the last."""
    match: Match


def layer_in(name: str) -> int | None:
    return int(found.group()) if (found := _NUMBER.search(name)) else None


def first_departure(
    ours: Mapping[str, Array], theirs: Mapping[str, Array], tolerance: float, noise: float
) -> Departure | None:
    stages = _stages(_matches(ours, theirs))
    before = [_LEAST_ERROR, *np.maximum.accumulate([stage[-1].error for stage in stages])]
    jumps = [
        stage[-1].error / max(earlier, _LEAST_ERROR, tolerance / _JUMP**2, noise)
        for stage, earlier in zip(stages, before, strict=False)
    ]
    if before[-1] < tolerance / _JUMP:  # Then no inner result explains the logits.
        return None
    at = next((at for at, jump in enumerate(jumps) if jump > _JUMP), int(np.argmax(jumps)))
    stage = stages[at]
    least = max(_JUMP / 2 * max(before[at], _LEAST_ERROR), stage[-1].error / _JUMP**2)
    layer = layer_in(stage[-1].theirs)
    if at and layer is not None:
        alike = _as_in(stages[at - 1], layer, ours, theirs, _JUMP * before[at])
        if first := next((each for each in alike if each.error > least), None):
            return Departure(layer, first)
    # Inside a layer, the runtime may not show a result at all. Its nearest match is then another.
    exact = {each.ours for each in stage if each.error <= least}
    inner = (each for each in stage if least < each.error < _RELATED and each.ours not in exact)
    own = (each for each in inner if layer_in(each.ours) in (layer, None))
    return Departure(layer, next(own, stage[-1]))


def _as_in(
    sound: list[Match],
    layer: int,
    ours: Mapping[str, Array],
    theirs: Mapping[str, Array],
    most: float,
) -> Iterator[Match]:
    """Pair a layer's results as those of a sound one paired. Once a result is wrong, the nearest
    to the source's may well be another."""
    for each in sound:
        if each.error <= most and layer_in(each.ours) == layer_in(each.theirs) is not None:
            own, other = (_NUMBER.sub(str(layer), n, count=1) for n in (each.ours, each.theirs))
            if own in ours and other in theirs:
                yield from _matches({own: ours[own]}, {other: theirs[other]})


def _matches(ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> list[Match]:
    """Return the nearest of our results to each of theirs. Of several equal ones, the first."""
    by_size = defaultdict[int, list[str]](list)
    for name, vector in ours.items():
        by_size[vector.size].append(name)
    stacks = {size: np.stack([ours[n] for n in names]) for size, names in by_size.items()}
    found = []
    for name, vector in theirs.items():
        if vector.size in stacks and (size := np.linalg.norm(vector)) > 0:
            with np.errstate(all="ignore"):
                gaps = np.linalg.norm(stacks[vector.size] - vector, axis=1) / size
            gaps = np.where(np.isnan(gaps), np.inf, gaps)
            found.append(Match(by_size[vector.size][gaps.argmin()], name, float(gaps.min())))
    return found


def _stages(matches: list[Match]) -> list[list[Match]]:
    """Group them by the source's layer. Each layer's own result comes last in its group.

    What is in no layer, such as the final norm, is a stage by itself if the runtime shows it.
    """
    stages = list[list[Match]]()
    for each in matches:
        layer = layer_in(each.theirs)
        if stages and layer is not None and layer == layer_in(stages[-1][-1].theirs):
            stages[-1].append(each)
        elif layer is not None or each.error < _RELATED:
            stages.append([each])
    return stages
