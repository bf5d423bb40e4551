"""A launcher without Ray: it forks each process from one that has not run a model."""

import gc
import importlib
import os
import resource
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import Any

import cloudpickle
import psutil

from tensorfuzz import TensorFuzzError, hookimpl
from tensorfuzz.engine import summarize
from tensorfuzz.survival import processes
from tensorfuzz.survival.stopwatch import Stopwatch
from tensorfuzz.survival.supervisor import INTERRUPTS

# Importing these starts no runtime, and takes far longer than loading most models.
_FRAMEWORKS = ("tensorflow", "keras", "torch", "jax", "onnxruntime", "transformers", "sklearn")
_TICK_SECONDS, _TICKS = 0.5, 8


class _DiedError(ConnectionError):
    def __init__(self, how: str) -> None:
        self.how = how


@dataclass(eq=False)
class _Process:
    pid: int
    connection: Connection
    parent: "_Process | None"
    has_forked: bool = False
    how_it_ended: str | None = None

    def ask(self, method: str, *arguments: Any, seconds: float = float("inf")) -> Any:
        """Call a method of its `_Server`."""
        message = cloudpickle.dumps((method, arguments))
        try:
            self.connection.send_bytes(message)
            reply = self._reply(seconds)
        except (EOFError, ConnectionError):
            raise _DiedError(self.end(is_dead=True)) from None
        except BaseException:  # The reply would be taken for that of the next call.
            self.end()
            raise
        problem, value = cloudpickle.loads(reply)
        if problem:
            raise TensorFuzzError(f"The model's process could not send its result: {problem}")
        return value

    def fork(self) -> "_Process":
        ours, theirs = Pipe()
        with theirs:
            self.connection.send_bytes(cloudpickle.dumps(("fork", ())))
            send_handle(self.connection, theirs.fileno(), self.pid)
        self.has_forked = True
        try:
            return _Process(ours.recv(), ours, self)
        except EOFError:
            raise _DiedError(self.end()) from None

    def end(self, is_dead: bool = False) -> str:
        if self.how_it_ended is None:
            self.how_it_ended = "died"
            if not is_dead:
                processes.kill_all(processes.family(self.pid))
            with suppress(ConnectionError):  # If its parent has gone, nobody knows more.
                self.how_it_ended = self.parent.ask("reap", self.pid) if self.parent else "died"
        return self.how_it_ended

    def _reply(self, seconds: float) -> bytes:
        stopwatch = Stopwatch(self.pid)
        while not self.connection.poll(min(_TICK_SECONDS, seconds / _TICKS)):
            # A process that the model forked may hold the other end open.
            with suppress(psutil.Error):
                if psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE:
                    raise EOFError
            if stopwatch.read() > seconds:
                os.kill(self.pid, signal.SIGABRT)  # It writes down where it is.
                self.connection.poll(_TICK_SECONDS)
                raise TimeoutError
        return self.connection.recv_bytes()


class Forks:
    """Make it before any framework has run. A process takes one call at a time."""

    def __init__(self) -> None:
        ours, theirs = Pipe()
        if not (pid := processes.fork()):
            ours.close()
            _serve_for_ever(theirs)
        theirs.close()
        self._root = _Process(pid, ours, None)
        self._imports: tuple[list[str], dict[str, str]] | None = None
        """The frameworks that the last process used, and its environment."""

    @hookimpl
    def connect(self) -> bool:
        return True

    @hookimpl
    def pickled(self, value: object) -> bytes:
        return bytes(cloudpickle.dumps(value))

    @hookimpl
    def spawn(self, actor: type) -> object:
        self._root.ask("preload", *(self._imports or _imports()))
        process = self._root.fork()
        process.ask("become", actor)
        return process

    @hookimpl
    def clone(self, process: _Process) -> object | None:
        with suppress(ConnectionError):  # A dead one is as good as none.
            return process.fork() if process.has_forked or process.ask("can_fork") else None
        return None

    @hookimpl
    def submit(self, process: object, method: str, arguments: Sequence[object]) -> Sequence[object]:
        return [(process, method, arguments)]

    @hookimpl
    def fetch(self, future: tuple[_Process, str, Sequence[object]], seconds: float) -> object:
        process, method, arguments = future
        value, imports = process.ask("call", method, arguments, seconds=seconds)
        self._imports = imports or self._imports
        return value

    @hookimpl
    def kill(self, process: _Process) -> None:
        process.end()


class _Server:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._actor: object = None

    def serve(self) -> None:
        while True:
            method, arguments = cloudpickle.loads(self._connection.recv_bytes())
            if method == "fork":
                self._fork()
                continue
            value = getattr(self, method)(*arguments)
            try:
                reply = cloudpickle.dumps((None, value))
            except Exception as error:
                reply = cloudpickle.dumps((summarize(error), None))
            for stream in (sys.stdout, sys.stderr):  # It is killed in the end.
                stream.flush()
            self._connection.send_bytes(reply)

    def preload(self, modules: list[str], environment: dict[str, str]) -> None:
        os.environ.update(environment)  # A model's file may have set some before its imports.
        for name in modules:
            with suppress(ImportError):  # The model's own import then says why.
                importlib.import_module(name)

    def become(self, actor: type) -> None:
        self._actor = actor()
        # If memory runs out, this is the process to lose.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")

    def call(self, method: str, arguments: Sequence[object]) -> object:
        """Also return the frameworks in use, if more has been imported."""
        known = len(sys.modules)
        value = getattr(self._actor, method)(*arguments)
        return value, _imports() if len(sys.modules) > known else None

    def can_fork(self) -> bool:
        return processes.can_fork()

    def reap(self, pid: int) -> str:
        os.kill(pid, signal.SIGKILL)  # It may only have closed its connection.
        return processes.how_it_ended(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

    def _fork(self) -> None:
        theirs = Connection(recv_handle(self._connection))
        gc.freeze()  # A collection in the child would copy every page.
        if not processes.fork():
            theirs, self._connection = self._connection, theirs
            self._connection.send(os.getpid())
        theirs.close()


def _imports() -> tuple[list[str], dict[str, str]]:
    return [name for name in _FRAMEWORKS if name in sys.modules], dict(os.environ)


def _serve_for_ever(connection: Connection) -> None:
    try:
        for number in INTERRUPTS:  # Its driver decides when it ends.
            signal.signal(number, lambda *_: None)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # There may be hundreds of crashes.
        os.dup2(2, 1)
        _Server(connection).serve()
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
