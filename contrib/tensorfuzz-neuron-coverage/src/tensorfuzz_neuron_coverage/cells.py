"""The index for criteria that count cells and do not measure distances."""

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, ConfigError, Plugin, hookimpl

_MOST_CELLS = 2**28


class Cells(Plugin):
    """Admits a row that gives some element a value above 0 that the element has never had."""

    _seen: Array = PrivateAttr()
    """`(values, elements)` booleans."""

    @hookimpl
    def setup(self) -> None:
        self._seen = np.zeros((0, 1), bool)

    @hookimpl
    def admit(self, vectors: Array) -> Array:
        width, depth = vectors.shape[1], int(vectors.max()) + 1
        if (
            (vectors < 0).any()
            or (vectors != np.rint(vectors)).any()
            or depth * width > _MOST_CELLS
        ):
            raise ConfigError(
                "It takes small whole numbers, as the coverage `neuron`, `k-multisection` or "
                "`boundary` gives."
            )
        if depth > len(self._seen):
            grown = np.zeros((depth, width), bool)
            grown[: len(self._seen)], grown[0] = self._seen, True
            self._seen = grown
        cells = vectors.astype(int) * width + np.arange(width)
        rows, elements = np.nonzero(~self._seen.ravel()[cells])
        new_cells, first = np.unique(cells[rows, elements], return_index=True)
        self._seen.flat[new_cells] = True
        return np.isin(np.arange(len(vectors)), rows[first])

    @hookimpl
    def save_state(self) -> Arrays:
        return {"seen": self._seen.copy()}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._seen = state["seen"].copy()
