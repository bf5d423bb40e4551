"""The commands that start a run."""

import os
import tomllib
from datetime import datetime
from functools import reduce
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import click

from tensorfuzz import ConfigError, Result
from tensorfuzz._copies import with_precision
from tensorfuzz._resolving import resolved_toml
from tensorfuzz.commands import exiting
from tensorfuzz.commands.overrides import override
from tensorfuzz.commands.salvaging import report_failed_start
from tensorfuzz.commands.supervising import supervised
from tensorfuzz.engine import start

_NEW_FOLDER = click.Path(path_type=Path)
_SHARED = (
    click.argument("target", metavar="CONFIG|MODEL"),
    click.option(
        "--seeds",
        metavar="PATH",
        help="Valid inputs: a file, a folder or glob of images or sounds, or an earlier run.",
    ),
    click.option("--reference", metavar="MODEL", help="A model that the first should agree with."),
    click.option("--range", nargs=2, type=float, metavar="LOW HIGH", help="Valid input values."),
    click.option("--max-change", type=float, help="How far any element may move from its seed."),
    click.option(
        "--axis",
        "axes",
        type=(str, int, int),
        multiple=True,
        metavar="NAME LOW HIGH",
        help="Vary the size of an axis that the model, or an input's `shape`, names.",
    ),
    click.option("--search", metavar="PRESET", help="guided (the default), paper, random or walk."),
    click.option("--seconds", type=float, help="Stop after this long. Without a budget: 60."),
    click.option("--executions", type=int, help="Stop after running this many inputs."),
    click.option("--max-findings", type=int, help="Stop at this many findings."),
    click.option("--random-seed", type=int, help="The same seed gives the same run. Default: 0."),
    click.option("--timeout", type=float, help="Seconds until a call counts as hung. Default: 30."),
    click.option("--workers", type=int, help="Processes that search. More than one needs Ray."),
    click.option(
        "--run-dir", type=_NEW_FOLDER, help="A new folder to save in. Default: under runs/."
    ),
    click.option(
        "--set",
        "assignments",
        metavar="KEY=VALUE",
        multiple=True,
        help="Set any key as if it stood in the config, such as model.precision=float16.",
    ),
    click.option(
        "--dry-run", is_flag=True, help="Print the resolved config as TOML, and do not search."
    ),
    exiting.json_option,
)


class _Starting(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)  # Parsing uses them up.
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if "--dry-run" not in words:
                run_dir = next((Path(b) for a, b in pairwise(words) if a == "--run-dir"), None)
                report_failed_start(words, run_dir, ConfigError(error.format_message()))
            raise


def _shared_flags(command: Any) -> Any:
    return reduce(lambda made, flag: flag(made), reversed(_SHARED), command)


@click.command(cls=_Starting)
@_shared_flags
@supervised
def run(**flags: Any) -> None:
    """Fuzz a model file, a file.py:name, SCHEME://NAME, or what a TOML config describes.

    Flags override the config.
    """
    _start(**flags)


@click.command(cls=_Starting)
@_shared_flags
@click.option(
    "--precision", metavar="FORMAT", help="Compare the model with its own copy in this format."
)
@click.option(
    "--baseline", metavar="RUN", help="An accepted run. Only what is worse than it fails."
)
@supervised
def compare(**flags: Any) -> None:
    """Say whether an export can ship in its source's place and, if not, which layer is at fault.

    Give the source as --reference. Rounding is measured, and is no finding. Exit 0 is a pass.
    """
    _start(**flags, compare=True)


def _start(
    target: str, assignments: tuple[str, ...], dry_run: bool, as_json: bool, **flags: Any
) -> None:
    if not dry_run:
        exiting.exit_with(
            exiting.carry_out(lambda: run_target(target, flags, assignments), as_json)
        )

    with exiting.exit_on_errors(), exiting.models_kept_quiet(for_good=True) as stdout:
        text = resolved_toml(*_settings(target, flags, assignments), flags["run_dir"])
    click.echo(text, stdout, nl=False)


def run_target(target: str, flags: dict[str, Any], assignments: tuple[str, ...] = ()) -> Result:

    run_dir = flags["run_dir"]
    try:
        settings, folder = _settings(target, flags, assignments)
    except BaseException as error:
        report_failed_start((target, *assignments), run_dir, error)
        raise
    if run_dir is None and "run_dir" not in settings:
        run_dir = _new_run_dir(Path(target.partition(".py:")[0]).stem)
    return start(settings, folder, run_dir)


def _settings(
    target: str, flags: dict[str, Any], assignments: tuple[str, ...]
) -> tuple[dict[str, Any], Path]:
    """Return the settings, and the folder that their paths are relative to."""
    path, here = Path(target), Path()
    is_config = path.suffix.lower() == ".toml"
    settings: dict[str, Any] = _read_toml(path) if is_config else {"model": target}
    folder = path.parent if is_config else here
    flags = {key: value for key, value in flags.items() if value is not None and key != "run_dir"}
    for key in flags.keys() & {"seeds", "reference", "baseline"} if folder != here else ():
        if "://" not in flags[key]:  # A flag's path is not relative to the config.
            flags[key] = os.path.abspath(flags[key])
    limits = {key: flags.pop(key) for key in ("range", "max_change") if key in flags}
    for name, *ends in flags.pop("axes", ()):
        if isinstance(axes := settings.setdefault("axes", {}), dict):
            table = axes.get(name)
            axes[name] = (table if isinstance(table, dict) else {}) | {"range": ends}
    precision = flags.pop("precision", None)
    settings = with_precision(settings | flags, precision)
    for assignment in assignments:
        override(settings, assignment)
    inputs = settings.get("inputs") or {"*": {}}
    if limits and isinstance(inputs, dict):
        settings["inputs"] = {
            n: t | limits if isinstance(t, dict) else t for n, t in inputs.items()
        }
    return settings, folder


def _new_run_dir(name: str) -> Path:
    stem = f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}"
    choices = (Path(stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(path for path in choices if not path.exists())


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text. Save it with that encoding.") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from error
