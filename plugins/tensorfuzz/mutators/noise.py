"""The paper's mutator."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Arrays, Context, Range, hookimpl
from tensorfuzz.mutators.base import NumericMutator, working_copy
from tensorfuzz.mutators.draws import NoisePool


class Noise(NumericMutator):
    """Adds Gaussian noise to every element."""

    sigma: float = Field(0.1, gt=0, allow_inf_nan=False)
    """The standard deviation, as a share of the range."""

    _pool: NoisePool = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        self._pool = NoisePool(context)

    @hookimpl
    def mutate(
        self, inputs: Arrays, ranges: Mapping[str, Range], rng: np.random.Generator
    ) -> Arrays:
        children = {}
        for name, (low, high) in ranges.items():
            parent = working_copy(inputs[name])
            child = self._pool.draw(parent.shape, rng).astype(parent.dtype, copy=False)
            child *= self.sigma * (high - low)
            child += parent
            children[name] = self._dithered(name, child, rng)
        return children
