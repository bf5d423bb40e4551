"""Every random generator of a run, from its seed, the iteration and the component's name.

So there is no generator state to store, and one component's draws never disturb another's.
"""

from collections.abc import Callable
from zlib import crc32

import numpy as np

from tensorfuzz_core.host.component import Component

# The stride of NumPy's own `jumped`, which sets streams far apart.
_STRIDE = 0x9E3779B97F4A7C15F39CC0605CEDC835

RngFor = Callable[[Component | str], np.random.Generator]
"""Gives each owner its generator for one iteration."""


class Randomness:
    def __init__(self, random_seed: int) -> None:
        self._random_seed = random_seed
        self._sequences: dict[str, np.random.SeedSequence] = {}

    def for_setup(self, component: Component) -> np.random.Generator:
        return np.random.Generator(self._seeded(f"setup.{_name(component)}"))

    def for_iteration(
        self, iteration: int, owner: Component | str, share: int = 0, block: int = 0
    ) -> np.random.Generator:
        name = f"{_name(owner)}/{share}" if share else _name(owner)
        name += f"#{block}" if block else ""
        return np.random.Generator(self._seeded(name).advance(iteration * _STRIDE % 2**128))

    def _seeded(self, name: str) -> np.random.PCG64:
        """Each is new, since two iterations may be drawing at once. Only the slow part is kept."""
        if name not in self._sequences:
            entropy = [crc32(name.encode()), self._random_seed]
            self._sequences[name] = np.random.SeedSequence(entropy)
        return np.random.PCG64(self._sequences[name])


def _name(owner: Component | str) -> str:
    return owner if isinstance(owner, str) else f"{owner.kind}.{owner.name}"
