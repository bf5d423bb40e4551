"""The searches that are compared, each as one trial on one case."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import rivals
import tensorfuzz
from casework import Case, load_cases
from trials import Budget, Trial

OFF = {"enabled": False}
_MUTATORS = "jitter sparse fill copy push rescale splice momentum integer solve"


def _evenly(mutators: Sequence[str], count: int, rng: np.random.Generator) -> np.ndarray:
    """Three mutators for each batch, as the bandit takes for a small one, all equally likely."""
    return np.resize(rng.permutation(len(mutators))[:3], count)


_SETTINGS: dict[str, dict[str, Any]] = {
    "guided": {},
    "no-decisions": {"decisions": False},
    "no-novelty": {"coverage": OFF, "decisions": True},
    "no-coverage": {"coverage": OFF},
    "no-closeness": {"sampler": "uniform"},
    "no-combinations": {"decisions": {"combinations": False}},
    "no-extremes": {"decisions": {"extremes": False}},
    "no-bandit": {"scheduler": _evenly},
    **{f"no-{name}": {"mutators": {name: OFF}} for name in _MUTATORS.split()},
    "no-taps": {},
    "no-gradients": {"mutators": {"gradient": OFF}},
    "black-box": {},
    "paper": {"search": "paper"},
    "walk": {"search": "walk"},
    "random": {"search": "random"},
}
CONTENDERS = (*_SETTINGS, "hypothesis", "atheris")


@dataclass(frozen=True)
class Job:
    file: Path
    case: str
    search: str
    fixed: bool
    budget: Budget
    random_seed: int

    def run(self) -> Trial:
        case, terms = load_cases(self.file)[self.case], (self.fixed, self.budget, self.random_seed)
        if self.search == "hypothesis":
            return rivals.with_hypothesis(case, *terms)
        if self.search == "atheris":
            return rivals.with_atheris(self.file, self.case, *terms)
        settings = case.settings(self.fixed) | _SETTINGS[self.search]
        if self.search == "no-taps":
            table = model if isinstance(model := settings["model"], dict) else {"use": model}
            settings["model"] = table | {"risky_operations": False}
        if self.search == "black-box":
            if not isinstance(case, Case):
                raise ValueError("`black-box` is only for cases that are one function.")
            settings["model"] = case.as_array_function(self.fixed)
        result = tensorfuzz.fuzz(
            **settings,
            executions=self.budget.executions,
            seconds=self.budget.seconds,
            max_findings=1,
            random_seed=self.random_seed,
            reporters={"console": OFF},
        )
        # All that was spent, so that a large batch gets no credit for an early row.
        return Trial(bool(result.findings), result.executions, result.seconds)


def files_by_case(path: Path, only: tuple[str, ...] = ()) -> dict[str, Path]:
    """`only` names files, since loading one may take an export or a framework."""
    files = sorted(path.glob("*.py")) if path.is_dir() else [path]
    return {n: f for f in files if f.stem in only or not only for n in load_cases(f)}
