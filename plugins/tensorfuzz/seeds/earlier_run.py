"""Seeds from what an earlier run found and kept."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, ConfigError, Context, Plugin, hookimpl, load_corpus, load_run
from tensorfuzz.seeds.size import MAX_SEEDS


class EarlierRun(Plugin):
    """The findings and the corpus of a run directory."""

    path: Path
    rows: Literal["all", "findings", "corpus", "seeds"] = "all"
    """"findings", "corpus", "seeds" or "all". The run's limits do not carry over."""

    _note: Callable[[str], None] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._note = context.note

    @hookimpl
    def load_seeds(self) -> dict[str, Array | list[Array]]:
        run = load_run(self.path)
        if self.rows == "seeds":
            first = {n: c[: run.plan.seed_count] for n, c in load_corpus(self.path).items()}
            return {n: list(c) if c.dtype == object else c for n, c in first.items()}
        findings = run.findings
        parts = [
            {name: np.asarray(row)[None] for name, row in finding.inputs.items()}
            for finding in (findings if self.rows != "corpus" else ())
        ]
        if self.rows != "findings":
            parts.append(dict(load_corpus(self.path)))
        if not parts:
            raise ConfigError(f"The seeds are empty: the run {self.path} has no findings.")
        seeds = {name: _joined([part[name] for part in parts]) for name in parts[0]}
        self._note(
            f"The seeds are rows of an earlier run, at most {MAX_SEEDS:,}. "
            "Its limits do not carry over, and max_change counts from these rows."
        )
        return {name: column[:MAX_SEEDS] for name, column in seeds.items()}


def _joined(parts: list[Array]) -> Array | list[Array]:
    is_even = len({part.shape[1:] for part in parts}) == 1
    return np.concatenate(parts) if is_even else [row for part in parts for row in part]
