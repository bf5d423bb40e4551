"""Finds the table in a CSV or TSV file: its header, its rows and which columns hold numbers."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import clevercsv

from tensorfuzz import ConfigError
from tensorfuzz._text import read_text
from tensorfuzz.seeds.header import SAMPLE_ROWS, Rows, header_line, is_title
from tensorfuzz.seeds.numerals import is_word, marks_for
from tensorfuzz.seeds.size import MAX_SEEDS, check_size, check_text_file

_NO_DELIMITER = "\x1f"


@dataclass(frozen=True)
class Sheet:
    delimiter: str
    names: list[str]
    """Without a header, the columns' positions from 1."""
    rows: Rows
    """By line number."""
    numeric: list[bool]


def read_sheet(path: Path, delimiter: str | None, has_header: bool | None) -> Sheet:
    check_text_file(path)
    text = read_text(path)
    if declared := re.match(r'\s*"?sep=(.)"?$', text, re.MULTILINE):
        text = text.replace(declared[0].lstrip(), "", 1)
    chosen = delimiter or (declared[1] if declared else _sniff(text, path))
    rows = _split(text, chosen, path)
    numeric = _numeric_columns(rows)
    top = None if has_header is False else header_line(rows, numeric, bool(has_header), path)
    if top is None and chosen == "," and not delimiter:
        _refuse_lone_decimal_commas(rows, path)
    names = rows[top] if top else [str(position + 1) for position in range(len(numeric))]
    # Without a header, a title is what fills only the first cell of a wider table.
    start = top + 1 if top else next(n for n, row in rows.items() if not is_title(row))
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


def without(sheet: Sheet, lines: Collection[int]) -> Sheet:
    rows = {number: row for number, row in sheet.rows.items() if number not in lines}
    return replace(sheet, rows=rows, numeric=_numeric_columns(rows))


def _sniff(text: str, path: Path) -> str:
    lines = [line for line in text[: 2**18].split("\n") if line.strip()][:SAMPLE_ROWS]
    if any("\0" in line for line in lines):
        raise ConfigError(f"{path} has NUL characters in it. Save it as plain UTF-8 text.")
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=",;\t|") if lines else None
    if lines and dialect is None:
        raise ConfigError(f"It is unclear what separates the cells of {path}. Set `delimiter`.")
    found = (dialect.delimiter if dialect else "") or "\t"
    split = [line for line in lines if found in line]
    has_numbers = any(marks_for(cell.strip()) for line in split for cell in line.split(found))
    # In a lone column of text, a few lines may have a comma or a tab of their own.
    is_lone = 0 < len(split) <= len(lines) / 2 and found not in lines[0] and not has_numbers
    return _NO_DELIMITER if is_lone else found


def _split(text: str, delimiter: str, path: Path) -> Rows:
    """Return the rows that are not blank, padded to one width."""
    spaced = delimiter != " "
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=True
    )
    rows: Rows = {}
    try:
        start = 1
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[start] = cells
            start = reader.line_num + 1
            if len(rows) > MAX_SEEDS + SAMPLE_ROWS:
                check_size(path, len(rows))
    except csv.Error as error:
        raise ConfigError(f"Line {reader.line_num} of {path} is not valid CSV: {error}.") from error
    if not rows:
        raise ConfigError(f"The seeds are empty: {path} has no rows.")
    width = max(map(len, rows.values()))
    return {number: row + [""] * (width - len(row)) for number, row in rows.items()}


def _numeric_columns(rows: Rows) -> list[bool]:
    """A column holds numbers if they outnumber the words that come after its first number."""
    verdicts = []
    for cells in zip(*list(rows.values())[:SAMPLE_ROWS], strict=True):
        numbers = [bool(marks_for(cell)) for cell in cells]
        first = numbers.index(True) if any(numbers) else 0
        others = sum(map(is_word, cells[first:]))
        # Above the first number there is room for a title and a header, but not for much text.
        verdicts.append(sum(numbers) >= max(1, others, sum(map(is_word, cells[:first])) - 4))
    return verdicts


def _refuse_lone_decimal_commas(rows: Rows, path: Path) -> None:
    first, *rest = rows.values()
    if len(first) == 2 and is_title(first):
        joined = [",".join(filter(None, row)) for row in rest]
        if all("," in marks_for(cell) and "." not in cell for cell in joined):
            raise ConfigError(
                f"{path} could be one column with decimal commas, or two under a title. "
                'Set the seeds\' `delimiter` to ";" for one, or to "," for two.'
            )
