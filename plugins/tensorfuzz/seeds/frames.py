"""Seeds from a pandas DataFrame or a Parquet file."""

from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, ConfigError, ModelInfo, Range, hookimpl
from tensorfuzz.models.common.extras import require
from tensorfuzz.seeds.columns import taken_by_name
from tensorfuzz.seeds.sheet import Sheet
from tensorfuzz.seeds.size import check_size
from tensorfuzz.seeds.table import Tabular
from tensorfuzz.seeds.totals import total_lines


class _Framed(Tabular):
    _frame: Any = PrivateAttr()
    """Without its rows of totals."""

    def _taken(self, frame: Any) -> Sheet:
        frame = _with_decimals_as_floats(frame)
        sheet = _sheet(frame, self._source)
        # That is where pandas names its margins.
        index = {
            line: [e for e in (key if isinstance(key, tuple) else [key]) if isinstance(e, str)]
            for line, key in zip(sheet.rows, frame.index, strict=True)
        }
        if lines := total_lines(sheet, index, self.totals, self._source, self._note):
            is_kept = ~np.isin(list(sheet.rows), lines)
            # The word "Total" may have been all that kept a column from being numbers.
            frame = _with_decimals_as_floats(frame[is_kept].infer_objects())
            sheet = _sheet(frame, self._source, np.flatnonzero(is_kept) + 1)
        self._frame = frame
        return sheet

    def _numbers(self, names: list[str], label: str | None) -> dict[str, Array]:
        numbers = {}
        for name in names:
            column = self._frame.iloc[:, self._sheet.names.index(name)]
            numbers[name] = values = column.to_numpy(float, na_value=np.nan)
            # A label cannot be missing.
            if (bad := ~np.isfinite(values) if name == label else np.isinf(values)).any():
                at = int(bad.argmax())
                raise self._no_number(list(self._sheet.rows)[at], name, self._cells(name)[at])
        return numbers


class Frame(_Framed):
    """A DataFrame: named columns if the model names them, or else one vector of numbers."""

    data: Any
    """The DataFrame."""

    def _read(self) -> Sheet:
        self._source = "the DataFrame"
        return self._taken(self.data)

    @hookimpl
    def load_seeds(self, model: ModelInfo, ranges: Mapping[str, Range]) -> Any:
        """Numbers alone, which no option picks from, are the array that the program holds."""
        is_named = taken_by_name(self._sheet.names, self._values, model.inputs or {})
        if (
            is_named
            or self.model_fields_set - {"data", "totals"}
            or (array := self._frame.to_numpy()).dtype.kind not in "biuf"
        ):
            return super().load_seeds(model, ranges)
        if missing := np.flatnonzero(np.isnan(array).any(axis=0)).tolist():
            self._note("Values may be missing in the columns in which the seeds have NaN.")
            self._limits = {"*": {"missing": missing}}
        return {"*": array}


class Parquet(_Framed):
    """A Parquet file: named columns if the model names them, or else one vector of numbers."""

    path: Path

    def _read(self) -> Sheet:
        require("tables", "pandas", "pyarrow", subject="A Parquet file")
        import pyarrow
        from pyarrow import parquet

        self._source = self.path
        try:
            with parquet.ParquetFile(self.path) as file:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                check_size(
                    self.path, file.metadata.num_rows, sum(g.total_byte_size for g in groups)
                )
                frame = file.read().to_pandas()
        except (OSError, pyarrow.ArrowException) as error:
            raise ConfigError(f"Cannot read {self.path} as a Parquet file: {error}") from error
        return self._taken(frame)


def _with_decimals_as_floats(frame: Any) -> Any:
    """SQL's DECIMAL and NUMERIC come to pandas as objects, or in a type of Arrow's."""
    converted = frame.copy(deep=False)
    for at, (_, column) in enumerate(frame.items()):
        known = column.dropna().tolist() if column.dtype.kind == "O" else []
        has_decimals = any(isinstance(value, Decimal) for value in known)
        if has_decimals and all(isinstance(value, Decimal | int | float) for value in known):
            values = np.full(len(column), np.nan)
            values[column.notna().to_numpy()] = [float(value) for value in known]
            converted.isetitem(at, values)
    return converted


def _sheet(frame: Any, source: object, lines: Array | None = None) -> Sheet:
    """The cells serve to find totals, ids and categories. Numbers are taken from the frame."""
    check_size(source, len(frame), int(frame.memory_usage().sum()))
    if frame.empty:
        raise ConfigError(f"The seeds are empty: {source} has no rows.")
    columns, numeric = [], []
    for name, column in frame.items():
        values = [
            None if is_missing else v
            for v, is_missing in zip(column.tolist(), column.isna(), strict=True)
        ]
        if any(isinstance(value, dict | list | tuple | np.ndarray) for value in values):
            raise ConfigError(
                f"The column {name!r} of {source} holds lists or records, not single values."
            )
        known = [value for value in values if value is not None]
        numeric.append(bool(known) and all(isinstance(value, int | float) for value in known))
        columns.append(["" if value is None else str(value) for value in values])
    numbers = range(1, len(frame) + 1) if lines is None else lines.tolist()
    rows = dict(zip(numbers, map(list, zip(*columns, strict=True)), strict=True))
    return Sheet(",", [str(name) for name in frame.columns], rows, numeric)
