"""Calls one model: feeds it its columns, fits its batch size and checks what comes back."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tensorfuzz_core.arrays import Array, Arrays, concatenate, frozen, read_only, row_count, take
from tensorfuzz_core.component import Component
from tensorfuzz_core.descriptions import ModelInfo
from tensorfuzz_core.exchange import Risk, Trace
from tensorfuzz_core.seeds import bind


class Runner:
    def __init__(self, component: Component) -> None:
        self.component = component
        self.info: ModelInfo = component.call("describe") or ModelInfo()
        if not isinstance(self.info, ModelInfo):
            raise component.fault("must return a ModelInfo from describe().")
        self.binding: Mapping[str, str] = {}
        self.layers: tuple[str, ...] = ()
        self._row_shapes: dict[str, tuple[int, ...]] | None = None

    @property
    def summary(self) -> str:
        return self.component.name + (f" ({self.info.mode})" if self.info.mode else "")

    def bind(self, seeds: Arrays, listed: Collection[str]) -> None:
        self.binding = bind(seeds, self.info, listed, self.component.title)

    def run(self, columns: Arrays, tapped: bool) -> Trace:
        """Run a batch. An exception other than a TensorFuzzError is the model's own."""
        inputs, count = self._inputs(columns), row_count(columns)
        traces = [self._run_batch(take(inputs, rows), tapped) for rows in self._batches(count)]
        if self.info.batch_size is None:
            return traces[0]
        return take_trace(join_traces(traces), slice(count))

    def gradient(self, columns: Arrays, outputs: Arrays, risks: Arrays) -> Arrays | None:
        inputs, count, parts = self._inputs(columns), row_count(columns), []
        for rows in self._batches(count):
            batch = take(inputs, rows)
            part = self.component.call(
                "gradient",
                inputs=batch,
                layers=self.layers,
                output_weights=take(outputs, rows),
                risk_weights=take(risks, rows),
            )
            if part is None:
                return None
            if not isinstance(part, Mapping) or any(
                name not in batch or np.shape(slope) != batch[name].shape
                for name, slope in part.items()
            ):
                raise self.component.fault("must return gradients shaped like its inputs.")
            parts.append({self.binding[name]: np.asarray(slope) for name, slope in part.items()})
        return take(concatenate(parts), slice(count))

    def explain(self, columns: Arrays) -> str | None:
        cause = self.component.call("explain", inputs=self._inputs(columns))
        return None if cause is None else str(cause)

    def _inputs(self, columns: Arrays) -> Arrays:
        return frozen({name: columns[column] for name, column in self.binding.items()})

    def _batches(self, count: int) -> list[Array | slice]:
        if (size := self.info.batch_size) is None:
            return [slice(None)]
        # A short batch is padded with copies of its last row.
        starts = range(0, count, size)
        return [np.arange(start, start + size).clip(max=count - 1) for start in starts]

    def _run_batch(self, inputs: Arrays, tapped: bool) -> Trace:
        count = row_count(inputs)
        if not (tapped and self.component.has("trace")):
            outputs = self.component.call_unguarded("predict", inputs=inputs, layers=self.layers)
            return Trace(self._checked(outputs, count), {})
        trace = self.component.call_unguarded("trace", inputs=inputs, layers=self.layers)
        if not isinstance(trace, Trace):
            raise self.component.fault("must return a Trace from trace().")
        risks = {
            name: Risk(
                headroom=read_only(self.component.rows(risk.headroom, count, "headroom", axes=1)),
                reached=read_only(self.component.mask(risk.reached, count, "`reached`")),
                measure=risk.measure,
            )
            for name, risk in trace.risks.items()
        }
        return Trace(self._checked(trace.outputs, count), risks)

    def _checked(self, result: Any, count: int) -> Arrays:
        named = result if isinstance(result, Mapping) else {"output": result}
        outputs = {
            str(name): self.component.rows(value, count, f"the output {name!r}")
            for name, value in named.items()
        }
        if not any(output.size for output in outputs.values()):
            raise self.component.fault("returned no values, so there is nothing to check.")
        shapes = {name: output.shape[1:] for name, output in outputs.items()}
        self._row_shapes = self._row_shapes or shapes
        if shapes != self._row_shapes:
            raise self.component.fault(
                f"returned rows shaped {shapes}, and before that {self._row_shapes}. "
                "Its outputs must keep their names, and their shapes after the batch axis."
            )
        # Copies, since a runtime may write its next batch into the same buffers.
        return frozen({name: outputs[name].copy() for name in self._row_shapes})


def take_trace(trace: Trace, rows: Array | slice) -> Trace:
    risks = {
        name: Risk(headroom=risk.headroom[rows], reached=risk.reached[rows], measure=risk.measure)
        for name, risk in trace.risks.items()
    }
    return Trace(take(trace.outputs, rows), risks)


def join_traces(traces: list[Trace]) -> Trace:
    risks = {
        name: Risk(
            headroom=np.concatenate([trace.risks[name].headroom for trace in traces]),
            reached=np.concatenate([trace.risks[name].reached for trace in traces]),
            measure=risk.measure,
        )
        for name, risk in traces[0].risks.items()
    }
    return Trace(concatenate([trace.outputs for trace in traces]), risks)


def blank_trace(like: Trace, count: int) -> Trace:
    """Return a stand-in for rows on which the model raised."""
    outputs = {n: np.zeros((count, *c.shape[1:]), c.dtype) for n, c in like.outputs.items()}
    risks = {
        name: Risk(
            headroom=np.full(count, np.inf), reached=np.zeros(count, bool), measure=r.measure
        )
        for name, r in like.risks.items()
    }
    return Trace(frozen(outputs), risks)
