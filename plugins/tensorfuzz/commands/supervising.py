"""Has a command do its work in a child process, so that it outlives the model."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from tensorfuzz import TensorFuzzError, engine
from tensorfuzz.commands import exiting
from tensorfuzz.engine import HUNG, SUPERVISION, Component, ProcessLostError, Registry, load_preset
from tensorfuzz.survival.journal import FATAL, announce, left_behind, record_loss

if TYPE_CHECKING:
    from tensorfuzz.survival.supervision import Board
    from tensorfuzz.survival.supervisor import Ending

_Work = Callable[[], object]
_RESET_TERMINAL = "\r\x1b[2K\x1b[?25h"  # A live line hides the cursor.


def supervised(command: Callable[..., None]) -> Callable[..., None]:
    """The command's flag `folder`, if it has one, is a run directory."""

    @wraps(command)
    def outliving(**flags: Any) -> None:
        from tensorfuzz.survival.processes import can_fork

        # A program that calls the command and takes its output in memory would not get a child's.
        if sys.stdout is sys.__stdout__:
            if can_fork():
                work = partial(command, **flags)
                _supervise(work, flags.get("folder"), flags.get("as_json", False))
            click.echo("This process cannot fork, so a crash of the model will end it.", err=True)
        command(**flags)

    return outliving


def _supervise(work: _Work, folder: Path | None, as_json: bool) -> NoReturn:
    """The child goes on as the program, to its usual exit. This process only passes that on."""
    from tensorfuzz.survival.processes import how_it_ended
    from tensorfuzz.survival.supervision import Board
    from tensorfuzz.survival.supervisor import Supervisor

    supervisor, loss, is_apart = Supervisor(), None, _has_fatal_inputs(folder)
    while True:
        board = Board.shared()
        if not (child := supervisor.fork()):
            _work_as_child(work, board, loss, is_apart)
        ending = supervisor.wait(child, board)
        if is_apart or not board.has_status:
            supervisor.kill_orphans()
        if board.has_status or ending.was_interrupted:
            _leave(_status(ending, board))
        if sys.stderr.isatty():
            click.echo(_RESET_TERMINAL, err=True, nl=False, color=True)
        if board.folder and Path(os.fsdecode(board.folder), "run.json").exists():
            folder = Path(os.fsdecode(board.folder))
            work = partial(_resume, folder, as_json)
        if ending.timed_out_after and board.is_overtime:
            _give_up(
                f"The time ran out, and the model had spent {ending.timed_out_after:.0f} s on one "
                "batch. To find out whether it hangs, give the run more seconds.",
                folder,
            )
        how = HUNG if ending.timed_out_after else how_it_ended(ending.exit_code)
        if folder and board.has_journal:
            with suppress(OSError):  # It had closed its journal, or the next save will fail too.
                record_loss(folder, how)
        if loss:
            _give_up(
                f"The run's process {how}, though the model's rows ran in another. The cause may "
                "be in loading the model's file, in looking inside the model, or in a plugin. "
                "If it was killed from outside, go on with `tensorfuzz resume`.",
                folder,
            )
        loss, is_apart = ProcessLostError(how), True


def _work_as_child(
    work: _Work, board: "Board", loss: ProcessLostError | None, is_apart: bool
) -> NoReturn:
    from tensorfuzz.survival.supervision import Supervision

    try:
        with exiting.exit_on_errors():
            SUPERVISION.set(Supervision(board, loss, _launcher() if is_apart else None))
            work()
        sys.exit(exiting.CLEAN)
    except SystemExit as stop:
        board.status = stop.code if isinstance(stop.code, int) else exiting.ERROR
        board.has_status = True
        raise


def _launcher() -> Component:
    from tensorfuzz.survival.forks import Forks

    os.environ.update({**load_preset(Registry()).quiet, **os.environ})
    return Component("launcher", "forks", Forks())


def _resume(folder: Path, as_json: bool) -> None:
    exiting.exit_with(exiting.carry_out(lambda: engine.resume_run(folder, {}), as_json))


def _has_fatal_inputs(folder: Path | None) -> bool:
    """Then there is no need to lose a process first."""
    if folder is not None:
        with suppress(TensorFuzzError), engine.opened(folder) as stored:  # The command says why.
            return stored.has_record("losses") and bool(stored.record("losses")["explained"])
    return False


def _status(ending: "Ending", board: "Board") -> int:
    if ending.was_interrupted:
        return exiting.INTERRUPTED
    if ending.exit_code < 0 and not board.status:
        click.echo("Error: The run's process crashed or was killed as it closed.", err=True)
        return exiting.ERROR
    return int(board.status or ending.exit_code)


def _give_up(problem: str, folder: Path | None) -> NoReturn:
    if folder and (batch := left_behind(folder)):
        announce(folder, batch)
        problem += f" The model's last batch is saved as {folder / FATAL}."
    click.echo(f"Error: {engine.printable(problem)}", err=True)
    _leave(exiting.ERROR)


def _leave(status: int) -> NoReturn:
    """Whatever the program does at exit, the child has done."""
    sys.stderr.flush()
    os._exit(status)
