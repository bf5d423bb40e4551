"""The `tensorfuzz` command. The engine is imported only by the commands that need it."""

import os
import shlex
import shutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from importlib import resources
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensorfuzz_core.errors import TensorFuzzError

if TYPE_CHECKING:
    from tensorfuzz_core.results import Result

CLEAN, FOUND, ERROR, INTERRUPTED = 0, 1, 2, 130
_NEW_FOLDER = click.Path(path_type=Path)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tensorfuzz")
def main() -> None:
    """Find the rare input that makes a neural network fail.

    Exit status: 0 nothing found, 1 findings, 2 error, 130 interrupted.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@main.command()
@click.argument("target", metavar="CONFIG|MODEL")
@click.option(
    "--seeds",
    metavar="PATH",
    help="Valid inputs: a file, a folder or glob of images, or an earlier run.",
)
@click.option("--reference", metavar="MODEL", help="A model that the first should agree with.")
@click.option("--range", nargs=2, type=float, metavar="LOW HIGH", help="Valid input values.")
@click.option("--max-change", type=float, help="How far any element may move from its seed.")
@click.option("--search", metavar="PRESET", help="guided (the default), paper, random or walk.")
@click.option("--seconds", type=float, help="Stop after this long. Without a budget: 60.")
@click.option("--executions", type=int, help="Stop after running this many inputs.")
@click.option("--max-findings", type=int, help="Stop at this many findings.")
@click.option("--random-seed", type=int, help="The same seed gives the same run. Default: 0.")
@click.option("--run-dir", type=_NEW_FOLDER, help="A new folder to save in. Default: under runs/.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON on stdout.")
def run(target: str, as_json: bool, **flags: Any) -> None:
    """Fuzz a model file, a file.py:name, hf://NAME, or what a TOML config describes.

    Flags override the config.
    """
    with _exit_on_errors():
        result = _run(target, flags)
        if as_json:
            from tensorfuzz_core.store import summary_json

            click.echo(summary_json(result), nl=False)
    if result.stop_reason == "interrupted":
        sys.exit(INTERRUPTED)
    sys.exit(CLEAN if result.clean else FOUND)


@main.command()
def plugins() -> None:
    """List the installed plugins, without importing any."""
    from rich.console import Console
    from rich.table import Table

    from tensorfuzz_core.registry import Registry, distribution_of, is_suffix

    table = Table("kind", "name", "files", "distribution", "version", box=None, pad_edge=False)
    for kind, points in Registry().points.items():
        for point in sorted(points, key=lambda each: each.name):
            if not is_suffix(point.name):
                files = [p.name for p in points if is_suffix(p.name) and p.value == point.value]
                release = point.dist.version if point.dist else ""
                table.add_row(kind, point.name, " ".join(files), distribution_of(point), release)
    Console(markup=False, emoji=False).print(table)


@main.command()
@click.option("--run-dir", type=_NEW_FOLDER, help="A new folder to save in. Default: under runs/.")
def demo(run_dir: Path | None) -> None:
    """Find a real NaN in a small digit classifier that comes with TensorFuzz."""
    with _exit_on_errors():
        example = Path(str(resources.files("tensorfuzz") / "demo"))
        result = _run(str(example / "demo.toml"), {"run_dir": run_dir})
        if result.stop_reason == "interrupted":
            sys.exit(INTERRUPTED)
        if not result.findings:
            raise TensorFuzzError("The demo did not find its bug within its budget.")
        assert result.run_dir is not None
        copy = result.run_dir / "example"
        shutil.copytree(example, copy, ignore=shutil.ignore_patterns("__pycache__"))
    command = "tensorfuzz" if shutil.which("tensorfuzz") else shlex.quote(sys.argv[0])
    advice = (example / "next.txt").read_text(encoding="utf-8")
    click.echo(
        advice.format(
            command=command,
            finding=repr(str(result.findings[0].path)),
            example=shlex.quote(str(copy)),
        ),
        nl=False,
    )


def _run(target: str, flags: dict[str, Any]) -> "Result":
    from tensorfuzz_core import session
    from tensorfuzz_core.config import read_toml

    path, here = Path(target), Path()
    is_config = path.suffix.lower() == ".toml"
    settings: dict[str, Any] = read_toml(path) if is_config else {"model": target}
    folder = path.parent if is_config else here
    flags = {key: value for key, value in flags.items() if value is not None}
    run_dir = flags.pop("run_dir", None)
    if run_dir is None and "run_dir" not in settings:
        run_dir = _new_run_dir(Path(target.partition(".py:")[0]).stem)
    for key in flags.keys() & {"seeds", "reference"} if folder != here else ():
        if "://" not in flags[key]:  # A flag's path is not relative to the config.
            flags[key] = os.path.abspath(flags[key])
    limits = {key: flags.pop(key) for key in ("range", "max_change") if key in flags}
    inputs = settings.get("inputs") or {"*": {}}
    if limits and isinstance(inputs, dict):
        settings["inputs"] = {
            n: t | limits if isinstance(t, dict) else t for n, t in inputs.items()
        }
    with redirect_stdout(sys.stderr):  # A model that prints must not spoil --json.
        return session.run(settings | flags, folder, run_dir)


def _new_run_dir(name: str) -> Path:
    stem = f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}"
    choices = (Path(stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(path for path in choices if not path.exists())


@contextmanager
def _exit_on_errors() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except TensorFuzzError as error:
        # The message can quote users' text, which must not drive the terminal.
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(error))
        click.echo(f"Error: {text}", err=True)
        sys.exit(ERROR)
    except Exception:
        # A fault of ours. Python's own exit status would be 1, which means findings.
        traceback.print_exc()
        sys.exit(ERROR)
