"""The objective for exceptions, native crashes and hangs."""

import re
import sysconfig
import traceback
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from tensorfuzz import Arrays, Bench, Context, Diagnosis, Plugin, Verdict, hookimpl
from tensorfuzz.engine import ProcessLostError

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_ENGINE_PACKAGES = ("tensorfuzz", "tensorfuzz_core", "pluggy")
_GRAPH_NODE = re.compile(r"\{\{node (?:\S*/)?([^}\s]+)\}\}|Detected at node '?(?:\S*/)?([^'\s]+)")
_FATAL_ERROR = re.compile(r"Fatal Python error: (.*)")
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_ENGINE_FILE = re.compile(r"[/\\]tensorfuzz(_core)?[/\\](models|sdk|workers)[/\\]")


class Crash(Plugin):
    """The model raises an exception, ends its process or hangs."""

    _bench: Bench | None = None

    @hookimpl
    def setup(self, context: Context) -> None:
        self._bench = context.bench if context.comparing else None

    @hookimpl
    def diagnose(self, inputs: Arrays) -> list[Diagnosis]:
        if self._bench is None:
            return []
        try:
            self._bench.reference.predict(inputs)
        except Exception:
            return [
                Diagnosis(advice="The source raises on this input. Fix that, or narrow the limits.")
            ]
        advice = (
            "Look for a size or a value that the model takes for fixed, and its source does not."
        )
        return [Diagnosis(kind="defect", cause="The source runs this input.", advice=advice)]

    @hookimpl
    def criterion(self) -> str:
        return "the model raises an exception, crashes or hangs"

    @hookimpl
    def detail(self, errors: Sequence[Exception | None]) -> str | None:
        """A loop is stopped at any of its lines, so the place of a hang cannot be its group."""
        if isinstance(loss := errors[0], ProcessLostError) and loss.hung:
            place = _place_of_loss(loss)
            return "It had not returned within `timeout`" + (
                f", and was at {place}" if place else ""
            )
        return None

    @hookimpl
    def judge(self, errors: Sequence[Exception | None]) -> Verdict:
        if errors.count(None) == len(errors):
            return Verdict(failed=np.zeros(len(errors), bool))
        return Verdict(
            failed=[error is not None for error in errors],
            group=["" if error is None else _cause(error) for error in errors],
        )


def _cause(error: Exception) -> str:
    """Name the type and the place. The message will not do, as it often quotes the input."""
    if isinstance(error, ProcessLostError):
        return _cause_of_loss(error)
    kind = type(error).__name__
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _ENGINE_PACKAGES
    ]
    # One check in a library can be failed from many places in the user's code.
    own = [place for place in places if not place[0].startswith(_LIBRARY_FOLDERS)]
    if hasattr(error, "node_def") and not own:
        # TensorFlow raises from a different line for each way of calling the same graph.
        node = _GRAPH_NODE.search(str(error))
        return f"{kind} at {node[1] or node[2]}" if node else kind
    if not places:
        return kind
    file, line = (own or places)[-1]
    return f"{kind} at {Path(file).name}:{line}"


def _cause_of_loss(loss: ProcessLostError) -> str:
    """The exit status will not do, since Ray does not give it."""
    if loss.hung:
        return "hang"
    if not (fatal := _FATAL_ERROR.search(loss.stack)):
        return "process ended"
    place = _place_of_loss(loss)
    return f"{fatal[1]} at {place}" if place else fatal[1]


def _place_of_loss(loss: ProcessLostError) -> str | None:
    # If a runtime's own thread crashed, the call was made by the main one, which comes last.
    threads = [each for each in loss.stack.split("\n\n") if _FRAME.search(each)] or [""]
    thread = next((each for each in threads if each.startswith("Current thread")), threads[-1])
    frames = takewhile(lambda frame: not _ENGINE_FILE.search(frame[0]), _FRAME.findall(thread))
    own = [(file, line) for file, line in frames if not file.startswith(("<", *_LIBRARY_FOLDERS))]
    return f"{Path(own[0][0]).name}:{own[0][1]}" if own else None
