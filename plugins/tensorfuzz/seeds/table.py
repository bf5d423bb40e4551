"""Seeds from a CSV or TSV file."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat, PrivateAttr

from tensorfuzz import Array, ConfigError, Context, ModelInfo, Plugin, Range, hookimpl
from tensorfuzz.seeds import numerals
from tensorfuzz.seeds.labels import LABEL, class_numbers, listing
from tensorfuzz.seeds.sheet import Sheet, read_sheet


class Table(Plugin):
    """A table whose numeric columns are one input vector. Each text column stays a column."""

    path: Path
    label: str | None = None
    """The column that becomes `label`. Default: one called "label", if there is one."""
    columns: list[str] | None = None
    """The columns to use, in the model's order. Default: all but the label."""
    ranges: dict[str, tuple[FiniteFloat, FiniteFloat]] = Field(default_factory=dict)
    """The range of a column, by its name. Default: its minimum and maximum."""
    fixed: tuple[str, ...] = ()
    """Columns that keep their seed's value."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """What separates the cells. Default: found from the file."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Default: found from the file."""
    header: bool | None = None
    """Whether the first row holds names. It is found from the file, unless they are numbers."""

    _note: Callable[[str], None] = PrivateAttr()
    _sheet: Sheet = PrivateAttr()
    _vector: list[str] = PrivateAttr()
    _seeds: dict[str, Any] = PrivateAttr()
    _limits: dict[str, Any] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._note, self._limits = context.note, {}
        self._sheet = sheet = read_sheet(self.path, self.delimiter, self.header)
        label = self.label or next((n for n in sheet.names if n.casefold() == LABEL), None)
        # An unnamed first column is the row numbers that pandas and R write.
        names = self.columns or [name for name in sheet.names if name and name != label]
        labels = [] if label is None else [label]
        self._check_names([*names, *labels], sheet.names)
        numeric = [n for n in (*names, *labels) if sheet.numeric[sheet.names.index(n)]]
        self._vector = [name for name in names if name in numeric]
        self._check_names([*self.ranges, *self.fixed], self._vector, "numeric column")
        numbers = self._numbers(numeric)
        self._seeds = {name: self._cells(name) for name in names if name not in numeric}
        if self._vector:
            self._seeds["*"] = np.column_stack([numbers[name] for name in self._vector])
            context.note(f"The input vector is {listing(list(map(repr, self._vector)), 12)}.")
        if label in numbers:
            whole = (numbers[label] % 1 == 0).all()
            self._seeds[LABEL] = numbers[label].astype(np.int64 if whole else np.float32)
        elif label is not None:
            if "" in self._cells(label):
                line = list(sheet.rows)[self._cells(label).index("")]
                raise ConfigError(
                    f"Line {line} of {self.path} has nothing in the column {label!r}."
                )
            self._seeds[LABEL] = class_numbers(self._cells(label), repr(label), context.note)

    @hookimpl
    def load_seeds(self, model: ModelInfo, ranges: Mapping[str, Range]) -> dict[str, Any]:
        if not self._vector:
            return self._seeds
        specs = [s for name, s in (model.inputs or {}).items() if name not in self._seeds]
        spec = specs[0] if len(specs) == 1 else None
        if spec and spec.shape and spec.shape[-1] not in (None, len(self._vector)):
            raise ConfigError(
                f"The model takes rows shaped {spec.shape}, but {self.path} has "
                f"{len(self._vector)} numeric columns: {listing(self._vector, 12)}. "
                "Pick them with the seeds' `columns`, or set one aside as their `label`."
            )
        vector = self._seeds["*"]
        self._limits = {"fixed": [self._vector.index(name) for name in self.fixed] or None}
        if not ranges.keys() - self._seeds.keys() - {"*"} and "*" not in ranges:
            self._limits["range"] = self._range(vector)
        elif self.ranges:
            raise ConfigError("Give the seeds' `ranges` or one range for the input, not both.")
        # The engine casts to a declared type. Where none is declared, float32 is the usual one.
        declared = spec is not None and spec.dtype is not None
        return self._seeds | {"*": vector if declared else vector.astype(np.float32)}

    @hookimpl
    def limits(self) -> dict[str, Any]:
        return {"*": self._limits}

    def _range(self, vector: Array) -> tuple[list[float], list[float]]:
        low, high = vector.min(axis=0).tolist(), vector.max(axis=0).tolist()
        for name, (start, end) in self.ranges.items():
            position = self._vector.index(name)
            if not start <= low[position] <= high[position] <= end:
                raise ConfigError(
                    f"The column {name!r} runs from {low[position]:g} to {high[position]:g}, "
                    f"outside its range [{start:g}, {end:g}]."
                )
            low[position], high[position] = start, end
        free = [i for i, name in enumerate(self._vector) if name not in (*self.ranges, *self.fixed)]
        if free:
            self._note("A column not in the seeds' `ranges` stays within the file's own values.")
        if constant := [repr(self._vector[i]) for i in free if low[i] == high[i]]:
            self._note(f"So these, which have one value, never change: {listing(constant)}.")
        return low, high

    def _check_names(self, names: Iterable[str], known: list[str], kind: str = "column") -> None:
        for name in names:
            if known.count(name) != 1:
                count = "more than one" if name in known else "no"
                raise ConfigError(
                    f"{self.path} has {count} {kind} {name!r}. It has {listing(known, 12)}."
                )

    def _cells(self, name: str) -> list[str]:
        position = self._sheet.names.index(name)
        return [row[position] for row in self._sheet.rows.values()]

    def _numbers(self, names: list[str]) -> dict[str, Array]:
        cells = {name: self._cells(name) for name in names}
        distinct = dict.fromkeys(cell for column in cells.values() for cell in column)
        allowed = set(self.decimal or ".,")
        if bad := {cell for cell in distinct if not numerals.marks_for(cell) & allowed}:
            name = next(name for name in names if bad.intersection(cells[name]))
            lines = zip(self._sheet.rows, cells[name], strict=True)
            line, cell = next(pair for pair in lines if pair[1] in bad)
            raise ConfigError(
                f"Line {line} of {self.path} has {repr(cell) if cell else 'nothing'} in the column "
                f"{name!r}, where a number belongs."
            )
        mark = self.decimal or numerals.decimal_mark(distinct, self._sheet.delimiter, self.path)
        values = {cell: numerals.value(cell, mark) for cell in distinct}
        return {name: np.array([values[cell] for cell in cells[name]]) for name in names}
