"""Runs a copy of the graph that gives its inner tensors, and does with less if that fails."""

from collections.abc import Callable, Iterator

import numpy as np

from tensorfuzz import Arrays, Risk, Trace
from tensorfuzz.models.onnx.graph import Graph
from tensorfuzz.models.onnx.nesting import exposing
from tensorfuzz.models.onnx.session import GraphRunner
from tensorfuzz.models.onnx.taps import Taps
from tensorfuzz.sdk import join_traces, row_count

_TAP_BYTES = 2**24
_RISKS = frozenset({"risks"})


class Tapping:
    def __init__(
        self,
        graph: Graph,
        open_session: Callable[[bytes], GraphRunner],
        note: Callable[[str], None],
    ) -> None:
        self._graph, self._open, self._note = graph, open_session, note
        self._built: dict[frozenset[str], tuple[Taps, GraphRunner | None]] = {}
        self._ambition, self._rows = 2, 1
        """2: all that is asked for. 1: the main graph's risks. 0: nothing."""
        self._measures: dict[str, str] | None = None
        """The risks of the first pass. The engine needs the same ones from every later pass."""

    def trace(self, inputs: Arrays, outputs: Arrays, watch: frozenset[str]) -> Trace:
        """The model itself has run these rows, so it is not at fault if this fails."""
        trace = Trace(outputs, {})
        while self._ambition:
            try:
                sizes, parts = zip(*self._measured(inputs, watch), strict=True)
                trace = join_traces(parts, sizes, outputs)
                break
            except Exception as error:
                lost = (
                    "decisions, loops and branches" if self._ambition == 2 else "risky operations"
                )
                self._note(f"The graph's {lost} cannot be watched: {error!s:.300}")
                self._ambition, self._built = self._ambition - 1, {}
        if self._measures is None:
            self._measures = {name: risk.measure for name, risk in trace.risks.items()}
        far, never = np.full(count := row_count(inputs), np.inf), np.zeros(count, bool)
        risks = {
            name: trace.risks.get(name) or Risk(headroom=far, reached=never, measure=measure)
            for name, measure in self._measures.items()
        }
        return Trace(outputs, risks, trace.decisions)

    def _measured(self, inputs: Arrays, watch: frozenset[str]) -> Iterator[tuple[int, Trace]]:
        """The tapped tensors are all held at once, so few rows go at a time."""
        taps, session = self._taps(watch if self._ambition == 2 else watch & _RISKS)
        done, count = 0, row_count(inputs)
        if session is None:
            yield count, Trace({}, {})
        while session and done < count:
            size = min(self._graph.batch_size or self._rows, count - done)
            values = session.run(
                self._graph.typed({n: c[done : done + size] for n, c in inputs.items()})
            )
            held = sum(each.nbytes for each in values.values())
            self._rows = max(1, _TAP_BYTES * size // max(1, held))
            done += size
            yield size, taps.measure(values, size)

    def _taps(self, watch: frozenset[str]) -> tuple[Taps, GraphRunner | None]:
        if watch not in self._built:
            taps = Taps(self._graph, watch, self._ambition == 2, self._note)
            alike = (s for t, s in self._built.values() if t.wanted == taps.wanted)
            session = next(alike, None)
            if taps.wanted and not session:
                session = self._open(exposing(self._graph.model, taps.wanted))
            self._built[watch] = taps, session
        return self._built[watch]
