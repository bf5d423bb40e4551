"""Decides which of the search's rows go through a network."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np

from tensorfuzz import Arrays
from tensorfuzz.sdk.decoders import Tokens

# Work is counted in tokens times weights, and by no clock, so that runs repeat. A row earns about
# what tokenising and mutating it costs, twice over.
_EARNED_BY_A_ROW = 3.2e7
# A call costs this many tokens more, for reading the weights, and no model is quicker than one of
# this size, for the calls themselves.
_TOKENS_FOR_A_CALL, _FEWEST_WEIGHTS = 12, 5e5
_ROWS_EARNED_AT_THE_START = 64


class Ration:
    """Every row earns some work, and rows are chosen while there is some left.

    A small model is paid for in full. A model of 135 million weights gets one row in 150.
    """

    def __init__(self, weight_count: int, passes: float = 1) -> None:
        self._price = passes * max(weight_count, _FEWEST_WEIGHTS)
        self._left = _ROWS_EARNED_AT_THE_START * _EARNED_BY_A_ROW

    def choose(self, rows: Sequence[Tokens], longest: int) -> dict[int, tuple[int, ...]]:
        """Return the chosen rows by their position, each cut to its `longest` tokens."""
        self._left += len(rows) * _EARNED_BY_A_ROW
        chosen = {}
        # A batch is sorted by mutator, so it is taken in an order that favours none.
        for at in sorted(range(len(rows)), key=lambda at: crc32(np.array(rows[at]).tobytes())):
            if self._left <= 0:
                break
            chosen[at] = tuple(rows[at][:longest])
            self._left -= self._price * (len(chosen[at]) + _TOKENS_FOR_A_CALL)
        return chosen

    def save_state(self) -> Arrays:
        return {"work_left": np.array(self._left)}

    def load_state(self, state: Arrays) -> None:
        self._left = float(state["work_left"])
