"""What spreadsheets, pandas and people call a row that sums up others."""

import re
from typing import Literal, NamedTuple

from tensorfuzz._text import words_of

Kind = Literal["sum", "mean", "other"]
_NAMES: dict[Kind, str] = {
    "mean": (
        "average|averages|avg|mean|mittelwert|mittel|durchschnitt|ø|moyenne|media|média|promedio"
        "|gemiddelde|średnia|průměr|medel|ortalama|среднее|平均|平均值|평균"
    ),
    "sum": (
        "(sub|grand)?(totals?|totale|totales|totali|totaux|totais|totaal|totalt)|eindtotaal"
        "|sums?|(zwischen|gesamt|end)?summe|(gesamt|teil)?ergebnis|(ins)?gesamt|somme|suma|summa"
        "|somma|soma|som|i alt|razem|ogółem|celkem|összesen|yhteensä|toplam|jumlah|all|overall"
        "|\N{GREEK SMALL LETTER SIGMA}|∑|σύνολο|итого?|всего|сумма|разом"
        "|合計|合计|総計|总计|總計|小計|小计|합계|총계|소계|المجموع"
    ),
    "other": "min|max|minimum|maximum|median|count|std|stdev|sd|variance|anzahl",
}
_WHOLE = {
    kind: re.compile(rf"((grand|sub|sous|column|общий) )?({names})( (général|general|geral))?")
    for kind, names in _NAMES.items()
}
_PART = {kind: re.compile(rf"\b({_NAMES[kind]})\b") for kind in _NAMES if kind != "other"}
_LONGEST = 60


class Name(NamedTuple):
    kind: Kind
    cell: str
    is_plain: bool
    """The cell says nothing else, unlike "North total" or "Total Energies"."""


def name_in(cell: str) -> Name | None:
    if len(cell) > _LONGEST:
        return None
    words = words_of(cell) or [cell]
    for kind, pattern in _WHOLE.items():
        # Some scripts have no spaces, and some people write "sub-total".
        if any(pattern.fullmatch(space.join(words)) for space in (" ", "")):
            return Name(kind, cell, True)
    spaced = cell.casefold().replace("_", " ")
    kinds = (kind for kind, pattern in _PART.items() if pattern.search(spaced))
    return next((Name(kind, cell, False) for kind in kinds), None)
