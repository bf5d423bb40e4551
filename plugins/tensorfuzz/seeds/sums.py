"""Measures how well a row of a table agrees with the sums or the means of other rows."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array
from tensorfuzz.seeds import numerals
from tensorfuzz.seeds.header import SAMPLE_ROWS

# The parts may be rounded too, but that moves a total by no more than this share.
_MOST_DRIFT = 0.02
# A total may have been added up in float32.
_LEAST_DRIFT = 1e-5


class Match(NamedTuple):
    share: float
    """Of the row's numbers, those that are a sum or a mean."""
    digits: float
    """How many digits agree in all. Each makes chance ten times less likely."""
    parts: int
    """How many numbers other than 0 add up to one of the row's, at the most."""


class Sums:
    def __init__(self, cells: Sequence[Sequence[str]], delimiter: str) -> None:
        read = cache(partial(_read, _decimal_mark(cells, delimiter)))
        numbers = np.array([[read(cell) for cell in row] for row in cells])
        self.values, self._units = numbers[..., 0], numbers[..., 1]
        """NaN where a cell is no number."""
        known = np.nan_to_num(self.values)
        self._rows = np.stack([known, ~np.isnan(self.values), known != 0], axis=1)
        self._before = np.cumsum(np.concatenate([0 * self._rows[:1], self._rows]), axis=0)
        self._left_out, self._last_left_out = 0 * self._rows[0], -1

    def leave_out(self, at: int) -> None:
        """Rows must be matched and left out from the top down, but for the first, which is last."""
        self._left_out, self._last_left_out = self._left_out + self._rows[at], at

    def match(self, at: int, with_means: bool) -> Match:
        """Try all rows above, and those since the last total. For the first row, all below."""
        if at == 0:
            totals = [self._before[-1] - self._before[1] - self._left_out]
        else:
            above = self._before[at]
            totals = [above - self._left_out, above - self._before[self._last_left_out + 1]]
        return max(self._match(at, each, with_means) for each in totals)

    def _match(self, at: int, totals: Array, with_means: bool) -> Match:
        own, unit, (total, count, parts) = self.values[at], self._units[at], totals
        size, filled = np.abs(own), ~np.isnan(own) & (own != 0) & (count > 0)
        drift = np.clip(unit * np.sqrt(count), _LEAST_DRIFT * size, _MOST_DRIFT * size)
        slack = unit / 2 + drift
        is_sum = filled & (np.abs(total - own) <= slack)
        # Beside sums, a rate or a price is usually averaged.
        is_mean = filled & (count > 1) & (np.abs(total / np.maximum(count, 1) - own) <= slack)
        telling = is_sum | (is_mean & with_means)
        return Match(
            share=float((is_sum | is_mean).sum() / max(filled.sum(), 1)),
            digits=float(np.log10(size[telling] / slack[telling]).clip(0).sum()),
            parts=int(parts[is_sum].max(initial=0)),
        )


def _decimal_mark(cells: Sequence[Sequence[str]], delimiter: str) -> str:
    """The likelier one. A table that leaves it open is refused later, if it matters."""
    sample = [*cells[:SAMPLE_ROWS], *cells[-SAMPLE_ROWS:]]
    marks = [numerals.marks_for(cell) for cell in {cell for row in sample for cell in row}]
    if ({","} in marks) != ({"."} in marks):
        return "," if {","} in marks else "."
    return "," if delimiter == ";" else "."


def _read(mark: str, cell: str) -> tuple[float, float]:
    """Return a cell's number, and the unit of its last digit."""
    if mark not in numerals.marks_for(cell) or cell.casefold() in numerals.TRUTHS:
        return math.nan, math.nan
    digits, _, exponent = cell.casefold().partition("e")
    unit = float(f"1e{int(exponent or 0) - len(digits.partition(mark)[2])}")
    value = numerals.value(cell, mark)
    return (value, unit) if abs(value) + unit < 1e300 else (math.nan, math.nan)
