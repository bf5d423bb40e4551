"""Lets Ctrl-C and SIGTERM end a run between two iterations, where its state is whole."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_GRACE_SECONDS = 3
_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Interrupts:
    """A second signal, or an iteration that outlasts the grace, raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.requested = False
        self._shielded = False
        self._timer: threading.Timer | None = None

    @contextmanager
    def caught(self) -> Iterator[None]:
        # A handler that the program has set itself is left alone.
        is_main = threading.current_thread() is threading.main_thread()
        ours = [n for n, usual in _DEFAULTS.items() if is_main and signal.getsignal(n) is usual]
        for number in ours:
            signal.signal(number, self._handle)
        try:
            yield
        finally:
            self._shielded = True
            if self._timer:
                self._timer.cancel()
                self._timer.join()
            for number in ours:
                signal.signal(number, _DEFAULTS[number])

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """Saving is never cut short."""
        before, self._shielded = self._shielded, True
        try:
            yield
        finally:
            self._shielded = before

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Let some brief work end, and then exit as an interrupted command does."""
        with self.caught(), self.shielded():
            yield
        if self.requested:
            raise SystemExit(130)

    def _handle(self, number: int, frame: object) -> None:
        again, self.requested = self.requested, True
        if self._shielded:
            return
        if again:
            raise KeyboardInterrupt
        if os.name == "posix":  # Elsewhere os.kill ends the process.
            self._timer = threading.Timer(_GRACE_SECONDS, os.kill, (os.getpid(), number))
            self._timer.start()
