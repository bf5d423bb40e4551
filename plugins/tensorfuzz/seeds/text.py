"""Seeds from files of text."""

import json
from pathlib import Path
from typing import Any

from tensorfuzz import ConfigError, Plugin, hookimpl
from tensorfuzz._text import read_lines
from tensorfuzz.seeds.size import check_size, check_text_file


def _seed_lines(path: Path) -> dict[int, str]:
    check_text_file(path)
    lines = read_lines(path)
    check_size(path, len(lines))
    return lines


class TextFile(Plugin):
    """A UTF-8 file with one seed on each line. Blank lines are skipped."""

    path: Path

    @hookimpl
    def load_seeds(self) -> list[str]:
        return list(_seed_lines(self.path).values())


class JsonLines(Plugin):
    """A file with one JSON value on each line: a seed, or an object with a key for each column."""

    path: Path
    columns: dict[str, str] | None = None
    """The columns to make, each with the name of its key. Default: the first line's keys."""

    @hookimpl
    def load_seeds(self) -> Any:
        rows = {
            number: self._parse(number, line) for number, line in _seed_lines(self.path).items()
        }
        first = next(iter(rows.values()), None)
        if not isinstance(first, dict):
            return self._column(rows, "the seed")
        keys = self.columns or {key: key for key in first}
        return {
            name: self._column(
                {n: row.get(key) if isinstance(row, dict) else None for n, row in rows.items()},
                repr(key),
            )
            for name, key in keys.items()
        }

    def _parse(self, number: int, line: str) -> Any:
        try:
            return json.loads(line)
        except json.JSONDecodeError as error:
            raise ConfigError(
                f"Line {number} of {self.path} is not one JSON value: {error.msg}."
            ) from error

    def _column(self, values: dict[int, Any], what: str) -> list[Any]:
        first = next(iter(values.values()), None)
        for number, value in values.items():
            # NumPy would quietly turn a number among strings into a string.
            if isinstance(value, dict | None) or isinstance(value, str) != isinstance(first, str):
                raise ConfigError(
                    f"On line {number} of {self.path}, {what} is missing or of an unusable kind. "
                    "A column must be all text or all numbers; `columns` picks the keys to read."
                )
        return list(values.values())
