"""Finds the reporters of a run whose flags or config cannot be read, so that they are told."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorfuzz import ConfigError
from tensorfuzz.commands.overrides import override
from tensorfuzz.engine import UserFiles, loading_for

# Lines. A list of reporters is shorter, and each broken line is tried with so many after it.
_LONGEST_VALUE = 20


def report_failed_start(words: Sequence[str], run_dir: Path | None, error: BaseException) -> None:
    """`words` are those of the command line, or at least its target and its assignments."""
    config = next((Path(w) for w in words if w.lower().endswith(".toml") and "=" not in w), None)
    settings = _readable_part(config) if config else {}
    for word in (each.removeprefix("--set=") for each in words):
        if word.startswith("reporters"):
            with suppress(ConfigError):  # The run fails already.
                override(settings, word)
    loading_for(settings, UserFiles([config.parent if config else Path()]), run_dir).failed(error)


def _readable_part(config: Path) -> dict[str, Any]:
    """Read a config without the lines that are not valid TOML."""
    try:
        lines = config.read_text(encoding="utf-8-sig", errors="replace").splitlines(keepends=True)
    except OSError:
        return {}
    kept = ""
    while lines:
        values = (lines[:count] for count in range(1, _LONGEST_VALUE + 1))
        value = next((each for each in values if _is_toml(kept + "".join(each))), [])
        kept, lines = kept + "".join(value), lines[len(value) or 1 :]
    return tomllib.loads(kept)


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return False
    return True
