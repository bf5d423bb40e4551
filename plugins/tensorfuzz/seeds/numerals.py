"""Reads numbers as spreadsheets write them, with either decimal mark, or as true and false."""

import re
import unicodedata
from collections.abc import Container, Iterable

from tensorfuzz import ConfigError

_THOUSANDS = {".": ",", ",": "."}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in _THOUSANDS.items()
}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "inf", "-inf"}
# Spreadsheets write these in the user's language.
TRUTHS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), 1.0),
    **dict.fromkeys(("false", "falsch", "faux", "falso", "onwaar"), 0.0),
}
ANSWERS = {"yes": 1.0, "y": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "f": 0.0}
_PLAIN = str.maketrans("\u2212\u2019", "-'")


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).translate(_PLAIN)


def marks_for(cell: str) -> set[str]:
    """Return the decimal marks under which the cell is a number."""
    if cell.casefold() in TRUTHS:
        return set(_PATTERNS)
    plain = _plain(cell)
    return {mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(plain)}


def all_among(cells: Iterable[str], spellings: Container[str]) -> bool:
    return all(cell.casefold() in spellings for cell in cells)


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING and "inf" not in cell.casefold()


def is_word(cell: str) -> bool:
    return cell.casefold() not in _MISSING and not marks_for(cell)


def value(cell: str, mark: str) -> float:
    if cell.casefold() in TRUTHS:
        return TRUTHS[cell.casefold()]
    return float(re.sub(f"[{_THOUSANDS[mark]} ']", "", _plain(cell)).replace(mark, "."))


def decimal_mark(cells: Iterable[str], delimiter: str, source: object) -> str:
    """Return the one mark that all of these numbers agree on."""
    needs: dict[str, str] = {}
    unclear = None
    for cell in cells:
        if len(marks := marks_for(cell)) == 1:
            needs.setdefault(marks.pop(), cell)
        elif value(cell, ".") != value(cell, ","):
            unclear = unclear or cell
    if len(needs) > 1:
        raise ConfigError(f"{source} mixes decimal marks, as in {needs['.']} and {needs[',']}.")
    # Spreadsheets turn to semicolons where the comma is the decimal mark.
    usual = "," if delimiter == ";" else "."
    if not needs and unclear and usual not in unclear:
        raise ConfigError(
            f"In {source}, {unclear} could be a fraction or a number of thousands. "
            'Set the seeds\' `decimal` to "." or ",".'
        )
    return next(iter(needs), usual)
