"""Runs a copy of the graph that gives its inner tensors."""

from collections.abc import Callable, Iterator

from tensorfuzz import Arrays, Trace
from tensorfuzz.models.onnx.graph import Graph
from tensorfuzz.models.onnx.nesting import exposing
from tensorfuzz.models.onnx.session import GraphRunner
from tensorfuzz.models.onnx.taps import Taps
from tensorfuzz.sdk import Ladder, join_traces, row_count

_TAP_BYTES = 2**24


class Tapping:
    def __init__(
        self,
        graph: Graph,
        open_session: Callable[[bytes], GraphRunner],
        note: Callable[[str], None],
    ) -> None:
        self._graph, self._open, self._note = graph, open_session, note
        self._ladder = Ladder(note)
        self._built: dict[tuple[frozenset[str], bool], tuple[Taps, GraphRunner | None]] = {}
        self._rows = 1

    def trace(self, inputs: Arrays, outputs: Arrays, watch: frozenset[str]) -> Trace:
        def tapped(allowed: frozenset[str]) -> Trace:
            sizes, parts = zip(*self._measured(inputs, allowed), strict=True)
            return join_traces(parts, sizes, outputs)

        return self._ladder.trace(inputs, watch, tapped, lambda: outputs)

    def _measured(self, inputs: Arrays, watch: frozenset[str]) -> Iterator[tuple[int, Trace]]:
        """The tapped tensors are all held at once, so few rows go at a time."""
        taps, session = self._taps(watch)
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
        # Loops and branches must be rewritten to be tapped, so they go with the decisions.
        nested = self._ladder.has_decisions
        if (watch, nested) not in self._built:
            if not nested:
                self._note("Only the main graph is watched, and none of its loops or branches.")
                self._built = {}
            taps = Taps(self._graph, watch, nested, self._note)
            alike = (s for t, s in self._built.values() if t.wanted == taps.wanted)
            session = next(alike, None)
            if taps.wanted and not session:
                session = self._open(exposing(self._graph.model, taps.wanted))
            self._built[watch, nested] = taps, session
        return self._built[watch, nested]
