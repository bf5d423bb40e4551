"""Compare every preset, the ablations and Hypothesis on the cases, at equal budgets."""

import json
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import click

import tables
from casework import load_cases
from contenders import CONTENDERS, Budget, Trial


@dataclass(frozen=True)
class _Job:
    folder: Path
    case: str
    search: str
    fixed: bool
    budget: Budget
    random_seed: int


def _run(job: _Job) -> Trial:
    case = load_cases(job.folder)[job.case]
    function = case.fixed if job.fixed else case.buggy
    return CONTENDERS[job.search](function, case, job.budget, job.random_seed)


def _run_all(jobs: list[_Job], processes: int) -> Iterator[Trial]:
    if processes == 1:
        yield from map(_run, jobs)
        return
    # TensorFlow does not survive a fork.
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(_run, jobs)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--cases",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=Path(__file__).with_name("cases"),
    help="A folder of cases.",
)
@click.option("--only", default="", help="Run the cases whose name holds this.")
@click.option("--search", "searches", multiple=True, type=click.Choice(list(CONTENDERS)))
@click.option("--trials", default=10, type=click.IntRange(1))
@click.option("--executions", default=100_000, type=click.IntRange(1))
@click.option("--seconds", default=10.0, type=click.FloatRange(0, min_open=True))
@click.option("--fixed", is_flag=True, help="Search the repaired functions, which should hold.")
@click.option("--processes", default=1, type=click.IntRange(1), help="More blur the seconds.")
def main(
    folder: Path,
    only: str,
    searches: tuple[str, ...],
    trials: int,
    executions: int,
    seconds: float,
    fixed: bool,
    processes: int,
) -> None:
    jobs = [
        _Job(folder, case, search, fixed, Budget(executions, seconds), random_seed)
        for case in load_cases(folder)
        if only in case
        for search in searches or CONTENDERS
        for random_seed in range(trials)
    ]
    if not jobs:
        raise click.UsageError(f"{folder} has no such case.")
    results: dict[str, dict[str, list[Trial]]] = {}
    for job, trial in zip(jobs, _run_all(jobs, processes), strict=True):
        results.setdefault(job.search, {}).setdefault(job.case, []).append(trial)
        click.echo(json.dumps({"case": job.case, "search": job.search} | asdict(trial)), err=True)
    for title, table in {
        "Overall": tables.overall(results),
        "Median executions (trials that found it, if only some did)": tables.by_case(results),
        "Win rate of row over column, by executions": tables.win_rates(results, "executions"),
        "Win rate of row over column, by seconds": tables.win_rates(results, "seconds"),
    }.items():
        click.echo(f"{title}\n\n{table}\n")


if __name__ == "__main__":
    main()
