"""The mutator."""

from collections.abc import Callable

import numpy as np
from pydantic import Field

from tensorfuzz import Array, Arrays, Plugin, hookimpl
from tensorfuzz_spheres.task import COLUMN, unit

_SMALLEST_SHARE = 0.01


class AlongSphere(Plugin):
    """Turns a point about the origin, so that it stays on its sphere."""

    angle: float = Field(0.5, gt=0, le=np.pi)
    """The largest turn, in radians."""
    uphill: float = Field(0.25, ge=0, le=1)
    """The share of turns that follow the gradient of closeness, if the model has one."""

    @hookimpl
    def mutate(
        self,
        inputs: Arrays,
        seeds: Arrays,
        rng: np.random.Generator,
        gradient: Callable[[Arrays, Array], Arrays] | None,
    ) -> Arrays:
        here = unit(inputs[COLUMN].astype(float))
        heading = rng.standard_normal(here.shape)
        if gradient and len(rows := np.flatnonzero(rng.random(len(here)) < self.uphill)):
            slope = gradient({COLUMN: inputs[COLUMN][rows]}, rows)[COLUMN]
            heading[rows] = np.where(slope.any(axis=1, keepdims=True), slope, heading[rows])
        tangent = unit(heading - (heading * here).sum(axis=1, keepdims=True) * here)
        angle = self.angle * _SMALLEST_SHARE ** rng.random((len(here), 1))
        # The seed's radius, since rounding would add up along a line of parents.
        radius = np.linalg.norm(seeds[COLUMN].astype(float), axis=1, keepdims=True)
        return {COLUMN: radius * unit(np.cos(angle) * here + np.sin(angle) * tangent)}
