"""The seed source."""

from typing import Any

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Arrays, ConfigError, Context, ModelInfo, Plugin, hookimpl
from tensorfuzz_spheres.task import COLUMN, RADII, draw


class Spheres(Plugin):
    """Random points on two concentric spheres, of radius 1 and 1.3."""

    count: int = Field(16, ge=2, le=10_000)
    """How many to draw."""
    dimensions: int | None = Field(None, ge=2, le=10_000)
    """Default: the width of the model's input."""

    _rng: np.random.Generator = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._rng = context.rng

    @hookimpl
    def load_seeds(self, model: ModelInfo) -> Arrays:
        widths = (spec.shape[-1] for spec in (model.inputs or {}).values() if spec.shape)
        if not (dimensions := self.dimensions or next(widths, None)):
            raise ConfigError("The model does not say how wide its input is. Set `dimensions`.")
        return {COLUMN: draw(self.count, dimensions, self._rng)[0]}

    @hookimpl
    def limits(self) -> dict[str, Any]:
        return {COLUMN: {"range": (-RADII[1], RADII[1])}}
