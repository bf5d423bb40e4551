"""Reads numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import re
import unicodedata
from collections.abc import Iterable

from tensorfuzz import ConfigError

_THOUSANDS = {".": ",", ",": "."}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in _THOUSANDS.items()
}
_PLAIN = str.maketrans("\u2212\u2019", "-'")


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).translate(_PLAIN)


def marks_for(cell: str) -> set[str]:
    """Return the decimal marks under which the cell is a number."""
    plain = _plain(cell)
    return {mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(plain)}


def value(cell: str, mark: str) -> float:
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
