"""The mutator that follows the gradient of closeness."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.random import Generator
from pydantic import Field, PositiveInt

from tensorfuzz import Array, Arrays, Column, Context, Range, hookimpl
from tensorfuzz.mutators.base import NumericMutator, Work, for_rows
from tensorfuzz.mutators.steps import root_mean_square, step_sizes

# A climb costs 3 executions a step, against 3 for all the children of one parent.
_RESTARTED_ROWS, _MOST_RESTARTS = 0.15, 16

_Gradient = Callable[[Arrays, Array], Arrays]


class Gradient(NumericMutator):
    """Climbs a closeness signal by its gradient, through the model or its reference."""

    restarts: float = Field(0.25, ge=0, le=1)
    """The share of calls in which some rows climb from a random start, not from their parent."""
    steps: PositiveInt = 6
    """The signed steps in a climb from a random start."""

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        if not context.differentiable:
            self._layouts = {}

    @hookimpl
    def mutate(
        self,
        inputs: Arrays,
        previous: Arrays,
        bounds: Mapping[str, Range],
        seed_ids: Array,
        signals: Array,
        gradient: _Gradient,
        rng: Generator,
    ) -> Arrays:
        # Rows with one seed and signal have one parent, so they share a gradient.
        aims = seed_ids * (signals.max() + 2) + signals + 1
        _, first, shared = np.unique(aims, return_index=True, return_inverse=True)
        slopes = gradient({name: inputs[name][first] for name in bounds}, first)

        def step(work: Work) -> Array:
            draw, (low, high) = work.draw, work.bounds(bounds)
            slope = slopes[work.name].reshape(len(first), -1)
            peak = np.abs(slope).max(axis=1, keepdims=True)
            slope = work.layout.flatten(slope / np.where(peak > 0, peak, 1))
            # What presses against a bound must not use up the step.
            here, rises = work.parent[first], slope > 0
            slope *= (rises & (here < for_rows(high, first))) | (
                ~rises & (here > for_rows(low, first))
            )
            size = root_mean_square(slope)
            directions = np.concatenate([np.sign(slope), slope / np.where(size > 0, size, 1)])
            child = directions[shared + len(first) * draw.chance(0.5)[:, 0]]
            level = np.flatnonzero(~(size[shared, 0] > 0))
            child[level] = draw.normal(len(level))
            child *= step_sizes(work, work.of(previous))
            child += work.parent
            return work.dithered(child)

        children = self._apply(step, inputs, rng, together=1)
        restarts = np.flatnonzero(signals >= 0)
        restarts = restarts[rng.random(len(restarts)) < _RESTARTED_ROWS][:_MOST_RESTARTS]
        if len(restarts) and rng.random() < self.restarts:
            for name, rows in self._climb(inputs, bounds, restarts, gradient, rng).items():
                children[name][restarts] = rows
        return children

    def _suits(self, column: Column) -> bool:
        return column.dtype.kind == "f"

    def _climb(
        self,
        inputs: Arrays,
        bounds: Mapping[str, Range],
        chosen: Array,
        gradient: _Gradient,
        rng: Generator,
    ) -> Arrays:
        def start(work: Work) -> Array:
            low, high = (for_rows(end, chosen) for end in work.bounds(bounds))
            leap = low + (high - low) * work.draw.uniform() - work.parent
            return np.asarray(work.parent + work.draw.log_between(0.05, 1) * leap)

        rows = dict(self._apply(start, {n: inputs[n][chosen] for n in bounds}, rng, together=1))
        ends = {name: [np.asarray(end)[chosen] for end in each] for name, each in bounds.items()}
        for size in np.geomspace(0.5, 0.1, self.steps):
            slopes = gradient(rows, chosen)
            for name, (low, high) in ends.items():
                step = (float(size) * high - float(size) * low) * np.sign(slopes[name])
                rows[name] = np.clip(rows[name] + step, low, high)
        return rows
