"""The gradients that `watch_gradients` sends back into a model's outputs.

Equal ones would hide a fault wherever its terms cancel. These look random, but depend only on an
element's place in its row. So a row gives the same alone as in a batch, and a model the same as its
reference, in whatever order each has its axes. A lone number gets 1, and so its true gradient.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorfuzz import Array

_PERIOD = 127


def incoming_at(positions: Iterable[Any]) -> Any:
    """`positions` count along each axis of a row, in any framework's integers, and broadcast.

    The result is in 128ths, from a half to one and a half, which every float format holds exactly.
    """
    total: Any = np.int32(64)
    for each in positions:
        place = each % _PERIOD
        total = 11 * place * place * place + 37 * place + total
    return (total % _PERIOD + 64) / 128


def incoming_gradient(shape: Sequence[int], rows: int) -> Array:
    """Return one for an output of this shape, from a call that was given so many rows."""
    positions = np.indices(shape, np.int32, sparse=True)
    own = positions[1:] if tuple(shape[:1]) == (rows,) else positions
    return np.broadcast_to(incoming_at(own), shape).astype(np.float32)
