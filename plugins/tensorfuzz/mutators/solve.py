"""The mutator that reaches for a branch, and keeps the branches that lead to it.

Where a loop returns early, a row comes to a comparison only if it has passed those before it. A
random step that is large enough to help nearly always fails one of them. So this measures how each
distance changes with each element, and takes a Newton step that leaves the earlier ones as they
are. It needs no gradients, and so works on plain Python too.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.random import Generator
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, Decision, Range, Target, hookimpl
from tensorfuzz.mutators.base import NumericMutator, Work
from tensorfuzz.mutators.steps import jittered

_MOST_BRANCHES = 4096  # Of one decision. A forest has more, and the rest are not kept.
_MOST_ELEMENTS = 64  # Each costs an execution. Of a larger row, each call changes another few.
_LARGEST_ROW = 1024  # Beyond that, so few elements move too little to be worth their executions.
_PROBE_SHARES = (1e-4, 1e-2)  # Of an element's range.
# A probe that fails an earlier comparison is tried again, smaller and in the other direction.
_PROBE_RETRIES, _PROBE_SHRINKING = 2, -1 / 8
# Multiples of the Newton step. A narrow window needs barely more than 1, and a curve needs less.
_LENGTHS = np.array([1.2, 1.03, 1.005, 1.0005, 0.7, 0.2, 0.04])
_MOST_ROUNDS = 16  # Each finds at least one more of the branches that must be kept.
_KEEPING_WEIGHT = 1e3  # Where both cannot be had, a kept branch counts for more than the goal.
# Climbing leaves a row on the very edge of the branches that it keeps. A step also backs this far
# away from those edges, or the errors of the slopes would carry it over.
_ROOM_SHARES = (1e-4, 1e-2)
_PARALLEL = 0.99  # A cosine. The slopes' errors would make two such lines look independent.
_MOST_PIVOTS, _NO_PULL = 3, 1e-7  # For each element; and a pull that is only rounding.
_MOST_GOALS = 3

_Measure = Callable[[Arrays, Array], Mapping[str, Decision]]


class Solve(NumericMutator):
    """Steps to a branch that no row has taken, without leaving the branches that lead to it."""

    _activations: set[str] = PrivateAttr()
    """Their distances never come to 0, so there is nothing to solve for."""

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        decisions = context.seed_decisions
        self._activations = {n for n, each in decisions.items() if each.kind == "activation"}
        is_large = any(each.is_large for each in (context.model, context.reference) if each)
        size = sum(math.prod(each.shape) for each in self._layouts.values())
        if is_large or size > _LARGEST_ROW or not decisions.keys() - self._activations:
            self._layouts = {}

    @hookimpl
    def mutate(
        self,
        inputs: Arrays,
        previous: Arrays,
        bounds: Mapping[str, Range],
        goals: Sequence[Sequence[Target]],
        measure: _Measure,
        rng: Generator,
    ) -> Arrays:
        """Solving takes many executions, so only a few children get it. The rest get noise."""
        children = self._apply(lambda work: jittered(work, previous), inputs, rng, together=1)
        columns = [self._work(name, inputs, rng) for name in self._layouts]
        row_for = {
            tuple(goals[row]): row
            for row in rng.permutation(len(goals)).tolist()
            if goals[row] and goals[row][0].decision not in self._activations
        }
        for goal, row in list(row_for.items())[:_MOST_GOALS]:
            space = _Subspace(columns, bounds, row, rng)
            if (step := _solve(space, _Probe(measure, space, goal), rng)) is not None:
                for name, solved in space.rows(step[None]).items():
                    children[name][row] = solved[0]
        return children


class _Subspace:
    """A few elements of one parent. A step gives each one's change as a share of its range."""

    def __init__(
        self, columns: list[Work], bounds: Mapping[str, Range], row: int, rng: Generator
    ) -> None:
        def joined(parts: Sequence[Array]) -> Array:
            whole = [
                np.broadcast_to(a, w.parent.shape)[row] for a, w in zip(parts, columns, strict=True)
            ]
            return np.concatenate(whole, dtype=float)

        self._columns, self.row = columns, row
        self._parent = joined([work.parent for work in columns])
        low, high = map(joined, zip(*(work.bounds(bounds) for work in columns), strict=True))
        self._elements = rng.permutation(np.flatnonzero(low < high))[:_MOST_ELEMENTS]
        self._widths = (high - low)[self._elements]
        self.low = (low - self._parent)[self._elements] / self._widths
        self.high = self.low + 1
        self.unit = joined([work.layout.unit for work in columns])[self._elements] / self._widths

    def rows(self, steps: Array) -> Arrays:
        rows = np.tile(self._parent, (len(steps), 1))
        rows[:, self._elements] += steps * self._widths
        ends = np.cumsum([work.parent.shape[1] for work in self._columns])
        return {
            work.name: part.reshape(len(steps), *work.layout.shape)
            for work, part in zip(self._columns, np.split(rows, ends[:-1], axis=1), strict=True)
        }


class _Probe:
    """Runs steps. Its columns are the goal's distance, and then every branch of the first call."""

    def __init__(self, measure: _Measure, space: _Subspace, goal: Sequence[Target]) -> None:
        self._measure, self._space, self._goal = measure, space, goal
        self._widths: dict[str, int] = {}

    def __call__(self, steps: Array) -> Array:
        decisions = self._measure(self._space.rows(steps), np.full(len(steps), self._space.row))
        self._widths = self._widths or {
            n: min(d.distances.shape[1], _MOST_BRANCHES) for n, d in decisions.items()
        }

        def distances(name: str, width: int) -> Array:
            table = np.full((len(steps), width), np.inf)
            if name in decisions:
                given = decisions[name].distances[:, :width]
                table[:, : given.shape[1]] = np.fmin(given, np.inf)
            return table

        goal = sum(weight * distances(name, at + 1)[:, at] for name, at, weight in self._goal)
        return np.column_stack([goal, *(distances(*each) for each in self._widths.items())])


def _solve(space: _Subspace, probe: _Probe, rng: Generator) -> Array | None:
    """Return the step that came nearest to the goal, if any came nearer than the parent."""
    (start,) = probe(np.zeros((1, len(space.low))))
    if not (len(space.low) and 0 < start[0] < np.inf):
        return None
    slopes = _slopes(space, probe, start, rng)
    room = np.exp(rng.uniform(*np.log(_ROOM_SHARES)))
    kept, nearest, best = np.zeros(len(start), bool), start[0], None
    for _ in range(_MOST_ROUNDS if slopes[0].any() else 0):
        directions = _directions(slopes[kept], start[kept])
        longest = _newton_step(space, slopes[0], -_LENGTHS[0] * start[0], directions, room)
        steps = np.outer(_LENGTHS / _LENGTHS[0], longest)
        found = probe(steps)
        if found[at := found[:, 0].argmin(), 0] < nearest:
            nearest, best = found[at, 0], steps[at]
        # A step that never came to the goal's decision took some other branch on the way.
        strayed = (found[found[:, 0] == np.inf] == 0).any(axis=0) & (start > 0) & ~kept
        if nearest == 0 or not strayed.any():
            break
        kept |= strayed
        if kept.sum() > 4 * len(space.low):  # No step can keep so many.
            break
    return best


def _slopes(space: _Subspace, probe: _Probe, start: Array, rng: Generator) -> Array:
    """Return `(distances, elements)`. An element that cannot be probed has no slope."""
    slopes = np.zeros((len(start), len(space.low)))
    share = np.exp(rng.uniform(*np.log(_PROBE_SHARES)))
    inwards = np.where(space.high > 0.5, 1, -1)
    left = np.arange(len(space.low))
    for _ in range(1 + _PROBE_RETRIES):
        sizes = inwards * np.copysign(np.maximum(abs(share), space.unit), share)
        sizes = sizes.clip(space.low, space.high)
        if not len(left := left[sizes[left] != 0]):
            break
        found = probe(np.diag(sizes)[left])
        came = found[:, 0] < np.inf
        slopes[:, left[came]] = (found[came] - start).T / sizes[left[came]]
        left, share = left[~came], share * _PROBE_SHRINKING
    return np.nan_to_num(slopes, posinf=0, neginf=0)


def _directions(slopes: Array, distances: Array) -> Array:
    """Return unit vectors, one for each line. Of a window's two edges, the nearer one counts."""
    chosen = np.zeros((0, slopes.shape[1]))
    for slope in slopes[np.argsort(distances, kind="stable")]:
        size = np.linalg.norm(slope)
        if size and (np.abs(chosen @ slope) < _PARALLEL * size).all():
            chosen = np.vstack([chosen, slope / size])
    return chosen


def _newton_step(space: _Subspace, slope: Array, change: float, kept: Array, room: float) -> Array:
    """Return a short step within the bounds that gives this change, and `room` along `kept`."""
    size = np.linalg.norm(slope)
    system = np.vstack([slope / size, _KEEPING_WEIGHT * kept])
    wanted = np.append(change / size, np.full(len(kept), _KEEPING_WEIGHT * room))
    return _bounded_least_squares(system, wanted, space.low, space.high)


def _bounded_least_squares(system: Array, wanted: Array, low: Array, high: Array) -> Array:
    """An active-set method: an element that meets a bound stays there until it is pulled back."""
    step, free = np.zeros(len(low)), np.ones(len(low), bool)
    for _ in range(_MOST_PIVOTS * len(low)):
        move = np.zeros(len(step))
        move[free] = np.linalg.lstsq(system[:, free], wanted - system @ step)[0]
        ahead = np.where(move > 0, high, low) - step
        shares = np.divide(ahead, move, out=np.full(len(step), np.inf), where=move != 0)
        step += min(shares.min(), 1) * move
        if shares.min() < 1:
            free &= shares > shares.min()
            continue
        pull = system.T @ (wanted - system @ step)
        inwards = np.where(step - low < high - step, pull, -pull) * ~free
        if inwards.max() <= _NO_PULL:
            break
        free[inwards.argmax()] = True
    return np.asarray(step.clip(low, high))
