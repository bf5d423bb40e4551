"""Measures where a run's time goes, by looking at the stack at short intervals."""

import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

from tensorfuzz import Plugin

# By function name. The first that is anywhere on the stack decides.
STAGES = {
    "set-up": ("prepare",),
    "findings": ("record", "minimise", "measurements"),
    "objectives": ("judge",),
    "gradients": ("gradient",),
    "model": ("predict",),
    "watching": ("trace",),
    "mutators": ("mutate", "enforce", "wait_for_tasks"),
    "index": ("admit",),
    "sampler": ("sample", "observe"),
    "saving": ("save", "on_finish"),
    "engine": ("fuzz",),
}


def _name(frame: FrameType) -> str:
    """The engine names some of its own methods after the hooks that they call."""
    name = frame.f_code.co_name
    if name == "_run" and frame.f_back and frame.f_back.f_code.co_name == "in_one_pass":
        return "predict"  # That pass gives the outputs as well as the taps.
    is_shared = name in ("mutate", "judge")
    return "" if is_shared and not isinstance(frame.f_locals.get("self"), Plugin) else name


@contextmanager
def timed_stages(interval: float = 0.001) -> Iterator[Counter[str]]:
    spent: Counter[str] = Counter()
    last = time.perf_counter_ns()

    def look(number: int, frame: FrameType | None) -> None:
        nonlocal last
        # A signal waits for native code to return, so each look stands for all the time since.
        names, now = {_name(each) for each, _ in walk_stack(frame)}, time.perf_counter_ns()
        stage = next((s for s, marks in STAGES.items() if not names.isdisjoint(marks)), "engine")
        spent[stage] += now - last
        last = time.perf_counter_ns()

    before = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, interval, interval)
    try:
        yield spent
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
