"""Finds the row of a table that holds the columns' names, which may be numbers themselves."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

from tensorfuzz import Array, ConfigError
from tensorfuzz.seeds.identifiers import counts_up, is_id_name
from tensorfuzz.seeds.labels import LABEL, listing
from tensorfuzz.seeds.numerals import is_word, marks_for, value

Rows = dict[int, list[str]]
SAMPLE_ROWS = 200
_WORDS_IN_A_SENTENCE = 4


def is_title(row: list[str]) -> bool:
    return len(row) > 1 and is_word(row[0]) and not any(row[1:])


def header_line(rows: Rows, numeric: list[bool], is_certain: bool, path: Path) -> int | None:
    """Return the header's line, if there is one. `is_certain` says that there is."""
    columns = [i for i, holds_numbers in enumerate(numeric) if holds_numbers]
    line = _wordiest_line(rows, columns)
    line = line or next((n for n, row in rows.items() if not is_title(row)), min(rows))
    below = list(islice((row for n, row in rows.items() if n > line), SAMPLE_ROWS))
    verdict = is_certain or (
        _holds_names(rows[line], below, columns) if columns else _heads_text(rows, line)
    )
    if verdict is None:
        raise ConfigError(
            f"Line {line} of {path} could be the columns' names or a seed: "
            f"{listing(list(map(repr, rows[line])))}. Set the seeds' `header` to true or false, "
            "or remove the line if it is a title."
        )
    return line if verdict else None


def _wordiest_line(rows: Rows, columns: list[int]) -> int | None:
    """Among the titles, group names and units above the numbers, return the likeliest header."""
    ranks = {}
    for number, row in rows.items():
        if all(marks_for(row[i]) for i in columns):
            break
        if not is_title(row) and (words := sum(is_word(row[i]) for i in columns)):
            ranks[number] = (all(row[i] for i in columns) and _has_usual_name(row), words)
    return max(reversed(ranks), key=ranks.__getitem__, default=None)


def _has_usual_name(row: list[str]) -> bool:
    return any(cell.casefold() == LABEL or is_id_name(cell) for cell in row)


def _heads_text(rows: Rows, line: int) -> bool | None:
    """A table of text has a header. Return None if this line is more like a seed or a title."""
    names = [cell for cell in rows[line] if cell]
    is_sentence = any(len(name.split()) >= _WORDS_IN_A_SENTENCE for name in names)
    is_set_apart = line + 1 not in rows and line + 2 in rows and line + 3 in rows
    could_be_title = len(names) == 1 and (is_set_apart or re.search("[#`:=]", names[0]))
    return None if is_sentence or could_be_title else True


def _holds_names(row: list[str], below: list[list[str]], columns: list[int]) -> bool | None:
    """Return None where the file does not show it."""
    numbered = [i for i in columns if marks_for(row[i])]
    words = sum(is_word(row[i]) for i in columns)
    unique = [cell for i, cell in enumerate(row) if all(cell != each[i] for each in below)]
    if words > len(numbered) or _has_usual_name(unique):
        return True
    if below and not row[0] and _is_index([each[0] for each in below], bool(numbered)):
        return True
    body = [[each[i] for i in numbered] for each in below]
    body = [cells for cells in body if all(map(marks_for, cells))]
    if not numbered or not body:
        return words > 0
    first, rest = _numbers([[row[i] for i in numbered]])[0], _numbers(body)
    # pandas names columns 0, 1, 2 and so on.
    if [row[i] for i in numbered] == [str(position) for position in range(len(numbered))]:
        if words or len(first) > 2 or (len(first) == 2 and _are_fractions(rest)):
            return True
        if len(first) == 2 or _are_fractions(rest) or len(row) == 1:
            return None
    if words:  # Names, unless this is a seed with a faulty cell.
        is_even_split = words == len(first) and not (first % 1).any()
        return True if is_even_split or _stands_out(first, rest) else None
    return None if _stands_out(first, rest) else False


def _numbers(rows: list[list[str]]) -> Array:
    return np.array([[value(cell, max(marks_for(cell))) for cell in row] for row in rows])


def _is_index(cells: list[str], is_beside_numbers: bool) -> bool:
    """Whether these cells under an empty corner name the rows, as pandas and R write them."""
    if len(set(cells)) < len(cells):
        return False
    if all(cell.isdecimal() for cell in cells):
        # In a row of numbers, the corner could also be a missing value.
        return not is_beside_numbers or counts_up(sorted(map(int, cells)))
    return all(map(is_word, cells))


def _are_fractions(numbers: Array) -> bool:
    return bool((numbers % 1).any(axis=0).all())


def _stands_out(first: Array, rest: Array) -> bool:
    """Whether the row is like a row of years or wavelengths, in a way that the others are not."""
    if len(set(first)) < len(first) or rest.size < 2:
        return False
    gap = max(first.min() - rest.max(), rest.min() - first.max())
    if gap > 3 * max(np.ptp(rest), 1):
        return True
    patterns: list[Callable[[Array], bool]] = [_are_years, _is_evenly_spaced]
    if len(first) > 2 and _is_in_order(first):
        if not (first % 1).any() and _are_fractions(rest):
            return True
        if gap > 0 or len(first) > 5:  # A few values are often in order by chance.
            patterns.append(_is_in_order)
    return any(shows(first) and np.mean(list(map(shows, rest))) <= 0.5 for shows in patterns)


def _is_in_order(row: Array) -> bool:
    return bool((np.diff(row) > 0).all() or (np.diff(row) < 0).all())


def _are_years(row: Array) -> bool:
    return len(row) > 1 and bool(np.isin(row, range(1900, 2101)).all())


def _is_evenly_spaced(row: Array) -> bool:
    return len(row) > 2 and bool(np.allclose(np.diff(row), row[1] - row[0]))
