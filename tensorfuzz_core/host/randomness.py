"""Every random generator of a run, from its seed, the iteration and the component's name.

So there is no generator state to store, and one component's draws never disturb another's.
"""

from collections.abc import Callable
from typing import Any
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
        self._streams: dict[str, tuple[np.random.PCG64, Any]] = {}

    def for_setup(self, component: Component) -> np.random.Generator:
        return np.random.Generator(self._seeded(f"setup.{_name(component)}"))

    def for_iteration(
        self, iteration: int, owner: Component | str, share: int = 0, block: int = 0
    ) -> np.random.Generator:
        # Jumping along one stream is several times as fast as seeding a new one.
        name = f"{_name(owner)}/{share}" if share else _name(owner)
        name += f"#{block}" if block else ""
        if name not in self._streams:
            bits = self._seeded(name)
            self._streams[name] = bits, bits.state
        bits, start = self._streams[name]
        bits.state = start
        return np.random.Generator(bits.advance(iteration * _STRIDE % 2**128))

    def _seeded(self, name: str) -> np.random.PCG64:
        return np.random.PCG64([crc32(name.encode()), self._random_seed])


def _name(owner: Component | str) -> str:
    return owner if isinstance(owner, str) else f"{owner.kind}.{owner.name}"
