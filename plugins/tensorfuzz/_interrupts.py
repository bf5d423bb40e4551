"""How Ctrl-C and other signals reach a caller in Python."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorfuzz.engine import Result

_ENDING = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def unless_interrupted(result: Result) -> Result:
    if result.stop_reason == "interrupted":
        raise KeyboardInterrupt  # The run is saved, but it must not pass for a finished one.
    return result


@contextmanager
def signals_as_interrupts() -> Iterator[Callable[[], None]]:
    """Raise KeyboardInterrupt at once, for work that has nothing to save and much to clear away.

    It yields a function that raises it again, in case a library has swallowed it.
    """
    received = list[int]()

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if not _is_unwinding():  # A second signal must not cut the clearing short.
            raise KeyboardInterrupt

    def check() -> None:
        if received:
            raise KeyboardInterrupt

    # A signal that the program handles itself, or ignores as under nohup, is left alone.
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {each: signal.getsignal(each) for each in _ENDING if is_main}
    usual = {n: h for n, h in handlers.items() if h in (signal.SIG_DFL, signal.default_int_handler)}
    try:
        for number in usual:
            signal.signal(number, interrupt)
        yield check
    except Exception:
        check()  # A library has made the interrupt into an error of its own.
        raise
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _is_unwinding() -> bool:
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
