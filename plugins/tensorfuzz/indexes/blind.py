"""An index that ignores coverage, for baselines."""

import numpy as np

from tensorfuzz import Array, Plugin, hookimpl


class Blind(Plugin):
    """Admits one row of each batch at random, so that changes add up with no feedback."""

    @hookimpl
    def admit(self, vectors: Array, rng: np.random.Generator) -> Array:
        return np.asarray(np.arange(len(vectors)) == rng.integers(len(vectors)))
