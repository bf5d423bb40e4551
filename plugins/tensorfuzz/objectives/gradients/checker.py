"""Checks the gradients of some inputs, or of one weight, on the rows that it is given."""

from collections.abc import Callable, Iterator

import numpy as np

from tensorfuzz import Arrays, Diagnosis, TensorFuzzError
from tensorfuzz._outputs import take
from tensorfuzz.objectives.experiments import brief, row_digests
from tensorfuzz.objectives.gradients.blame import blame
from tensorfuzz.objectives.gradients.differences import Points, Scales, Suspect
from tensorfuzz.objectives.gradients.function import Function
from tensorfuzz.objectives.gradients.proof import Mismatch, mismatch

# Elements of each input: in a row of the search, in one of a large model, and in a full check.
_SAMPLED, _SAMPLED_IF_LARGE, _THOROUGH = 6, 1, 64
_ROWS_IF_COSTLY = 8  # One row in so many is then checked.
_SUSPECTS_IN_A_ROW = 6
_REMEMBERED = 64


class Checker:
    """`weight` is a batch of one row, which is added to each row that is checked."""

    def __init__(
        self,
        function: Function,
        scales: Scales,
        is_large: bool,
        in_float64: Callable[[Arrays], Arrays | None] = lambda row: None,
        weight: Arrays | None = None,
    ) -> None:
        self.function, self._scales, self._is_large = function, scales, is_large
        self._in_float64, self._weight = in_float64, weight or {}
        self._sampled = _SAMPLED_IF_LARGE if is_large else _SAMPLED
        self._blamed: dict[tuple[int, str, int], Diagnosis] = {}
        self.obstacle = ""
        """What the backward pass has raised, if anything."""

    def suspects(self, rows: Arrays) -> dict[int, Suspect]:
        """Take a sample. Return the most suspect element of each row that is in it."""
        chosen = np.argsort(row_digests(rows))
        if self._is_large or not self.function.runs_together:
            chosen = chosen[: -(-len(chosen) // _ROWS_IF_COSTLY)]
        found: dict[int, Suspect] = {}
        for group in [chosen] if self.function.runs_together else chosen[:, None]:
            if points := self._points(take(rows, group)):
                suspects = points.suspects(self._sampled, is_thorough=False)
                found |= {int(at): own[0] for at, own in zip(group, suspects, strict=True)}
        return found

    def holds(self, row: Arrays, suspect: Suspect) -> bool:
        point = self._points(row)
        return bool(point and mismatch(point, suspect, self._in_float64))

    def mismatches(self, row: Arrays) -> Iterator[tuple[Points, Mismatch, Diagnosis]]:
        """Check one row in full. A model has many weights, so each gets only its sample."""
        if not (point := self._points(row)):
            return
        elements = self._sampled if self._weight else _THOROUGH
        listed = point.suspects(elements, is_thorough=not self._weight)[0]
        suspects = {(each.name, each.element): each for each in listed if each.score > 1}
        for name in self.function.wanted:
            for suspect in [s for s in suspects.values() if s.name == name][:_SUSPECTS_IN_A_ROW]:
                if found := mismatch(point, suspect, self._in_float64):
                    yield point, found, self._blame(point, found)

    def _points(self, rows: Arrays) -> Points | None:
        try:
            return Points(self.function, self._scales, {**rows, **self._weight})
        except TensorFuzzError:
            raise
        except Exception as error:
            self.obstacle = self.obstacle or brief(error)
            return None

    def _blame(self, point: Points, found: Mismatch) -> Diagnosis:
        key = (int(row_digests(point.rows)[0]), found.name, found.element)
        if key not in self._blamed:
            self._blamed = dict([*self._blamed.items()][-_REMEMBERED:])
            try:
                self._blamed[key] = blame(point, found)
            except Exception as error:  # The failure stands without a cause.
                cause = f"The operation at fault cannot be traced ({brief(error)})."
                self._blamed[key] = Diagnosis(kind="defect", cause=cause)
        return self._blamed[key]
