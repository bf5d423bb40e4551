"""The mutator that follows the gradient of closeness."""

from collections.abc import Callable, Mapping

import numpy as np
from pydantic import Field, PositiveInt

from tensorfuzz import Array, Arrays, Context, Plugin, Range, hookimpl
from tensorfuzz.mutators.draws import chance, log_uniform
from tensorfuzz.mutators.steps import root_mean_square, step_sizes

_Gradient = Callable[[Arrays, Array], Arrays]


class Gradient(Plugin):
    """Climbs a closeness signal by its gradient, through the model or its reference."""

    restarts: float = Field(0.15, ge=0, le=1)
    """The share of calls that climb from a random start. The rest take one step from the parent."""
    steps: PositiveInt = 6
    """The signed steps in a climb from a random start."""

    @hookimpl
    def targets(self, context: Context) -> list[str]:
        columns = context.columns.items() if context.differentiable else ()
        return [name for name, column in columns if column.range and column.dtype.kind == "f"]

    @hookimpl
    def mutate(
        self,
        inputs: Arrays,
        previous: Arrays,
        bounds: Mapping[str, Range],
        seed_ids: Array,
        signals: Array,
        gradient: _Gradient,
        rng: np.random.Generator,
    ) -> Arrays:
        if rng.random() < self.restarts:
            return self._climb(inputs, bounds, gradient, rng)
        # Rows with one seed and signal have one parent, so they share a gradient.
        _, first, shared = np.unique(
            np.stack([seed_ids, signals]), axis=1, return_index=True, return_inverse=True
        )
        slopes = gradient({name: inputs[name][first] for name in bounds}, first)
        children = {}
        for name, (low, high) in bounds.items():
            parent, slope = inputs[name].astype(float), slopes[name][shared.ravel()]
            # What presses against a bound must not use up the step.
            slope = slope * np.where(slope > 0, parent < high, parent > low)
            slope = np.where(root_mean_square(slope) > 0, slope, rng.standard_normal(slope.shape))
            plain = slope / root_mean_square(slope)
            direction = np.where(chance(0.5, parent, rng), np.sign(slope), plain)
            size = step_sizes(parent, previous[name], bounds[name], rng)
            children[name] = parent + direction * size * (high.astype(float) - low)
        return children

    def _climb(
        self,
        inputs: Arrays,
        bounds: Mapping[str, Range],
        gradient: _Gradient,
        rng: np.random.Generator,
    ) -> Arrays:
        rows = {}
        for name, (low, high) in bounds.items():
            parent = inputs[name].astype(float)
            anywhere = low + (high.astype(float) - low) * rng.random(parent.shape)
            rows[name] = parent + log_uniform(0.05, 1, parent, rng) * (anywhere - parent)
        everyone = np.arange(len(parent))
        for size in np.geomspace(0.5, 0.1, self.steps):
            slopes = gradient(rows, everyone)
            for name, (low, high) in bounds.items():
                step = size * (high.astype(float) - low) * np.sign(slopes[name])
                rows[name] = np.clip(rows[name] + step, low, high)
        return rows
