"""The commands that take a run directory."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import tensorfuzz
from tensorfuzz import ConfigError, engine, load_run
from tensorfuzz.commands import exporting
from tensorfuzz.commands.exiting import (
    CLEAN,
    FOUND,
    carry_out,
    exit_on_errors,
    exit_with,
    json_option,
    models_kept_quiet,
)
from tensorfuzz.commands.supervising import supervised
from tensorfuzz.engine import Component, Registry, plain, printable, to_json

_run_argument = click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
_finding_option = click.option(
    "--finding", "ids", metavar="ID", multiple=True, help="Only this one. It can be repeated."
)
_workers_option = click.option(
    "--workers", type=int, help="Processes that search. More than one needs Ray."
)
_timeout_option = click.option(
    "--timeout", type=float, help="Seconds until a call counts as hung. Default: the run's."
)
_moved_model_option = click.option("--model", help="The same model, if it has moved.")


@click.command()
@_run_argument
@click.option("--seconds", type=float, help="A new total for the whole run.")
@click.option("--executions", type=int, help="A new total for the whole run.")
@click.option("--max-findings", type=int, help="A new total for the whole run.")
@_timeout_option
@_workers_option
@_moved_model_option
@json_option
@supervised
def resume(folder: Path, as_json: bool, **flags: Any) -> None:
    """Go on with a run, to its own budget or to a larger one."""
    exit_with(carry_out(lambda: engine.resume_run(folder, _given(flags)), as_json))


@click.command()
@_run_argument
@click.option("--model", help="The model to try, such as a fixed one. Default: the run's.")
@click.option("--reference", metavar="MODEL", help="Default: the run's.")
@_finding_option
@_timeout_option
@supervised
def replay(folder: Path, ids: tuple[str, ...], **flags: Any) -> None:
    """Try a run's failures again, and search briefly around them. Exit 0 once nothing fails."""
    exit_with(carry_out(lambda: engine.replay_run(folder, _given(flags), ids)))


@click.command()
@_run_argument
@click.option(
    "--executions",
    "rows",
    type=click.IntRange(min=1),
    default=20_000,
    show_default=True,
    help="Rows to spend on each finding.",
)
@_finding_option
@_moved_model_option
@supervised
def shrink(folder: Path, ids: tuple[str, ...], rows: int, **flags: Any) -> None:
    """Move a run's findings further back towards their seeds."""
    carry_out(lambda: engine.shrink_run(folder, _given(flags), ids, rows))


@click.command()
@_run_argument
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="A new file: .onnx for an ONNX model, and otherwise .toml.",
)
@_moved_model_option
@click.option("--reference", metavar="MODEL", help="The model's source. Default: the run's.")
@click.option("--seconds", type=float, help="For each search. Default: the run's budget.")
@click.option("--executions", type=int, help="For each search. Default: the run's budget.")
@click.option("--rounds", type=click.IntRange(min=1), help="The most searches. Default: 8.")
@_workers_option
@json_option
@supervised
def repair(folder: Path, output: Path, as_json: bool, **flags: Any) -> None:
    """Change a run's float16 or int8 model until a new search of it is clean.

    Exit 0 means that it is, and only then is the output written.
    """
    with exit_on_errors(), models_kept_quiet(as_json) as stdout:
        try:
            done = tensorfuzz.repair(folder, output, **_given(flags))
        except KeyboardInterrupt:
            with suppress(OSError):  # After SIGHUP the terminal may be gone.
                click.echo("The repair was interrupted. Nothing is written.", err=True)
            raise
        if as_json:
            click.echo(to_json(plain(done)), stdout, nl=False)
    sys.exit(CLEAN if done.clean else FOUND)


@click.command()
@_run_argument
def report(folder: Path) -> None:
    """Write a run's report.html again. No code that the run names is run."""
    with exit_on_errors():
        result = load_run(folder)
        reporter: Any = Registry().load("reporter", "html")[0]
        Component("reporter", "html", reporter()).call("on_finish", result=result)
    click.echo(printable(str(folder / "report.html")))


@click.command()
@_run_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    help="A new .npz file. Default: findings.npz in the run.",
)
@click.option("--force", is_flag=True, help="Replace the output file if it exists.")
def export(folder: Path, output: Path | None, force: bool) -> None:
    """Write a run's findings as one .npz file, with a row for each."""
    with exit_on_errors():
        if not (findings := load_run(folder).findings):
            click.echo("The run has no findings, so nothing is written.", err=True)
            return
        if output and output.exists() and not force:
            raise ConfigError(f"{output} already exists. Choose another name, or pass --force.")
        output = output or folder / "findings.npz"
        exporting.export(findings, output)
    click.echo(printable(str(output)))


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flags.items() if value is not None}
