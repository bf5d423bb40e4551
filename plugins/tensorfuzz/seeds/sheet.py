"""Finds the table in a CSV or TSV file: its header, its rows and which columns hold numbers."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import clevercsv

from tensorfuzz import ConfigError
from tensorfuzz._text import read_text
from tensorfuzz.seeds.numerals import marks_for
from tensorfuzz.seeds.size import MAX_SEEDS, check_size, check_text_file

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "inf", "-inf"}
_SAMPLE_ROWS = 200
_Rows = dict[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    delimiter: str
    names: list[str]
    """Without a header, the columns' positions from 1."""
    rows: _Rows
    """By line number."""
    numeric: list[bool]


def read_sheet(path: Path, delimiter: str | None, has_header: bool | None) -> Sheet:
    check_text_file(path)
    text = read_text(path)
    chosen = delimiter or _sniff(text, path)
    rows = _split(text, chosen, path)
    numeric = _numeric_columns(rows)
    top = _header_line(rows, numeric, has_header)
    if top is None and chosen == "," and not delimiter:
        _refuse_lone_decimal_commas(rows, path)
    names = rows[top] if top else [str(position + 1) for position in range(len(numeric))]
    # Without a header, a title is what fills only the first cell of a wider table.
    start = top + 1 if top else next(n for n, row in rows.items() if not _is_title(row))
    body = {number: row for number, row in rows.items() if number >= start}
    if not body:
        raise ConfigError(f"The seeds are empty: {path} has a header and no rows.")
    check_size(path, len(body))
    used = [i for i in range(len(numeric)) if any(row[i] for row in body.values()) or names[i]]
    if top is None:
        used = [i for i in used if any(row[i] for row in body.values())]
    elif unnamed := [n for n, row in body.items() for i in used[1:] if row[i] and not names[i]]:
        raise ConfigError(f"Line {unnamed[0]} of {path} has more cells than the header has names.")
    body = {number: [row[i] for i in used] for number, row in body.items()}
    return Sheet(chosen, [names[i] for i in used], body, _numeric_columns(body))


def _sniff(text: str, path: Path) -> str:
    lines = [line for line in text[: 2**18].split("\n") if line.strip()][:_SAMPLE_ROWS]
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?', lines[0])):
        return declared[1]
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=",;\t|") if lines else None
    if lines and dialect is None:
        raise ConfigError(f"It is unclear what separates the cells of {path}. Set `delimiter`.")
    return (dialect.delimiter if dialect else "") or "\t"


def _split(text: str, delimiter: str, path: Path) -> _Rows:
    """Return the rows that are not blank, padded to one width."""
    spaced = delimiter != " "
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=True
    )
    rows: _Rows = {}
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[reader.line_num] = cells
            if len(rows) > MAX_SEEDS + _SAMPLE_ROWS:
                check_size(path, len(rows))
    except csv.Error as error:
        raise ConfigError(f"Line {reader.line_num} of {path} is not valid CSV: {error}.") from error
    if not rows:
        raise ConfigError(f"The seeds are empty: {path} has no rows.")
    width = max(map(len, rows.values()))
    return {number: row + [""] * (width - len(row)) for number, row in rows.items()}


def _is_word(cell: str) -> bool:
    return cell.casefold() not in _MISSING and not marks_for(cell)


def _is_title(row: list[str]) -> bool:
    return len(row) > 1 and _is_word(row[0]) and not any(row[1:])


def _numeric_columns(rows: _Rows) -> list[bool]:
    """A column holds numbers if they outnumber the words that come after its first number."""
    verdicts = []
    for cells in zip(*list(rows.values())[:_SAMPLE_ROWS], strict=True):
        numbers = [bool(marks_for(cell)) for cell in cells]
        first = numbers.index(True) if any(numbers) else 0
        others = sum(map(_is_word, cells[first:]))
        # Above the first number there is room for a title and a header, but not for much text.
        verdicts.append(sum(numbers) >= max(1, others, sum(map(_is_word, cells[:first])) - 4))
    return verdicts


def _header_line(rows: _Rows, numeric: list[bool], has_header: bool | None) -> int | None:
    if has_header is False:
        return None
    columns = [i for i, holds_numbers in enumerate(numeric) if holds_numbers]
    first_full = next((n for n, row in rows.items() if not _is_title(row)), min(rows))
    if not columns:
        return first_full
    words: dict[int, int] = {}
    for number, row in rows.items():
        if all(marks_for(row[i]) for i in columns):
            break
        if not _is_title(row):
            words[number] = sum(_is_word(row[i]) for i in columns)
    if any(words.values()):
        return max(reversed(words), key=words.__getitem__)
    # pandas names columns 0, 1, 2 and so on.
    names = [cell for cell in rows[first_full] if cell]
    counted = len(names) > 2 and names == [str(position) for position in range(len(names))]
    return first_full if has_header or (counted and len(rows) > 1) else None


def _refuse_lone_decimal_commas(rows: _Rows, path: Path) -> None:
    first, *rest = rows.values()
    if len(first) == 2 and _is_title(first):
        joined = [",".join(filter(None, row)) for row in rest]
        if all("," in marks_for(cell) and "." not in cell for cell in joined):
            raise ConfigError(
                f"{path} could be one column with decimal commas, or two under a title. "
                'Set the seeds\' `delimiter` to ";" for one, or to "," for two.'
            )
