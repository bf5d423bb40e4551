"""Seeds from a CSV or TSV file."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from tensorfuzz import Array
from tensorfuzz.seeds import numerals
from tensorfuzz.seeds.sheet import Sheet, read_sheet, without
from tensorfuzz.seeds.table import Tabular
from tensorfuzz.seeds.totals import total_lines


class Table(Tabular):
    """A CSV or TSV file: named columns if the model names them, or else one vector of numbers."""

    path: Path
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """What separates the cells. Default: found from the file."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Default: found from the file."""
    header: bool | None = None
    """Whether the first row holds names. Default: found from the file."""

    def _read(self) -> Sheet:
        self._source = self.path
        sheet = read_sheet(self.path, self.delimiter, self.header)
        return without(sheet, set(total_lines(sheet, {}, self.totals, self.path, self._note)))

    def _numbers(self, names: list[str], label: str | None) -> dict[str, Array]:
        cells = {name: self._cells(name) for name in names}
        distinct = dict.fromkeys(cell for column in cells.values() for cell in column)
        # A label cannot be missing. Nor can a whole line's numbers, which is likelier a footnote.
        needed = set(cells.get(label or "", ()))
        for row in zip(*cells.values(), strict=True):
            needed.update(row if all(map(numerals.is_missing, row)) else ())
        missing = {cell for cell in distinct if numerals.is_missing(cell) and cell not in needed}
        distinct = {cell: None for cell in distinct if cell not in missing}
        allowed = set(self.decimal or ".,")
        if bad := {cell for cell in distinct if not numerals.marks_for(cell) & allowed}:
            name = next(
                n for n in sorted(names, key=lambda n: n != label) if bad.intersection(cells[n])
            )
            lines = zip(self._sheet.rows, cells[name], strict=True)
            line, cell = next(pair for pair in lines if pair[1] in bad)
            raise self._no_number(line, name, cell)
        mark = self.decimal or numerals.decimal_mark(distinct, self._sheet.delimiter, self._source)
        values = {cell: numerals.value(cell, mark) for cell in distinct}
        values |= dict.fromkeys(missing, np.nan)
        return {name: np.array([values[cell] for cell in cells[name]]) for name in names}
