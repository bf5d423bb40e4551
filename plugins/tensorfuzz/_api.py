"""The way in from Python."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from tensorfuzz import engine
from tensorfuzz._copies import with_precision
from tensorfuzz._interrupts import signals_as_interrupts, unless_interrupted
from tensorfuzz._repairs import Repair
from tensorfuzz._workshop import Workshop
from tensorfuzz.engine import DEFAULT_SEARCH, Result
from tensorfuzz.survival.journal import announce, left_behind

DEFAULT_ROUNDS = 8


def fuzz(
    model: Any,
    seeds: Any = None,
    *,
    reference: Any = None,
    regressions: Any = None,
    inputs: Mapping[str, Mapping[str, Any]] | None = None,
    axes: Mapping[str, Any] | None = None,
    objectives: Any = None,
    mutators: Any = None,
    reporters: Any = None,
    sampler: Any = None,
    coverage: Any = None,
    index: Any = None,
    decisions: Any = None,
    search: str = DEFAULT_SEARCH,
    seconds: float | None = None,
    executions: int | None = None,
    max_findings: int | None = None,
    batch_size: int | None = None,
    random_seed: int = 0,
    run_dir: str | PathLike[str] | None = None,
    allow_flaky: bool = False,
    corpus_memory: int | str = "1 GiB",
    timeout: float | None = None,
    workers: int = 1,
    cluster: str | None = None,
    worker_timeout: float = 60,
    **unknown: Any,
) -> Result:
    """Search for inputs on which `model` fails. The keywords are the keys of a config file.

    Args:
        model: A file, "file.py:name", "scheme://name", a table, a live model or any callable.
        seeds: Valid inputs, one row each: an array, a mapping of columns, a path or a table.
            Without them, some are drawn from the model's input description and the range.
        reference: A second model, for objectives that compare the two.
        regressions: Earlier findings to try first: exported files or run directories.
        inputs: The columns to mutate, each with its limits, such as `range`, `max_change`,
            `choices` and `shape`. The name "*" stands for the columns that would be mutated anyway.
        axes: The sizes of the axes that vary, as `{"width": (8, 64)}`.
        objectives: What counts as failure, besides `nonfinite`, `crash`, `batch_dependence`
            and, with a reference, `disagreement`. A list, or a mapping by name. A component is a
            name, a table, an instance or a function.
        mutators: Added to the preset's, or tuning them. `{"enabled": False}` removes one.
        reporters: Added to `console` and `html`, likewise.
        sampler: Replaces the preset's.
        coverage: Replaces the preset's.
        index: Replaces the preset's.
        decisions: Seek out the ways through the model's decisions that no row has taken. By
            default this is on wherever `coverage` is and the sampler follows closeness.
            A table gives the plugin's options, or another plugin.
        search: A preset: "guided", "paper", "random" or "walk".
        seconds: A budget. It is 60 if neither this nor `executions` is given.
        executions: A budget, in rows run.
        max_findings: Stop at this many findings.
        batch_size: Rows in each iteration, in place of the preset's choice.
        random_seed: The same seed and settings give the same run.
        run_dir: A new folder for the findings. Without it, nothing is written.
        allow_flaky: Count a run as clean if its only failures do not repeat.
        corpus_memory: The most memory that the corpus may take.
        timeout: Seconds after which a call of the model counts as hung. From Python, that can be
            seen only on workers, where the default is `worker_timeout`.
        workers: Processes that mutate and run the model. More than one needs the extra `ray`.
        cluster: The address of a Ray cluster to put the workers on. Default: this machine.
        worker_timeout: Seconds after which a worker counts as hung.
        unknown: Refused, with the nearest spelling.

    Raises:
        ConfigError: The settings, seeds or model are not usable.
        TensorFuzzError: A plugin failed, or the run could not be saved.
    """
    settings = dict(locals())
    del settings["unknown"]
    return unless_interrupted(engine.start(settings | unknown, Path()))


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
    return fuzz(**with_precision(given, precision))


def resume(
    run_dir: str | PathLike[str], model: Any = None, seeds: Any = None, **settings: Any
) -> Result:
    """Go on with a stored run, to its own budget or to a larger one.

    The keywords are those of `fuzz()`. Give again whatever was a Python object, such as a live
    model or an objective; the run holds the rest, and its seeds. Budgets are totals for the whole
    run.

    Raises:
        ConfigError: The run is in use, or its model, seeds or settings have changed.
        TensorFuzzError: The run is damaged, a plugin failed, or the run could not be saved.
    """
    return unless_interrupted(engine.resume_run(Path(run_dir), _given(model, seeds, settings)))


def replay(
    run_dir: str | PathLike[str], model: Any = None, seeds: Any = None, **settings: Any
) -> Result:
    """Try a stored run's failures again, and return those that still fail. Nothing is written.

    Where one has gone, a brief search checks that its edge has not just moved.

    The keywords are those of `fuzz()`, and replace the run's own. A `model` that is not a table
    keeps the options of the run's model.
    """
    return unless_interrupted(engine.replay_run(Path(run_dir), _given(model, seeds, settings)))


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
    given = _given(None, None, settings)
    with signals_as_interrupts() as raise_if_signalled:
        workshop = Workshop(
            Path(run_dir), None if output is None else Path(output), rounds, quiet, given
        )
        with workshop.tidied():
            done: Repair = workshop.preset.policy("repair").call("repair", workshop=workshop)
            raise_if_signalled()
    return done


def load_run(run_dir: str | PathLike[str]) -> Result:
    """Return the result of a run from its directory. No code that the run names is run.

    If the run's process died, the first of its `notes` says where its last batch is.
    """
    result = engine.load_run(run_dir)
    if batch := left_behind(Path(run_dir)):
        return replace(result, notes=(announce(Path(run_dir), batch), *result.notes))
    return result


def _given(model: Any, seeds: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    every = {"model": model, "seeds": seeds, **settings}
    return {key: value for key, value in every.items() if value is not None}
