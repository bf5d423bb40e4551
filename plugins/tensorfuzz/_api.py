"""`compare` and `repair`, which are made of the engine's searches and of plugins."""

from os import PathLike
from pathlib import Path
from typing import Any

from tensorfuzz import engine
from tensorfuzz._copies import with_precision
from tensorfuzz._repairs import Repair
from tensorfuzz._workshop import Workshop
from tensorfuzz.engine import Result

DEFAULT_ROUNDS = 8


def compare(
    model: Any,
    seeds: Any = None,
    *,
    precision: str | None = None,
    baseline: str | PathLike[str] | None = None,
    **settings: Any,
) -> Result:
    """Say whether `model` can ship in the place of `reference`. It can if the result is `clean`.

    Rounding is measured, and is no finding. Each finding has a `kind` and, where they are known,
    `culprits`. The other keywords are those of `fuzz()`.

    Args:
        model: The export, in any form that `fuzz()` takes.
        seeds: Valid inputs, as like those that it will meet as can be.
        precision: Test a copy of the model in this format. The reference is then the model itself,
            unless one is given.
        baseline: The directory of an accepted run. Only what is worse than in that one fails.
        settings: `reference`, limits, budgets and so on.
    """
    given = {"model": model, "seeds": seeds, "baseline": baseline, **settings, "compare": True}
    return engine.fuzz(**with_precision(given, precision))


def repair(
    run_dir: str | PathLike[str],
    output: str | PathLike[str] | None = None,
    *,
    rounds: int = DEFAULT_ROUNDS,
    quiet: bool = False,
    **settings: Any,
) -> Repair:
    """Change a stored run's narrow or quantised model until a new search of it is clean.

    Args:
        run_dir: A run of `compare()` or `fuzz()`. It is not changed.
        output: A new file: .onnx for an ONNX model, and otherwise .toml. It is written only if the
            result is `clean`.
        rounds: The most searches. Each has the run's budget, or `seconds` or `executions`.
        quiet: Show no progress.
        settings: Keywords of `fuzz()` that replace the run's own, such as a live `model`.
    """
    given = {key: value for key, value in settings.items() if value is not None}
    workshop = Workshop(
        Path(run_dir), None if output is None else Path(output), rounds, quiet, given
    )
    done: Repair = workshop.preset.policy("repair").call("repair", workshop=workshop)
    return done
