"""How a command ends."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, NoReturn

import click

from tensorfuzz_core.spec.errors import TensorFuzzError, printable

if TYPE_CHECKING:
    from tensorfuzz_core.spec.results import Result

CLEAN, FOUND, ERROR, INTERRUPTED = 0, 1, 2, 130

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as JSON on stdout."
)


@contextmanager
def exit_on_errors() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except TensorFuzzError as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(ERROR)
    except Exception:
        # A fault of ours. Python's own exit status would be 1, which means findings.
        traceback.print_exc()
        sys.exit(ERROR)


@contextmanager
def models_kept_quiet() -> Iterator[None]:
    """Stdout is for the result, so what a model prints goes to stderr."""
    from tensorfuzz_core.host.presets import load_preset
    from tensorfuzz_core.host.registry import Registry

    os.environ.update({**load_preset(Registry()).quiet, **os.environ})
    with redirect_stdout(sys.stderr):
        yield


def carry_out(work: Callable[[], "Result"], as_json: bool = False) -> "Result":
    """Return the result of work that was not cut short, or exit."""
    from tensorfuzz_core.storage.records import summary_json

    with exit_on_errors():
        with models_kept_quiet():
            result = work()
        if as_json:
            click.echo(summary_json(result), nl=False)
    if result.stop_reason == "interrupted":
        sys.exit(INTERRUPTED)
    return result


def exit_with(result: "Result") -> NoReturn:
    sys.exit(CLEAN if result.clean else FOUND)
