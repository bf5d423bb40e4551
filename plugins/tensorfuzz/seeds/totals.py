"""Finds the rows of a table that sum up its other rows, and so are no seeds.

A name alone shows nothing, since a company may be called Total. The numbers must bear it out.
"""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import takewhile
from typing import Literal

import numpy as np

from tensorfuzz import Array, ConfigError
from tensorfuzz.seeds.labels import listing
from tensorfuzz.seeds.numerals import is_missing
from tensorfuzz.seeds.sheet import Sheet
from tensorfuzz.seeds.sums import Match, Sums
from tensorfuzz.seeds.total_names import Name, name_in

# How many digits must agree. A row that looks like a total needs few. Any other is one of many
# that could match by chance, and takes more to ask about, and more again to be sure of.
_FEW_DIGITS, _SOME_DIGITS, _MANY_DIGITS = 2, 4, 5
# More columns than these would cost time and tell no more.
_COLUMNS = 64

_Verdict = Literal["total", "unclear", "namesake", "seed"]


def total_lines(
    sheet: Sheet,
    index: Mapping[int, list[str]],
    leave_out: bool | None,
    source: object,
    note: Callable[[str], None],
) -> list[int]:
    """Return the lines to leave out. `index` has the rows' names that are in no column."""
    if leave_out is False or len(sheet.rows) < 2:
        return []
    rows, lines = _Rows(sheet, index), list(sheet.rows)
    verdicts = rows.verdicts()

    def shown(*wanted: _Verdict) -> list[str]:
        found = ((lines[at], rows.names[at]) for at in sorted(verdicts) if verdicts[at] in wanted)
        return [f"{line} ({name.cell!r})" if name else str(line) for line, name in found]

    if leave_out is None and (unclear := shown("unclear")):
        raise ConfigError(
            f"Line {unclear[0]} of {source} could be a row of totals or a seed. Set the seeds' "
            "`totals` to true to leave it out, or to false to keep every row."
        )
    if dropped := shown("total", "unclear"):
        note(
            f"Left out, as summing up other rows: line {listing(dropped)}. "
            "To keep every row, set the seeds' `totals` to false."
        )
    if kept := shown("namesake"):
        note(f"Kept as a seed, since it does not sum up other rows: line {listing(kept)}.")
    return [lines[at] for at, verdict in verdicts.items() if verdict in ("total", "unclear")]


class _Rows:
    """Rows go by their position."""

    def __init__(self, sheet: Sheet, index: Mapping[int, list[str]]) -> None:
        cells = [row[:_COLUMNS] for row in sheet.rows.values()]
        self._sums, self._last = Sums(cells, sheet.delimiter), len(cells) - 1
        self._sizes, name_of = np.abs(self._sums.values), cache(name_in)
        words = [
            [cell for cell, is_word in zip(row, mask, strict=True) if is_word] + index.get(line, [])
            for line, row, mask in zip(sheet.rows, cells, np.isnan(self._sizes), strict=True)
        ]
        self.names = [next(filter(None, map(name_of, row)), None) for row in words]
        self._has_words = np.array([not all(map(is_missing, row)) for row in words])
        is_empty = np.array(cells, "T") == ""
        self._has_gap = is_empty[:, is_empty.mean(axis=0) <= 0.5].any(axis=1)
        """An empty cell in a column that most rows fill."""
        foot = takewhile(lambda name: name and name.is_plain, reversed(self.names))
        self._foot = len(cells) - len(set(foot))
        """From here on each row is called Total, Average, Maximum or the like."""

    def verdicts(self) -> dict[int, _Verdict]:
        verdicts: dict[int, _Verdict] = {}
        for at in sorted(self._candidates(), key=lambda at: at == 0):
            if at > self._foot and verdicts.get(at - 1) == "total":
                verdicts[at] = "total"
            else:
                verdicts[at] = self._verdict(at)
            if verdicts[at] in ("total", "unclear"):
                self._sums.leave_out(at)
                self._sizes[at] = np.nan
        return verdicts

    def _candidates(self) -> list[int]:
        sizes = np.nan_to_num(self._sizes)
        wanted = np.array(list(map(bool, self.names))) | (self._has_gap & ~self._has_words)
        wanted[[0, -1]] = True
        # A subtotal with no name is about as large as the two rows above it together.
        is_large = sizes[2:] > 0.9 * (sizes[1:-1] + sizes[:-2])
        wanted[2:] |= 2 * is_large.sum(axis=1) >= (sizes[2:] > 0).sum(axis=1)
        return [int(at) for at in np.flatnonzero(wanted & ~np.isnan(self._sizes).all(axis=1))]

    def _verdict(self, at: int) -> _Verdict:
        name = self.names[at]
        if name is None or name.kind == "other":
            return self._unnamed(at)
        if self._bears_out(at, name, self._sums.match(at, with_means=True)):
            return "total"
        if name.is_plain and (at == 0 or at >= self._foot or self._has_gap[at]):
            # Totals may be out of date, or count rows that have been filtered away.
            is_odd = self._has_gap[at] or self._is_largest(at).mean() >= 0.5
            return "unclear" if is_odd else "namesake"
        verdict = self._unnamed(at)
        is_striking = at == self._last and self._is_largest(at).all()
        return "namesake" if verdict == "seed" and is_striking else verdict

    def _bears_out(self, at: int, name: Name, match: Match) -> bool:
        if name.is_plain and match.share == 1:
            # A rating of "average" is on many rows, and one may hold the mean by chance.
            is_mean = name.kind == "mean" and at >= self._foot and self.names.count(name) == 1
            if match.parts > 1 or is_mean or (match.parts and match.digits >= _FEW_DIGITS):
                return True
        needed = _FEW_DIGITS if match.parts > 1 else _SOME_DIGITS
        return match.share >= 0.5 and match.digits >= needed

    def _unnamed(self, at: int) -> _Verdict:
        is_blank, is_outer = self._has_gap[at] and not self._has_words[at], at in (0, self._last)
        lacks_a_name = is_blank and self._has_words.mean() >= 0.5
        match = self._sums.match(at, with_means=lacks_a_name and is_outer)
        if match.share < 0.5 or (match.parts == 2 and not is_blank and self._counts_up(at)):
            return "seed"
        if match.parts < 2:
            return "total" if lacks_a_name and match.digits >= _SOME_DIGITS else "seed"
        is_full = match.share == 1
        if (lacks_a_name or (is_blank and is_outer)) and (is_full or match.digits >= _FEW_DIGITS):
            return "total"
        if not is_outer:
            return "unclear" if match.digits >= _MANY_DIGITS else "seed"
        if is_full and match.digits >= _MANY_DIGITS and not self._has_words[at]:
            return "total"
        is_plain_sum = is_full and match.parts > 2 and self._is_largest(at).any()
        return "unclear" if is_plain_sum or match.digits >= _SOME_DIGITS else "seed"

    def _counts_up(self, at: int) -> bool:
        """Rows that someone has typed as 10, 20 and 30 happen to end in a sum."""
        three = np.nan_to_num(self._sums.values[max(at - 2, 0) :][:3])
        return bool(np.isclose(np.diff(three, 2, axis=0), 0).all())

    def _is_largest(self, at: int) -> Array:
        """For each of the row's numbers: whether it exceeds all others in its column."""
        own, others = self._sizes[at], np.nan_to_num(np.delete(self._sizes, at, axis=0))
        return np.asarray((own > others.max(axis=0))[~np.isnan(own)])
