"""The command that shows `run`, `compare` and `repair` on a model that comes with TensorFuzz."""

import shlex
import shutil
import sys
from importlib import resources
from pathlib import Path

import click

from tensorfuzz import TensorFuzzError, repair
from tensorfuzz.commands import exiting
from tensorfuzz.commands.running import run_target


@click.command()
@click.option(
    "--run-dir",
    type=click.Path(path_type=Path),
    help="A new folder to save in. Default: under runs/.",
)
def demo(run_dir: Path | None) -> None:
    """Find a NaN in a small digit classifier, then fail its float16 copy and repair it."""
    example = Path(str(resources.files("tensorfuzz") / "demo"))
    _heading("1. run: can the classifier's loss fail?")
    run_dir = _find_fault(example / "demo.toml", run_dir)
    with exiting.exit_on_errors():
        copy = run_dir / "example"
        shutil.copytree(example, copy, ignore=shutil.ignore_patterns("__pycache__"))
    _heading("2. compare: can its float16 copy ship?")
    compared = _find_fault(copy / "half.toml", run_dir / "compare")
    _heading("3. repair: what must change?")
    with exiting.exit_on_errors(), exiting.models_kept_quiet(for_good=False):
        if not repair(compared, run_dir / "fixed.toml").clean:
            raise TensorFuzzError("The demo did not repair its model within its budget.")
    command = "tensorfuzz" if shutil.which("tensorfuzz") else shlex.quote(sys.argv[0])
    advice = (example / "next.txt").read_text(encoding="utf-8")
    run, copied = (shlex.quote(str(each)) for each in (run_dir, copy))
    click.echo(advice.format(command=command, run=run, example=copied), nl=False)


def _find_fault(config: Path, run_dir: Path | None) -> Path:
    result = exiting.carry_out(lambda: run_target(str(config), {"run_dir": run_dir}))
    with exiting.exit_on_errors():
        if not result.findings:
            raise TensorFuzzError("The demo did not find its bug within its budget.")
    assert result.run_dir is not None
    return result.run_dir


def _heading(text: str) -> None:
    click.secho(f"\n{text}\n", bold=True, err=True)
