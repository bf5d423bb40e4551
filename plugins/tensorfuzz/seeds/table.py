"""Turns a table's columns into seeds, whether they come from a file or a DataFrame."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import Field, FiniteFloat, PrivateAttr

from tensorfuzz import Array, ConfigError, Context, InputSpec, ModelInfo, Plugin, Range, hookimpl
from tensorfuzz.seeds import numerals
from tensorfuzz.seeds.columns import (
    column_limits,
    is_category,
    taken_by_name,
    takes_text,
    typed,
    vector_limits,
)
from tensorfuzz.seeds.features import choose_features, refuse_text_or_numbers
from tensorfuzz.seeds.identifiers import is_id_name, misleading_ids
from tensorfuzz.seeds.labels import LABEL, class_numbers, listing
from tensorfuzz.seeds.sheet import Sheet


class Tabular(Plugin):
    """A model that names the columns gets each by itself. Otherwise numbers make one vector."""

    label: str | None = None
    """The column that becomes `label`. Default: one called "label", if there is one."""
    columns: list[str] | None = None
    """The columns to use, in the model's order. Default: all but the label and ids."""
    ranges: dict[str, tuple[FiniteFloat, FiniteFloat]] = Field(default_factory=dict)
    """The range of a column, by its name. Default: its minimum and maximum."""
    fixed: tuple[str, ...] = ()
    """Columns that keep their seed's value."""
    totals: bool | None = None
    """Whether rows that may be totals are left out. Default: if that is clear, or else it asks."""

    _source: object = PrivateAttr()
    _note: Callable[[str], None] = PrivateAttr()
    _sheet: Sheet = PrivateAttr()
    _vector: list[str] = PrivateAttr()
    _names: list[str] = PrivateAttr()
    _values: dict[str, Array] = PrivateAttr()
    """The columns that can be read as numbers."""
    _labels: dict[str, Array] = PrivateAttr()
    _limits: dict[str, Any] = PrivateAttr()

    def _read(self) -> Sheet:
        raise NotImplementedError

    @hookimpl
    def setup(self, context: Context) -> None:
        self._note, self._limits, self._values, self._labels = context.note, {}, {}, {}
        self._sheet = sheet = self._read()
        label = self.label or next((n for n in sheet.names if n.casefold() == LABEL), None)
        # An unnamed first column is the row numbers that pandas and R write.
        self._names = names = self.columns or [n for n in sheet.names if n and n != label]
        labels = [] if label is None else [label]
        self._check_names([*names, *labels], sheet.names)
        numeric = [n for n in (*names, *labels) if sheet.numeric[sheet.names.index(n)]]
        numbers = self._numbers(numeric, label)
        for name in names:
            if numerals.all_among(cells := self._cells(name), numerals.ANSWERS):
                self._values[name] = np.array([numerals.ANSWERS[c.casefold()] for c in cells])
            elif name in numbers:
                self._values[name] = numbers[name]
        if label in numbers:
            whole = (numbers[label] % 1 == 0).all()
            self._labels[LABEL] = numbers[label].astype(np.int64 if whole else np.float32)
        elif label is not None:
            if "" in self._cells(label):
                line = list(sheet.rows)[self._cells(label).index("")]
                raise ConfigError(
                    f"Line {line} of {self._source} has nothing in the column {label!r}."
                )
            self._labels[LABEL] = class_numbers(self._cells(label), repr(label), context.note)

    @hookimpl
    def load_seeds(self, model: ModelInfo, ranges: Mapping[str, Range]) -> dict[str, Any]:
        inputs = model.inputs or {}
        cells = {name: self._cells(name) for name in self._names}
        if specs_by_column := taken_by_name(cells, self._values, inputs):
            return self._by_name(cells, specs_by_column)
        spellings = numerals.TRUTHS | numerals.ANSWERS
        words = {
            name: column
            for name, column in cells.items()
            if name not in self._values or numerals.all_among(column, spellings)
        }
        specs = [s for name, s in inputs.items() if name not in (*words, *self._labels)]
        spec = specs[0] if len(specs) == 1 else None
        if any(each.required for each in specs) or not inputs.keys() & words.keys():
            offered = {n: c for n, c in cells.items() if n not in inputs or n not in words}
            self._vector = self._features(offered, inputs, spec, bool(ranges))
        else:  # The model takes only words, so the numbers are there for objectives.
            self._vector = [name for name in cells if name not in words]
        self._check_names([*self.ranges, *self.fixed], self._vector, "numeric column")
        seeds: dict[str, Any] = {n: c for n, c in words.items() if n not in self._vector}
        for name in seeds.keys() & inputs.keys():
            if numerals.all_among(seeds[name], numerals.TRUTHS) and not takes_text(inputs[name]):
                seeds[name] = self._values[name].astype(bool)
        if not self._vector and not self.columns:
            seeds = {n: c for n, c in seeds.items() if n not in misleading_ids(seeds, inputs)}
        if left_out := [repr(name) for name in cells if name not in (*seeds, *self._vector)]:
            self._note(f"Left out, as no input of the model: {listing(left_out)}.")
            if not seeds and not self._vector:
                raise ConfigError(
                    f"{self._source} has only ids for the model: {listing(left_out)}. "
                    "If they are its input, list them in the seeds' `columns`."
                )
        seeds |= self._labels
        if not self._vector:
            return seeds
        self._note(f"The input vector is {listing(list(map(repr, self._vector)), 12)}.")
        if spec and spec.shape and spec.shape[-1] not in (None, len(self._vector)):
            raise ConfigError(
                f"The model takes rows shaped {spec.shape}, but {self._source} has "
                f"{len(self._vector)} numeric columns: {listing(self._vector, 12)}. "
                "Pick them with the seeds' `columns`, or set one aside as their `label`."
            )
        vector = np.column_stack([self._values[name] for name in self._vector])
        limits: dict[str, Any] = {
            "fixed": [self._vector.index(name) for name in self.fixed] or None
        }
        self._limits = {"*": limits | vector_limits(self._vector, vector, self._note)}
        for name in seeds.keys() & words.keys() & inputs.keys():
            if not isinstance(seeds[name], np.ndarray) and is_category(seeds[name]):
                self._limits[name] = {"choices": sorted(set(seeds[name]))}
        if not ranges.keys() - seeds.keys() - {"*"} and "*" not in ranges:
            self._limits["*"]["range"] = self._range(vector)
        elif self.ranges:
            raise ConfigError("Give the seeds' `ranges` or one range for the input, not both.")
        # The engine casts to a declared type. Where none is declared, float32 is the usual one.
        declared = spec is not None and spec.dtype is not None
        return seeds | {"*": vector if declared else vector.astype(np.float32)}

    @hookimpl
    def limits(self) -> dict[str, Any]:
        return self._limits

    def _by_name(
        self, cells: Mapping[str, list[str]], specs: Mapping[str, InputSpec]
    ) -> dict[str, Any]:
        if self.fixed:
            raise ConfigError(
                "The model takes its columns by name, so list those to mutate under `inputs`, "
                "in place of the seeds' `fixed`."
            )
        self._check_names(self.ranges, list(self._values), "numeric column")
        seeds = {n: typed(column, self._values.get(n), specs.get(n)) for n, column in cells.items()}
        self._limits = {name: column_limits(seeds[name], self.ranges.get(name)) for name in specs}
        self._note(
            "Choices, missing values and whole numbers are as in the table. `inputs` changes them."
        )
        return self._labels | seeds

    def _features(
        self,
        cells: dict[str, list[str]],
        inputs: Iterable[str],
        spec: InputSpec | None,
        has_range: bool,
    ) -> list[str]:
        numbers = {name: self._values[name] for name in cells if name in self._values}
        texts = {n: c for n, c in cells.items() if n not in numbers and not is_id_name(n)}
        if texts and spec and takes_text(spec):
            return []
        chosen = self.columns or [*self.ranges, *self.fixed]
        width = spec.shape[-1] if spec and spec.shape else None
        vector = choose_features(numbers, cells, [*chosen, *inputs], width, self._source)
        if vector and spec == InputSpec() and not (chosen or has_range or set(vector) & {*inputs}):
            refuse_text_or_numbers(texts, vector, self._source)
        return vector

    def _range(self, vector: Array) -> tuple[list[float], list[float]]:
        low, high = np.nanmin(vector, axis=0).tolist(), np.nanmax(vector, axis=0).tolist()
        for name, (start, end) in self.ranges.items():
            position = self._vector.index(name)
            if not start <= low[position] <= high[position] <= end:
                raise ConfigError(
                    f"The column {name!r} runs from {low[position]:g} to {high[position]:g}, "
                    f"outside its range [{start:g}, {end:g}]."
                )
            low[position], high[position] = start, end
        free = [i for i, name in enumerate(self._vector) if name not in (*self.ranges, *self.fixed)]
        if low == high:
            raise ConfigError(
                f"Each numeric column of {self._source} has one value, which suggests no range. "
                "Set the seeds' `ranges`."
            )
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
                    f"{self._source} has {count} {kind} {name!r}. It has {listing(known, 12)}."
                )

    def _cells(self, name: str) -> list[str]:
        position = self._sheet.names.index(name)
        return [row[position] for row in self._sheet.rows.values()]

    def _numbers(self, names: list[str], label: str | None) -> dict[str, Array]:
        """Return these columns as floats, with NaN for a missing value."""
        raise NotImplementedError

    def _no_number(self, line: int, name: str, cell: str) -> ConfigError:
        return ConfigError(
            f"Line {line} of {self._source} has {repr(cell) if cell else 'nothing'} in the "
            f"column {name!r}, where a number belongs."
        )
