"""The way in from Python."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from tensorfuzz_core.presets import DEFAULT_SEARCH
from tensorfuzz_core.results import Result
from tensorfuzz_core.session import run


def fuzz(
    model: Any,
    seeds: Any = None,
    *,
    reference: Any = None,
    inputs: Mapping[str, Mapping[str, Any]] | None = None,
    objectives: Any = None,
    mutators: Any = None,
    reporters: Any = None,
    sampler: Any = None,
    coverage: Any = None,
    index: Any = None,
    search: str = DEFAULT_SEARCH,
    seconds: float | None = None,
    executions: int | None = None,
    max_findings: int | None = None,
    batch_size: int | None = None,
    random_seed: int = 0,
    run_dir: str | PathLike[str] | None = None,
    allow_flaky: bool = False,
    workers: int = 1,
    **unknown: Any,
) -> Result:
    """Search for inputs on which `model` fails. The keywords are the keys of a config file.

    Args:
        model: A file, "file.py:name", "hf://name", a table, a live model or any callable.
        seeds: Valid inputs, one row each: an array, a mapping of columns, a path or a table.
            Without them, some are drawn from the model's input description and the range.
        reference: A second model, for objectives that compare the two.
        inputs: The columns to mutate, each with its `range`, `max_change`, `levels`, `fixed` and
            `project`, or for text `alphabet` and `max_length`. The name "*" stands for the columns
            that would be mutated anyway.
        objectives: What counts as failure, besides `nonfinite`, `crash` and, with a reference,
            `disagreement`. A list, or a mapping by name. A component is a name, a table, an
            instance or a function.
        mutators: Added to the preset's, or tuning them. `{"enabled": False}` removes one.
        reporters: Added to `console`, likewise.
        sampler: Replaces the preset's.
        coverage: Replaces the preset's.
        index: Replaces the preset's.
        search: A preset: "guided", "paper", "random" or "walk".
        seconds: A budget. It is 60 if neither this nor `executions` is given.
        executions: A budget, in rows run.
        max_findings: Stop at this many findings.
        batch_size: Rows in each step, in place of the preset's choice.
        random_seed: The same seed and settings give the same run.
        run_dir: A new folder for the findings. Without it, nothing is written.
        allow_flaky: Count a run as clean if its only failures do not repeat.
        workers: The number of processes that search. Only 1 is supported.
        unknown: Refused, with the nearest spelling.

    Raises:
        ConfigError: The settings, seeds or model are not usable.
        TensorFuzzError: A plugin failed, or the run could not be saved.
    """
    settings = dict(locals())
    del settings["unknown"]
    result = run(settings | unknown, Path())
    if result.stop_reason == "interrupted":
        raise KeyboardInterrupt  # The run is saved, but it must not pass for a finished one.
    return result
