"""Runs a function of one example on many at once, for as long as that changes no result."""

import math
from collections.abc import Callable

import numpy as np

from tensorfuzz import Array, Arrays, TensorFuzzError

# A batch may take other kernels than a lone example. This is far above their rounding.
_SHARE_OF_LARGEST = 1e-2
_NEAR_ZERO = 1e-4
# A search seeks out rows that magnify rounding, so a batch that differs now and then is no sign.
_BATCHES_FOR_EACH_THAT_DIFFERS = 8


class Vectoriser:
    """`call` maps the function over a batch of several rows, as vmap does. `alone` calls it on
    one, as its user would."""

    def __init__(
        self,
        call: Callable[[Arrays], Arrays],
        alone: Callable[[Arrays], Arrays],
        note: Callable[[str], None],
    ) -> None:
        self._call, self._alone, self._note = call, alone, note
        self.works = True
        self._agreed = self._differed = 0

    def __call__(self, inputs: Arrays, count: int) -> Arrays | None:
        """Return None if the rows must run one at a time."""
        try:
            outputs = self._call(inputs)
        except Exception as error:
            # Once it has worked, an error is most likely that of one row, which will show it.
            if not (self._agreed or isinstance(error, TensorFuzzError)):
                self._give_up(f"The function cannot be vectorised ({_brief(error)})")
            return None
        for row in _rows_to_check(outputs, count, everything=not self._agreed):
            alone = self._alone({name: column[row : row + 1] for name, column in inputs.items()})
            if alone.keys() != outputs.keys() or not all(
                _agree(outputs[name][row], alone[name][0]) for name in alone
            ):
                self._differed += 1
                allowed = math.ceil(self._agreed / _BATCHES_FOR_EACH_THAT_DIFFERS)
                if self._differed > allowed:
                    self._give_up("Vectorising the function changes its results")
                return None
        self._agreed += 1
        return outputs

    def _give_up(self, reason: str) -> None:
        self.works = False
        self._note(f"{reason}, so it runs a row at a time.")


def _rows_to_check(outputs: Arrays, count: int, everything: bool) -> list[int]:
    """Return the first row for each set of outputs that are not finite, the empty set too."""
    if everything:
        return list(range(count))
    floats = [each for each in outputs.values() if each.dtype.kind in "fc"]
    finite = [np.isfinite(each).reshape(count, -1).all(axis=1) for each in floats]
    _, firsts = np.unique(
        np.column_stack([np.ones(count, bool), *finite]), axis=0, return_index=True
    )
    return [int(row) for row in firsts]


def _agree(ours: Array, theirs: Array) -> bool:
    if np.shape(ours) != np.shape(theirs) or ours.dtype != theirs.dtype:
        return False
    if ours.dtype.kind in "biu":
        return bool(np.array_equal(ours, theirs))
    ours, theirs = (np.asarray(each, np.complex128) for each in (ours, theirs))
    if (np.isfinite(ours) != (finite := np.isfinite(theirs))).any():
        return False
    slack = _NEAR_ZERO + _SHARE_OF_LARGEST * np.abs(theirs[finite]).max(initial=0)
    return bool((np.abs(ours[finite] - theirs[finite]) <= slack).all())


def _brief(error: Exception) -> str:
    first_sentence = str(error).partition("\n")[0].partition(". ")[0]
    return f"{type(error).__name__}: {first_sentence[:160]}"
