"""The paper's mutator."""

from numpy.random import Generator
from pydantic import Field

from tensorfuzz import Array, Arrays, hookimpl
from tensorfuzz.mutators.base import NumericMutator, Work


class Noise(NumericMutator):
    """Adds Gaussian noise to every element."""

    sigma: float = Field(0.1, gt=0, allow_inf_nan=False)
    """The standard deviation, as a share of the range."""

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        return self._apply(self._change, inputs, rng, together=1)

    def _change(self, work: Work) -> Array:
        child = work.draw.normal()
        child *= self.sigma * work.layout.width
        child += work.parent
        return work.dithered(child)
