"""Seeds from files of text."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import ConfigError, Context, ModelInfo, Plugin, hookimpl
from tensorfuzz._text import read_lines
from tensorfuzz.seeds.identifiers import misleading_ids
from tensorfuzz.seeds.labels import listing
from tensorfuzz.seeds.size import check_size, check_text_file


def _seed_lines(path: Path) -> dict[int, str]:
    check_text_file(path)
    lines = read_lines(path)
    if not lines:
        raise ConfigError(f"The seeds are empty: {path} has no lines.")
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

    _note: Callable[[str], None] = PrivateAttr()
    _seeds: dict[str, list[Any]] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._note = context.note
        rows = {
            number: self._parse(number, line) for number, line in _seed_lines(self.path).items()
        }
        first = next(iter(rows.values()))
        if not isinstance(first, dict):
            self._seeds = {"*": self._column(rows, "the seed")}
            return
        objects = {n: row if isinstance(row, dict) else {} for n, row in rows.items()}
        # A key that most lines have is a column, even if the first line lacks it.
        counts = Counter(key for row in objects.values() for key in row)
        keys = self.columns or {k: k for k in counts if k in first or 2 * counts[k] > len(rows)}
        self._seeds = {
            name: self._column({n: row.get(key) for n, row in objects.items()}, repr(key))
            for name, key in keys.items()
        }

    @hookimpl
    def load_seeds(self, model: ModelInfo) -> dict[str, list[Any]]:
        ids = [] if self.columns else misleading_ids(self._seeds, model.inputs or {})
        if ids:
            self._note(f"Left out, as no input of the model: {listing(list(map(repr, ids)))}.")
        return {name: column for name, column in self._seeds.items() if name not in ids}

    def _parse(self, number: int, line: str) -> Any:
        try:
            return json.loads(line)
        except json.JSONDecodeError as error:
            rest = line[error.pos :][:20]
            is_truth = rest.casefold().startswith(("true", "false"))
            hint = " JSON writes true and false in small letters." if is_truth else ""
            raise ConfigError(
                f"Line {number} of {self.path} is not one JSON value: {error.msg}, "
                f"at {repr(rest) if rest else 'its end'}.{hint}"
            ) from error

    def _column(self, values: dict[int, Any], what: str) -> list[Any]:
        kinds: set[bool] = set()
        for number, value in values.items():
            for item in np.array(value, object).flat:
                # NumPy would quietly turn a number among strings into a string.
                kinds.add(isinstance(item, str))
                if isinstance(item, dict | None) or len(kinds) > 1:
                    seen = "nothing" if item is None else json.dumps(item, ensure_ascii=False)[:40]
                    raise ConfigError(
                        f"On line {number} of {self.path}, there is {seen} for {what}. A column "
                        "must be all text or all numbers; `columns` picks the keys to read."
                    )
        return list(values.values())
