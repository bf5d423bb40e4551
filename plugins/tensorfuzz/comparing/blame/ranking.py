"""Ranks the places where a model rounds, by the error that each causes alone."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from tensorfuzz import Array, Arrays, Step
from tensorfuzz.comparing.blame.steps import title_of
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.survey import survey
from tensorfuzz.comparing.twin.intervention import limited, rounded
from tensorfuzz.comparing.twin.twin import Twin
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import relative_error
from tensorfuzz.models.numerics.operations import Role, role_of


@dataclass(frozen=True, kw_only=True)
class Rounding:
    """One place where the model rounds: a layer's weights, or a result."""

    node: str
    part: Literal["weights", "quantiser", "result"]
    steps: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    local_error: float = 0
    """What it does to its own tensor."""
    error: float = 0
    """What it does to the outputs, with all other rounding taken out."""
    is_estimate: bool = False
    """Then `error` is its share of a group's."""


_Group: TypeAlias = tuple[float, int, list[Rounding]]
"""The negated error of some places, the position of the first, and the places."""


def ranking(comparison: Comparison) -> list[Rounding]:
    """The worst comes first. It is measured on the worst seed and the median one."""
    if (twin := comparison.twin) is None or twin.is_exact:
        return []
    errors = comparison.derived(survey).errors
    ids = sorted(errors, key=errors.__getitem__)
    rows = [comparison.bench.seeds[at][0] for at in dict.fromkeys([ids[-1], ids[len(ids) // 2]])]
    unrounded = [twin.run(row) for row in rows]

    def error_of(group: Sequence[Rounding]) -> float:
        steps = {name for each in group for name in each.steps}
        stored = {name for each in group for name in each.weights}
        weights = {n: values for n, values in twin.weights.values.items() if n not in stored}
        results = (twin.run(row, weights, rounded=steps, limited=steps) for row in rows)
        pairs = zip(results, unrounded, strict=True)
        return float(np.mean([comparison.metric.error(*pair)[0] for pair in pairs]))

    every = [*_results(twin, rows[0]), *_weights(twin, comparison)]
    places = sorted((each for each in every if each.local_error), key=lambda e: -e.local_error)
    measured = sorted(_shared_out(_in_groups(places, error_of)), key=lambda each: -each.error)
    return [*measured, *(each for each in every if not each.local_error)]


def _in_groups(
    places: list[Rounding], error_of: Callable[[Sequence[Rounding]], float]
) -> list[_Group]:
    if len(places) <= thresholds.MOST_RANKED:
        return [(-error_of([each]), at, [each]) for at, each in enumerate(places)]
    # A walk for each place would take time by the square of the model's size. So the places are
    # tried in groups, and the worst group is halved until the walks are used up.
    pending, alone = [(-np.inf, 0, places)], list[_Group]()
    for _ in range(thresholds.MOST_RANKED // 2):
        _, start, group = heapq.heappop(pending)
        middle = _middle(group)
        for at, half in ((start, group[:middle]), (start + middle, group[middle:])):
            heapq.heappush(pending if len(half) > 1 else alone, (-error_of(half), at, half))
    return [*alone, *pending]


def _middle(group: Sequence[Rounding]) -> int:
    """Split where the local errors balance, so that a large one is soon alone."""
    sums = np.cumsum(_local_shares(group))
    return int(np.clip(np.searchsorted(sums, 0.5) + 1, 1, len(group) // 2))


def _local_shares(group: Sequence[Rounding]) -> Array:
    squares = np.minimum([each.local_error for each in group], 1) ** 2
    return np.asarray(squares / squares.sum())


def _shared_out(groups: Sequence[_Group]) -> Iterator[Rounding]:
    """Errors that are independent add up by their squares."""
    for negated, _, group in groups:
        for each, share in zip(group, _local_shares(group), strict=True):
            yield replace(each, error=-negated * float(np.sqrt(share)), is_estimate=len(group) > 1)


def _results(twin: Twin, row: Arrays) -> Iterator[Rounding]:
    local = dict[str, float]()

    def note(step: Step, value: Array) -> Array:
        if (step.spacing is not None or step.format) and value.dtype.kind == "f":
            local[step.name] = relative_error(limited(step, rounded(step, value)), value)
        return value

    twin.run(row, patch=note)
    firsts, members = dict[str, str](), dict[str, list[str]]()
    for name in (each for each in twin.steps if each in local):
        firsts[name] = firsts.get(_same_grid_before(twin, twin.steps[name]), name)
        members.setdefault(firsts[name], []).append(name)
    for name, steps in members.items():
        step = twin.steps[name]
        yield Rounding(
            node=title_of(step),
            part="result" if step.spacing is None else "quantiser",
            steps=tuple(steps),
            local_error=max(local[each] for each in steps),
        )


def _same_grid_before(twin: Twin, step: Step) -> str:
    """A value that is only moved, and then put on the grid that it is on, is rounded only once."""
    if step.range is None or role_of(step.operation) is not Role.QUANTISER:
        return ""
    earlier = step
    while read := [twin.steps[name] for name in earlier.reads if name in twin.steps]:
        if (earlier := read[0]).range is not None:
            is_same = all(map(np.array_equal, earlier.range, step.range))
            return earlier.name if is_same else ""
        if role_of(earlier.operation) not in (Role.MOVE, Role.COPY):
            break
    return ""


def _weights(twin: Twin, comparison: Comparison) -> Iterator[Rounding]:
    stored, recovered = comparison.bench.model.weights(), twin.weights.values
    readers = {n: title_of(step) for step in reversed(twin.steps.values()) for n in step.reads}
    by_layer = dict[str, list[str]]()
    for name in recovered:
        by_layer.setdefault(readers.get(name, name), []).append(name)
    for layer, names in by_layer.items():
        local = max(relative_error(stored[name].values, recovered[name]) for name in names)
        yield Rounding(node=layer, part="weights", weights=tuple(names), local_error=local)
