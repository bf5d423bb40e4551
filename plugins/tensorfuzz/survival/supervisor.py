"""The side of the process that the user started: it waits for the one that does the work."""

import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tensorfuzz.survival import processes
from tensorfuzz.survival.stopwatch import Stopwatch
from tensorfuzz.survival.supervision import Board

INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_TICK_SECONDS = 0.5
# Ctrl-C reaches both processes. The child has this long to show that, or is sent it again.
_ECHO_SECONDS = 0.1
# After an interrupt. Native code that never returns would keep the child from handling it.
_STUCK_IN_THE_MODEL, _STUCK_ELSEWHERE = 5, 60


class Ending(NamedTuple):
    exit_code: int
    was_interrupted: bool
    timed_out_after: float | None


class Supervisor:
    def __init__(self) -> None:
        self._handlers: dict[int, Callable[..., Any] | int | None] = {}
        self._received, self._passed_on = list[int](), 0
        self._echoed = 0
        """The interrupts that the child has had, from anywhere."""
        self._strangers = processes.family(os.getpid())
        self._alarm, self._alarm_end = _pipe()
        self._echoes, self._echo_end = _pipe()
        processes.adopt_orphans()
        for number in (*INTERRUPTS, signal.SIGCHLD):
            if number == signal.SIGCHLD or signal.getsignal(number) is not signal.SIG_IGN:
                self._handlers[number] = signal.signal(number, self._receive)
        signal.set_wakeup_fd(self._alarm_end, warn_on_full_buffer=False)

    def fork(self) -> int:
        """The child has the handlers that this process had before."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._handlers)
        if not (child := processes.fork()):
            for number, handler in self._handlers.items():
                signal.signal(number, handler or signal.SIG_DFL)
            signal.set_wakeup_fd(self._echo_end, warn_on_full_buffer=False)
            # A signal to a process that the model forks is no interrupt of the run.
            os.register_at_fork(after_in_child=partial(signal.set_wakeup_fd, -1))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return child

    def wait(self, child: int, board: Board) -> Ending:
        call, stopwatch = -1, Stopwatch(child)
        interrupted_at = timed_out = None
        while (exit_code := _exit_code(child)) is None:
            select.select([self._alarm], [], [], _TICK_SECONDS)
            _drain(self._alarm)
            self._pass_on_interrupts(child)
            limit = board.limit
            if self._received or self._echoed:
                interrupted_at = interrupted_at or time.monotonic()
                grace = _STUCK_IN_THE_MODEL if limit else _STUCK_ELSEWHERE
                if time.monotonic() > interrupted_at + grace:
                    processes.kill_all(processes.family(child))
            elif not limit or board.calls != call:
                call, stopwatch = board.calls, Stopwatch(child)
            elif stopwatch.read() > limit:
                timed_out = limit
                processes.kill_all(processes.family(child))
        was_interrupted = bool(interrupted_at or self._received) or -exit_code in INTERRUPTS
        return Ending(exit_code, was_interrupted, timed_out)

    def kill_orphans(self) -> None:
        ours = processes.family(os.getpid())
        processes.kill_all([each for each in ours if each not in self._strangers])

    def _pass_on_interrupts(self, child: int) -> None:
        """The child must get each one once, since a second would cut its last batch short."""
        if is_new := (count := len(self._received)) > self._passed_on:
            time.sleep(_ECHO_SECONDS)
        self._echoed += sum(number in INTERRUPTS for number in _drain(self._echoes))
        if is_new and count > self._echoed:
            os.kill(child, self._received[-1])
        self._passed_on = count

    def _receive(self, number: int, frame: object) -> None:
        if number in INTERRUPTS:
            self._received.append(number)


def _exit_code(child: int) -> int | None:
    """Any orphans that have ended are collected too."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _pipe() -> tuple[int, int]:
    ends = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    return ends


def _drain(pipe: int) -> bytes:
    with suppress(BlockingIOError):
        return os.read(pipe, 2**16)
    return b""
