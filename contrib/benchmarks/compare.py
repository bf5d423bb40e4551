"""Compare every preset, the ablations, Hypothesis and Atheris on the cases, at equal budgets."""

from pathlib import Path

import click

import ratings
import tables
import trials
from contenders import CONTENDERS, Job, files_by_case


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--cases",
    "folder",
    type=click.Path(exists=True, path_type=Path),
    default=Path(__file__).with_name("cases"),
    help="A folder of cases or faults.",
)
@click.option("--only", multiple=True, help="Run the file of this name, less its suffix.")
@click.option("--search", "searches", multiple=True, type=click.Choice(CONTENDERS))
@click.option("--trials", "count", default=30, type=click.IntRange(0))
@click.option("--executions", default=100_000, type=click.IntRange(1))
@click.option("--seconds", default=10.0, type=click.FloatRange(0, min_open=True))
@click.option("--fixed", is_flag=True, help="Search the repaired functions, which should hold.")
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file of trials. Those in it are not run again, and the tables show them all.",
)
def main(
    folder: Path,
    only: tuple[str, ...],
    searches: tuple[str, ...],
    count: int,
    executions: int,
    seconds: float,
    fixed: bool,
    save: Path | None,
) -> None:
    if not (files := files_by_case(folder, only)):
        raise click.UsageError(f"{folder} has no such case.")
    results = trials.read(save) if save and save.exists() else {}
    for search in searches or CONTENDERS:
        for case, file in files.items():
            for random_seed in range(len(results.get(search, {}).get(case, ())), count):
                trial = Job(
                    file, case, search, fixed, trials.Budget(executions, seconds), random_seed
                ).run()
                results.setdefault(search, {}).setdefault(case, []).append(trial)
                click.echo(line := trials.as_line(search, case, trial), err=True)
                if save:
                    with save.open("a") as lines:
                        click.echo(line, lines)
    for title, table in {
        "Overall, with 95% intervals": tables.overall(results),
        "Median executions (trials that found it, if only some did)": tables.by_case(results),
        "Win rate of row over column, by executions": tables.win_rates(results, "executions"),
        "Executions, over those of the first search": tables.ratios(results, executions),
        "Ratings": ratings.table(results),
    }.items():
        click.echo(f"{title}\n\n{table}\n")


if __name__ == "__main__":
    main()
