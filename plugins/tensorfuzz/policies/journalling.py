"""Hands a run the batch that its last process died on, and keeps the one that is under way."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from tensorfuzz import Plugin, hookimpl
from tensorfuzz.engine import SUPERVISION, Guard, ProcessLostError, write_errors, write_npz
from tensorfuzz.survival.journal import FATAL, Journal, announce, left_behind, recorded_losses

_UNSEEN = ""
"""How a process was lost, if no other saw it. It may only have been killed."""


class Journalling(Plugin):
    """Keeps the batch that is under way in the run directory."""

    @hookimpl
    def journal(
        self, folder: Path, guard: Guard, note: Callable[[str], None], keeps: bool
    ) -> AbstractContextManager[None]:
        return _journalling(folder, guard, note, keeps)


@contextmanager
def _journalling(
    folder: Path, guard: Guard, note: Callable[[str], None], keeps: bool
) -> Iterator[None]:
    losses = recorded_losses(folder) if keeps else []
    for how in losses:
        guard.lose(ProcessLostError(how))
    if batch := left_behind(folder):
        guard.suspect(losses[-1] if losses else _UNSEEN, batch)
        if not losses:
            note(announce(folder, batch))
    with ExitStack() as cleanup:
        if keeps:
            cleanup.callback(_save_suspect, folder, guard)
        if keeps and not guard.config.has_workers:  # There the model cannot end this process.
            guard.journal = Journal(folder, cleanup)
            cleanup.callback(setattr, guard, "journal", None)
            if supervision := SUPERVISION.get():
                supervision.board.has_journal = True
            if batch:  # In case this process dies before it has tried them.
                guard.journal.write(*batch)
        yield


def _save_suspect(folder: Path, guard: Guard) -> None:
    if seen := [batch for how, batch in guard.suspects.items() if how != _UNSEEN]:
        with write_errors(folder):
            write_npz(folder / FATAL, seen[0][0])
