"""The paper's samplers."""

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from tensorfuzz import Array, Corpus, Plugin, hookimpl


class Recent(Plugin):
    """Picks among the newest rows and one random row, as the paper's released code does."""

    newest: NonNegativeInt = 5
    """How many of the newest rows are candidates."""
    mutants: PositiveInt = 100
    """How many children each chosen parent gets."""

    @hookimpl
    def sample(self, corpus: Corpus, count: int, rng: np.random.Generator) -> Array:
        size, picks = len(corpus), -(-count // self.mutants)
        newest = min(self.newest, size)
        age = rng.integers(newest + 1, size=picks)
        parents = np.where(age < newest, size - 1 - age, rng.integers(size, size=picks))
        return np.repeat(parents, self.mutants)[:count]


class Uniform(Plugin):
    """Picks each parent uniformly from the whole corpus."""

    @hookimpl
    def sample(self, corpus: Corpus, count: int, rng: np.random.Generator) -> Array:
        return rng.integers(len(corpus), size=count)
