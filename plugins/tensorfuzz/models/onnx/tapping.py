"""Runs a copy of the graph that gives its inner tensors."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from operator import ge

from tensorfuzz import Arrays, Trace
from tensorfuzz.models.onnx.graph import Graph
from tensorfuzz.models.onnx.nesting import MAIN, exposing
from tensorfuzz.models.onnx.session import GraphRunner
from tensorfuzz.models.onnx.taps import Taps
from tensorfuzz.sdk import Ladder, join_traces, row_count

_TAP_BYTES = 2**24
_ONE_PASS_BYTES = 2**28  # Worth more memory, since it halves the time.


class Tapping:
    def __init__(
        self,
        graph: Graph,
        open_session: Callable[[bytes], GraphRunner],
        note: Callable[[str], None],
        open_if_same: Callable[[bytes, Arrays], GraphRunner | None] | None,
    ) -> None:
        """`open_if_same` gives a session only if it runs these rows with the file's own kernels."""
        self._open_if_same = open_if_same
        self._same: list[GraphRunner] = []
        self._row_bytes = defaultdict[GraphRunner, dict[tuple[int, ...], int]](dict)
        """What a session's tapped tensors have taken for a row, by the sides of its inputs."""
        self._graph, self._open, self._note = graph, open_session, note
        self._ladder = Ladder(note)
        self._built: dict[tuple[frozenset[str], bool], tuple[Taps, GraphRunner | None]] = {}

    def in_one_pass(self, inputs: Arrays, watch: frozenset[str]) -> Trace | None:
        """Return the file's own outputs with the taps, or None if that takes two passes."""
        key, count = (self._ladder.allowed(watch), self._ladder.has_decisions), row_count(inputs)
        taps, session = self._built.get(key, (None, None))
        if not (taps and session and session in self._same):
            return None
        # The batch is never split, since a fault may need its other rows.
        if count > self._rows_within(_ONE_PASS_BYTES, session, inputs):
            return None
        with suppress(Exception):  # Two passes then show whether the model or the taps raised.
            values = self._run(session, inputs)
            outputs = {name: values[name] for name in self._graph.outputs}
            trace = replace(taps.measure(values, count), outputs=outputs)
            return self._ladder.trace(inputs, watch, lambda _: trace, lambda: outputs)
        return None

    def trace(self, inputs: Arrays, outputs: Arrays, watch: frozenset[str]) -> Trace:
        def tapped(allowed: frozenset[str]) -> Trace:
            sizes, parts = zip(*self._measured(inputs, allowed), strict=True)
            return join_traces(parts, sizes, outputs)

        return self._ladder.trace(inputs, watch, tapped, lambda: outputs)

    def _measured(self, inputs: Arrays, watch: frozenset[str]) -> Iterator[tuple[int, Trace]]:
        """The tapped tensors are all held at once, so few rows go at a time."""
        taps, session = self._taps(watch, inputs)
        done, count = 0, row_count(inputs)
        if session is None:
            yield count, Trace({}, {})
        while session and done < count:
            most = self._graph.batch_size or self._rows_within(_TAP_BYTES, session, inputs)
            size = min(most, count - done)
            values = self._run(session, {n: c[done : done + size] for n, c in inputs.items()})
            done += size
            yield size, taps.measure(values, size)

    def _run(self, session: GraphRunner, rows: Arrays) -> Arrays:
        values = session.run(self._graph.typed(rows))
        held = sum(each.nbytes for each in values.values())
        self._row_bytes[session][_sides(rows)] = max(1, held // row_count(rows))
        return values

    def _rows_within(self, room: int, session: GraphRunner, inputs: Arrays) -> int:
        """Only rows at least as large tell what these take. Attention grows by the square."""
        sides, known = _sides(inputs), self._row_bytes[session].items()
        larger = (held for other, held in known if all(map(ge, other, sides)))
        return max(1, room // min(larger, default=room))

    def _session(self, taps: Taps, inputs: Arrays) -> GraphRunner:
        graph = self._graph
        if self._open_if_same and taps.wanted.keys() == {MAIN}:
            both = {MAIN: tuple(dict.fromkeys([*graph.outputs, *taps.wanted[MAIN]]))}
            first = graph.typed({n: c[: graph.batch_size or 1] for n, c in inputs.items()})
            if session := self._open_if_same(exposing(graph.model, both), first):
                self._same.append(session)
                return session
        return self._open(exposing(graph.model, taps.wanted))

    def _taps(self, watch: frozenset[str], inputs: Arrays) -> tuple[Taps, GraphRunner | None]:
        # Loops and branches must be rewritten to be tapped, so they go with the decisions.
        nested = self._ladder.has_decisions
        if (watch, nested) not in self._built:
            if not nested:
                self._note("Only the main graph is watched, and none of its loops or branches.")
                self._built, self._same = {}, []
                self._row_bytes.clear()
            taps = Taps(self._graph, watch, nested, self._note)
            alike = (s for t, s in self._built.values() if t.wanted == taps.wanted)
            session = next(alike, None)
            if taps.wanted and not session:
                session = self._session(taps, inputs)
            self._built[watch, nested] = taps, session
        return self._built[watch, nested]


def _sides(rows: Arrays) -> tuple[int, ...]:
    return tuple(side for column in rows.values() for side in column.shape[1:])
