"""How a command ends."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import NoReturn, TextIO

import click

from tensorfuzz import Result, TensorFuzzError
from tensorfuzz.engine import Registry, load_preset, printable, summary_json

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
    except SystemExit:
        raise
    except BaseException:
        # A fault of ours. Python's own exit status would be 1, which means findings.
        traceback.print_exc()
        sys.exit(ERROR)


@contextmanager
def models_kept_quiet(for_good: bool) -> Iterator[TextIO]:
    """Send what a model prints to stderr, and yield the stream for the result.

    Native code writes to the descriptor itself, and may do so as late as at exit. So where stdout
    is for a program to read, the descriptor is moved `for_good`.
    """
    os.environ.update({**load_preset(Registry()).quiet, **os.environ})
    stream: TextIO = sys.stdout
    if for_good and sys.stdout is sys.__stdout__:
        stream.flush()
        stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
    with redirect_stdout(sys.stderr):
        yield stream


def carry_out(work: Callable[[], Result], as_json: bool = False) -> Result:
    """Return the result of work that was not cut short, or exit."""
    with exit_on_errors(), models_kept_quiet(as_json) as stdout:
        result = work()
        if as_json:
            click.echo(summary_json(result), stdout, nl=False)
    if result.stop_reason == "interrupted":
        sys.exit(INTERRUPTED)
    return result


def exit_with(result: Result) -> NoReturn:
    has_failures = any(not each.accepted for each in result.findings) or (
        result.flaky and not result.allow_flaky
    )
    sys.exit(CLEAN if result.clean else FOUND if has_failures else ERROR)
