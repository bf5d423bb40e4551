"""Forking processes, and seeing to it that none is left behind."""

import ctypes
import os
import signal
import sys
import threading
import time
import warnings
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SECONDS_TO_END = 2  # A thread that has been joined may still be waiting for a core.


def can_fork() -> bool:
    """A runtime's threads do not come along, and its copy would wait for them for ever."""
    if not hasattr(os, "fork") or threading.current_thread() is not threading.main_thread():
        return False
    ours = psutil.Process()
    if ours.num_threads() > 1:  # OpenBLAS, for one, ends its own at a fork.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            os.waitpid(os.fork() or os._exit(0), 0)
        deadline = time.monotonic() + _SECONDS_TO_END
        while states(ours).count("running") > 1 and time.monotonic() < deadline:
            time.sleep(0.01)
    return bool(ours.num_threads() == 1)


def states(process: psutil.Process) -> list[str]:
    """Return the status of each thread, or of the whole process where that is all there is."""
    found = []
    for thread in [each.id for each in process.threads()] if psutil.LINUX else [process.pid]:
        with suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(thread).status())
    return found


def fork() -> int:
    """Like `os.fork`, but the child dies with its parent, even if that is killed."""
    parent = os.getpid()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    if child := os.fork():
        return child
    if not _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL):
        threading.Thread(target=_follow, args=[parent], daemon=True).start()
    elif os.getppid() != parent:
        _follow(parent)
    return 0


def adopt_orphans() -> None:
    """What a crashed model had started then stays among this process's descendants."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def family(pid: int) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def how_it_ended(exit_code: int) -> str:
    """Return words that follow "the process"."""
    if exit_code >= 0:
        return f"exited with status {exit_code}"
    if exit_code == -signal.SIGKILL:
        return "was killed, as when memory runs out"
    names = {each.value: each.name for each in signal.Signals}
    return f"crashed with {names.get(-exit_code, f'signal {-exit_code}')}"


def _prctl(option: int, value: int) -> bool:
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _follow(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)
