"""Calls one model: feeds it its columns, fits its batch size and checks what comes back."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorfuzz_core.execution.adapter import Adapter
from tensorfuzz_core.execution.traces import join_traces, take_trace
from tensorfuzz_core.execution.watch import Watch
from tensorfuzz_core.host.adaptation import Adaptation
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.spec.arrays import (
    Array,
    Arrays,
    as_column,
    concatenate,
    flat,
    frozen,
    is_ragged,
    ragged,
    read_only,
    row_count,
    take,
)
from tensorfuzz_core.spec.descriptions import ModelInfo, Processor
from tensorfuzz_core.spec.errors import ConfigError, TensorFuzzError, summarize
from tensorfuzz_core.spec.exchange import Risk, Trace
from tensorfuzz_core.spec.shapes import places_before


class _UnusableOutputError(TensorFuzzError):
    """A model gave what the engine cannot read. At an untried size, that is the model's doing."""


class OddResultError(Exception):
    """One row's outputs are unlike the others'. That is the model's own error, so a run goes on."""


class Runner:
    def __init__(
        self, component: Component, adaptation: Adaptation, adapters: Sequence[Component]
    ) -> None:
        self.component = component
        own = component.call("describe") or ModelInfo()
        if not isinstance(own, ModelInfo):
            raise component.fault("must return a ModelInfo from describe().")
        self.own, self.adaptation, self._adapters = own, adaptation, adapters
        self.borrow(None)
        self.binding: Mapping[str, str] = {}
        self.layers: tuple[str, ...] = ()
        self.watch = Watch.NOTHING
        """The most that this model is asked to report."""
        self._ranks: dict[str, int] = {}
        self.gave_values = False
        self._stand_in: Callable[[Arrays], Any] | None = None
        self._is_text: dict[str, bool] = {}
        self.takes_one_row = own.takes_one_row
        self.other_names: Mapping[str, str] = {}
        """What the other model of the pair calls each output."""

    @property
    def summary(self) -> str:
        return self.component.name + (f" ({self.info.mode})" if self.info.mode else "")

    def apart(self, predict: Callable[[Arrays], Any] | None = None) -> "Runner":
        """Return one that is fed and read alike, but whose results set no form for this one's.

        `predict` takes the place of the back end's.
        """
        other = copy.copy(self)
        other.layers, other._ranks, other._stand_in = (), {}, predict
        return other

    def borrow(self, processor: Processor | None) -> None:
        self.adapter: Adapter = Adapter(
            self.adaptation, self.own, self.component.title, self._adapters, processor
        )
        self.info: ModelInfo = self.adapter.info

    def attempt(self, row: Arrays) -> Arrays | str:
        """Return a row's outputs, or what the model did instead. Our own errors come through."""
        try:
            with np.errstate(all="ignore"):
                return self.run(row).outputs
        except (_UnusableOutputError, OddResultError) as error:
            return f"gave outputs that cannot be read: {error}"
        except TensorFuzzError:
            raise
        except SystemExit as stop:
            raise self.component.fault(f"tried to exit: {summarize(stop)}") from stop
        except Exception as error:
            return f"raised {summarize(error, 200)}"

    def run(self, columns: Arrays, watch: Watch = Watch.NOTHING) -> Trace:
        """Run a batch. An exception other than a TensorFuzzError is the model's own."""
        inputs = self._inputs(columns)
        if (groups := self._unpadded(inputs)) is None:
            return self._run(inputs, watch)
        traces = [self._run(take(inputs, rows), watch) for rows in groups]
        return take_trace(join_traces(traces), places_before(groups))

    def run_together(self, columns: Arrays) -> Arrays:
        """Return the last row's outputs, with as many of the rows before it as one call takes."""
        most = None if self.info.coupling else self.info.max_batch_size
        inputs = take(self._inputs(columns), slice(-(self._rows_in_a_call(most) or 0), None))
        if (size := self.info.batch_size) is not None:  # Copies of the first row fill the batch.
            inputs = take(inputs, np.arange(row_count(inputs) - size, row_count(inputs)).clip(0))
        return take(self._run_batch(inputs, Watch.NOTHING).outputs, slice(-1, None))

    def thresholds(self, columns: Arrays) -> Arrays:
        if self.adaptation.preprocess or self.adapter.processor:
            return {}
        found = self.component.call("thresholds", inputs=self._inputs(columns)) or {}
        return {self.binding[name]: np.asarray(values, float) for name, values in found.items()}

    def _unpadded(self, inputs: Arrays) -> list[Array] | None:
        """Return groups of rows that need no padding, if the processor would pad."""
        if not ((processor := self.adapter.processor) and processor.lengths):
            return None
        lengths, groups = processor.lengths(inputs), list[Array]()
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            most = processor.most_rows(int(length)) if processor.most_rows else len(rows)
            groups += np.split(rows, range(most, len(rows), most))
        return groups

    def _run(self, inputs: Arrays, watch: Watch) -> Trace:
        batches, is_first = self._batches(row_count(inputs)), not self._ranks
        traces = [self._run_batch(take(inputs, rows), watch) for rows, _ in batches]
        if is_first and not self._stand_in:  # Some models show this only by running.
            self.takes_one_row |= (self.component.call("describe") or self.own).takes_one_row
        if self.info.batch_size is not None:
            traces = [take_trace(t, real) for t, (_, real) in zip(traces, batches, strict=True)]
        return traces[0] if len(traces) == 1 else join_traces(traces)

    def gradient(
        self, columns: Arrays, outputs: Arrays, risks: Arrays, decisions: Arrays
    ) -> Arrays | None:
        if not self.adapter.passes_gradients:
            return None
        inputs, parts = self._inputs(columns), []
        for rows, real in self._batches(row_count(columns)):
            batch = self.adapter.inputs(take(inputs, rows))
            part = self.component.call(
                "gradient",
                inputs=batch,
                layers=self.layers,
                output_weights=self.adapter.weights(take(outputs, rows)),
                risk_weights=take(risks, rows),
                decision_weights=take(decisions, rows),
            )
            if part is None:
                return None
            if not isinstance(part, Mapping) or any(
                name not in batch or np.shape(slope) != batch[name].shape
                for name, slope in part.items()
            ):
                raise self.component.fault("must return gradients shaped like its inputs.")
            by_input = {name: np.asarray(slope) for name, slope in part.items()}
            if not (slopes := self.adapter.slopes(take(inputs, rows), by_input)):
                return None
            parts.append({self.binding[name]: slope[real] for name, slope in slopes.items()})
        return concatenate(parts)

    def explain(self, columns: Arrays, outputs: Sequence[str]) -> dict[str, str] | None:
        causes = dict[str, str]()
        for inputs in self._fed(columns):
            found = self.component.call_unguarded(
                "explain",
                inputs=inputs,
                layers=self.layers,
                outputs=tuple(map(self.adapter.own_name, outputs)),
            )
            if found is None:
                return None
            if not isinstance(found, Mapping):
                raise self.component.fault("must return a mapping of names to text from explain().")
            causes |= {str(place): str(text) for place, text in found.items()}
        return causes

    def verify(self, columns: Arrays) -> None:
        if self.component.has("verify"):
            self.component.call("verify", batches=list(self._fed(columns)))

    def remark(self, row: Arrays) -> str | None:
        if not self.component.has("remark"):
            return None
        text = self.component.call("remark", inputs=next(self._fed(row)))
        return None if text is None else str(text)

    def _fed(self, columns: Arrays) -> Iterator[Arrays]:
        """Yield batches as the back end takes them."""
        for rows, _ in self._batches(row_count(columns)):
            yield self.adapter.inputs(take(self._inputs(columns), rows))

    def every_layer(self, row: Arrays) -> Arrays:
        """Return one row's hidden layers and then its outputs, as the back end gives them."""
        inputs = next(self._fed(row))
        result = self.component.call_unguarded("predict", inputs=inputs, layers=self.info.layers)
        named = result if isinstance(result, Mapping) else {"output": result}
        names = [name for name in named if name not in self.info.diagnostics]
        names.sort(key=lambda name: name not in self.info.layers)
        tensors, batch = {str(n): as_column(named[n]).copy() for n in names}, (row_count(inputs),)
        return {n: each[0, ...] if each.shape[:1] == batch else each for n, each in tensors.items()}

    def _inputs(self, columns: Arrays) -> Arrays:
        return frozen({name: columns[column] for name, column in self.binding.items()})

    def _rows_in_a_call(self, most: int | None) -> int | None:
        limits = (self.info.batch_size, most, int(self.takes_one_row))
        return min(filter(None, limits), default=None)

    def _batches(self, count: int) -> list[tuple[Array | slice, slice]]:
        """Return the rows of each call, and which of its results are not padding."""
        size, step = self.info.batch_size, self._rows_in_a_call(self.info.max_batch_size)
        if step is None:
            return [(slice(None), slice(None))]
        spans = [(start, min(start + step, count)) for start in range(0, count, step)]
        if size is None:
            return [(slice(start, end), slice(None)) for start, end in spans]
        # A short batch is padded with copies of its last row.
        return [(np.arange(a, a + size).clip(max=end - 1), slice(end - a)) for a, end in spans]

    def _run_batch(self, inputs: Arrays, watch: Watch) -> Trace:
        # After the split, so that a tokeniser pads a row that runs alone as it would alone.
        fed, count = self.adapter.inputs(inputs), row_count(inputs)
        if self._stand_in:
            return Trace(self._outputs(self._stand_in(fed), fed, inputs), {})
        if not (watch and self.component.has("trace")):
            outputs = self.component.call_unguarded("predict", inputs=fed, layers=self.layers)
            return Trace(self._outputs(outputs, fed, inputs), {})
        trace = self.component.call_unguarded(
            "trace", inputs=fed, layers=self.layers, watch=watch.names
        )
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
        decisions = {
            str(name): replace(
                each,
                distances=flat(self.component.rows(each.distances, count, "distances", axes=2)),
            )
            for name, each in trace.decisions.items()
            if watch & ~Watch.RISKS
        }
        return Trace(self._outputs(trace.outputs, fed, inputs), risks, decisions)

    def _outputs(self, result: Any, fed: Arrays, inputs: Arrays) -> Arrays:
        if missed := [n for n in self.layers if not isinstance(result, Mapping) or n not in result]:
            raise ConfigError(f"The layer {missed[0]!r} gave no tensor when the model ran.")
        named = dict(result) if isinstance(result, Mapping) else {"output": result}
        for name, value in named.items():
            # NumPy cannot store such a type, but the objectives must know of its coarseness.
            if isinstance(value, np.ndarray) and value.dtype.type.__module__ == "ml_dtypes":
                self.info = replace(self.info, precision=value.dtype.name)
                named[name] = as_column(value)
        made = self.adapter.postprocessed(named, inputs=fed, layers=self.layers)
        count = row_count(inputs)
        try:
            given = {
                str(name): self.component.rows(value, count, f"the output {name!r}", may_vary=True)
                for name, value in made.items()
            }
        except TensorFuzzError as error:
            raise _UnusableOutputError(str(error)) from error
        outputs = self.adapter.outputs(
            given, inputs=fed, columns=inputs, layers=self.layers, partners=self.other_names
        )
        self._check_form(outputs)
        # Copies, since a runtime may write its next batch into the same buffers.
        return frozen({name: _copy(outputs[name]) for name in self._ranks})

    def _check_form(self, outputs: Arrays) -> None:
        self.gave_values |= any(output.size for output in outputs.values())
        if not outputs:
            raise self.component.fault("returned no values, so there is nothing to check.")
        plain = {n: o[0][None] if is_ragged(o) else o for n, o in outputs.items()}
        ranks = {name: output.ndim - 1 for name, output in plain.items()}
        for name, output in plain.items():
            if self._is_text.setdefault(name, is_text := output.dtype.kind == "T") != is_text:
                raise self.component.fault(
                    f"returned text for the output {name!r} on some rows and numbers on others, "
                    "so it cannot be checked. The option `postprocess` can convert it."
                )
        self._ranks = self._ranks or ranks
        if ranks != self._ranks:
            raise OddResultError(
                f"{self.component.title} returned rows with these numbers of axes: {ranks}, and "
                f"before that {self._ranks}. Its outputs may vary in size, but must keep their "
                "names and their axes. The option `postprocess` can see to that."
            )


def _copy(output: Array) -> Array:
    return ragged(row.copy() for row in output) if is_ragged(output) else output.copy()
