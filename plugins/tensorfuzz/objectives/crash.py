"""The objective for exceptions."""

import re
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorfuzz import Arrays, Bench, Context, Diagnosis, Plugin, Verdict, hookimpl

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_ENGINE_PACKAGES = ("tensorfuzz", "tensorfuzz_core", "pluggy")
_GRAPH_NODE = re.compile(r"\{\{node (?:\S*/)?([^}\s]+)\}\}|Detected at node '?(?:\S*/)?([^'\s]+)")


class Crash(Plugin):
    """The model raises an exception."""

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
        return "the model raises an exception"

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
