"""Search each fault in a folder and its repair, and check every finding on the plain libraries.

A file there has `settings(fixed)`, the keywords of `fuzz()`, and `fails(row, fixed)`.
"""

import runpy
from pathlib import Path
from typing import Any

import click

import tensorfuzz

_QUIET = {"console": {"enabled": False}}


def _search(fault: dict[str, Any], fixed: bool, executions: int, seed: int) -> tensorfuzz.Result:
    budget: dict[str, Any] = {"executions": executions, "max_findings": 1, "random_seed": seed}
    return tensorfuzz.fuzz(**fault["settings"](fixed), **budget, reporters=_QUIET)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--trials", default=3, type=click.IntRange(1))
@click.option("--executions", default=100_000, type=click.IntRange(1))
def main(folder: Path, names: tuple[str, ...], trials: int, executions: int) -> None:
    click.echo(
        "| fault | found at execution | hold on the plain libraries | repairs clean | cause |"
    )
    click.echo("| --- | --- | --- | --- | --- |")
    for name in names or sorted(path.stem for path in folder.glob("*.py")):
        fault = runpy.run_path(str(folder / f"{name}.py"))
        runs = [_search(fault, False, executions, seed).findings for seed in range(trials)]
        found = ", ".join(f"{each[0].execution:,}" if each else "miss" for each in runs)
        held = sum(fault["fails"](dict(each[0].inputs)) for each in runs if each)
        clean = sum(_search(fault, True, executions, seed).clean for seed in range(trials))
        causes = " / ".join(dict.fromkeys(str(each[0].cause) for each in runs if each))
        click.echo(f"| {name} | {found} | {held} of {trials} | {clean} of {trials} | {causes} |")


if __name__ == "__main__":
    main()
