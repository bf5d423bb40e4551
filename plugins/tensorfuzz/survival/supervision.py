"""The side of the supervised process: it tells the supervisor what the model is doing."""

import ctypes
import mmap
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorfuzz.engine import Component, Guard, ProcessLostError

# How long a call may go on once the budget of seconds has run out.
_OVERTIME_SECONDS = 15
_PATH_BYTES = 4096


class Board(ctypes.Structure):
    """Memory that both processes see. A call of the model costs only a few stores in it."""

    _fields_ = (
        ("calls", ctypes.c_uint64),
        ("limit", ctypes.c_double),  # The seconds that this call may take, or 0 between calls.
        ("is_overtime", ctypes.c_bool),  # The limit is the budget's, and too short to prove a hang.
        ("has_journal", ctypes.c_bool),
        ("has_status", ctypes.c_bool),  # The command has come to its end.
        ("status", ctypes.c_int),
        ("folder", ctypes.c_char * _PATH_BYTES),  # Of a new run.
    )

    @classmethod
    def shared(cls) -> "Board":
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))


@dataclass(frozen=True)
class Supervision:
    """What the engine finds in `SUPERVISION`."""

    board: Board
    loss: ProcessLostError | None
    """What became of the process before this one."""
    launcher: Component | None
    """Starts a process for the models, if they are not to be trusted with this one."""

    def join(self, guard: Guard, note: Callable[[str], None]) -> None:
        if self.loss:
            guard.lose(self.loss)
            note(f"{self.loss} The run goes on in a new one, with the model in a second.")

    def holds(self, run_dir: Path) -> None:
        self.board.folder = os.fsencode(run_dir)[: _PATH_BYTES - 1]

    def watched(self, model: Component, guard: Guard) -> Component:
        return _Watched(model, self.board, guard)


class _Watched(Component):
    def __init__(self, model: Component, board: Board, guard: Guard) -> None:
        vars(self).update(vars(model))
        self._board, self._guard = board, guard

    def call_unguarded(self, hook: str, **arguments: object) -> Any:
        board, patience = self._board, self._guard.patience
        if (kind := patience.kind(self.key, hook, arguments)) is None:
            return super().call_unguarded(hook, **arguments)
        whole = patience.seconds(kind, arguments, None)
        timely = patience.seconds(kind, arguments, self._guard.time_left() + _OVERTIME_SECONDS)
        board.calls += 1
        board.is_overtime, board.limit = timely < whole, min(timely, whole)
        started = time.monotonic()
        try:
            result = super().call_unguarded(hook, **arguments)
        finally:
            board.limit = 0
        patience.learn(kind, arguments, time.monotonic() - started)
        return result
