"""The back end for any function, `tf.function` included."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import PrivateAttr

from tensorfuzz import (
    Arrays,
    ConfigError,
    InputSpec,
    ModelInfo,
    TensorFuzzError,
    Trace,
    Visit,
    hookimpl,
)
from tensorfuzz.models.numerics.branches import Branches
from tensorfuzz.models.numerics.compilers import eagerly, is_compiled
from tensorfuzz.models.numerics.decision_log import DecisionLog, numpy_tensors
from tensorfuzz.models.numerics.decisions import Decider
from tensorfuzz.models.numerics.dynamo import Caches, always_compiled
from tensorfuzz.models.numerics.eager import eager_causes
from tensorfuzz.models.numerics.eager_inspector import EagerInspector
from tensorfuzz.models.numerics.epsilons import own_type
from tensorfuzz.models.tensorflow.back_end import TensorFlowBackEnd
from tensorfuzz.sdk import (
    Batcher,
    Ladder,
    Signature,
    as_array,
    join_traces,
    name_outputs,
    row_count,
    single_rows,
    without_batch_axis,
)
from tensorfuzz.sdk.inspection import Inspector


class PythonFunction(TensorFlowBackEnd):
    """A function that is given each column whose name is one of its parameters."""

    function: Callable[..., Any]
    """A live one, or `file.py:name`."""
    batched: bool = True
    """False: a call takes one example, with no batch axis, and may return any shapes."""

    _signature: Signature = PrivateAttr()
    _is_graph: bool = False
    _has_returned: bool = False
    _split_lists: bool | None = None
    _batcher: Batcher = PrivateAttr()
    _ladder: Ladder = PrivateAttr()
    _branches: Branches | None = None
    _has_compiled_parts: bool = False
    _caches: Caches | None = None
    _calls: list[tuple[int, DecisionLog]] | None = None
    """While branches are watched: each call's count of rows, and what it showed."""

    @hookimpl
    def describe(self) -> ModelInfo:
        inputs = self._signature.inputs and {
            name: replace(self._input_spec(name), required=each.required)
            for name, each in self._signature.inputs.items()
        }
        mode = self._mode("tf.function") if self._is_graph else ""
        return ModelInfo(
            inputs=inputs,
            batch_size=self._fixed_batch_size(),
            takes_one_row=self._batcher.takes_one_row,
            mode=mode,
        )

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...] = ()) -> Arrays:
        if (size := self._fixed_batch_size() or 1) == 1:
            return self._batcher(inputs)
        outputs = self._run(inputs)
        if all(output.shape[:1] == (size,) for output in outputs.values()):
            return outputs
        raise ConfigError(f"A function with a fixed batch of {size} must return a value a row.")

    @hookimpl
    def trace(self, inputs: Arrays, layers: tuple[str, ...], watch: frozenset[str]) -> Trace:
        if not self._is_graph:
            return self._trace_branches(inputs, watch)
        graph, outputs = self._graph(inputs, ()), self.predict(inputs)
        if not self._batcher.one_at_a_time:
            return graph.trace(inputs, watch, lambda _: outputs)
        count = row_count(inputs)
        pairs = zip(single_rows(inputs, count), single_rows(outputs, count), strict=True)
        rows = [graph.trace(row, watch, lambda _, given=given: given) for row, given in pairs]  # type: ignore[misc]
        return join_traces(rows, [1] * count, outputs)

    @hookimpl
    def gradient(
        self,
        inputs: Arrays,
        layers: tuple[str, ...],
        output_weights: Arrays,
        risk_weights: Arrays,
        decision_weights: Arrays,
    ) -> Arrays | None:
        if not self._is_graph:
            return None
        graph = self._graph(inputs, ())
        return self._batcher.slopes(
            graph.gradient, inputs, output_weights, risk_weights, decision_weights
        )

    @hookimpl
    def explain(
        self, inputs: Arrays, layers: tuple[str, ...], outputs: tuple[str, ...]
    ) -> Mapping[str, str] | None:
        if not self._is_graph:
            return eager_causes(lambda: self._run(inputs), outputs, list(_watchers()))
        return super().explain(inputs, layers, outputs)

    @hookimpl
    def in_float64(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        if self._is_graph:
            return self._batcher.through(partial(super().in_float64, layers=layers), inputs)
        doubled = {n: c.astype(float) if c.dtype.kind == "f" else c for n, c in inputs.items()}
        with _doubling_torch(own_type(inputs)):
            return self._batcher.through(self._run, doubled)

    @hookimpl
    def inspector(self) -> Inspector | None:
        if self._is_graph:
            return super().inspector()
        if "torch" not in sys.modules:
            return EagerInspector(self._invoke, [])
        from tensorfuzz.models.torch.integers import IntegerWatcher

        return EagerInspector(self._invoke, [IntegerWatcher])

    @hookimpl
    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        return self._batcher.through(partial(super().walk, weights=weights, visit=visit), inputs)

    @hookimpl
    def close(self) -> None:
        super().close()
        if self._caches:
            self._caches.release()

    def _is_compiled(self) -> bool:
        # A tf.function holds the user's code under this name.
        return is_compiled([self.function, getattr(self.function, "python_function", None)])

    def _trace_branches(self, inputs: Arrays, watch: frozenset[str]) -> Trace:
        if "risks" in watch:
            self._context.note("Only a tf.function has risky operations that can be watched.")
        if "decisions" not in self._ladder.allowed(watch):
            return Trace(self.predict(inputs), {})
        is_first = self._branches is None
        if is_first:
            self._branches = Branches([self.function], self._context.note)
        self._calls = calls = list[tuple[int, DecisionLog]]()
        try:
            outputs = self.predict(inputs)
        except Exception as error:
            if not (is_first and self._branches):
                raise
            # Such as a function that compiles its own code. If it is at fault itself, this raises.
            self._calls = None
            outputs = self.predict(inputs)
            self._ladder.give_up(watch, error)
            return Trace(outputs, {})
        finally:
            self._calls = None
        if self._has_compiled_parts:  # Those ran eagerly to be watched.
            outputs = self.predict(inputs)
        count = row_count(inputs)
        # Some calls only find out whether the results have a batch axis.
        calls = [c for c in calls if c[0] == 1 or (count > 1 and not self._batcher.one_at_a_time)]
        sizes = [size for size, _ in calls]
        traces = [Trace({}, {}, each.decisions(self._batcher.one_at_a_time)) for _, each in calls]
        return join_traces(traces, sizes, outputs) if sum(sizes) == count else Trace(outputs, {})

    def _watched(self, columns: Arrays) -> Any:
        if self._calls is None or not self._branches:
            with eagerly() if self.eager else always_compiled():
                return self._invoke(columns)
        decider = Decider(numpy_tensors(count := row_count(columns)), {"decisions"})
        uncompiled = eagerly() if self._has_compiled_parts or self.eager else nullcontext()
        with self._branches.watched(decider), uncompiled:
            result = self._invoke(columns)
        self._calls.append((count, decider.log))
        return result

    def _load(self) -> None:
        self._branches, self._has_compiled_parts = None, self._is_compiled()
        self._ladder = Ladder(self._context.note, enabled=self.risky_operations)
        self._caches = Caches(self._has_compiled_parts)
        # A tf.function cannot exist unless TensorFlow has been imported.
        tf = sys.modules.get("tensorflow")
        self._is_graph = tf is not None and isinstance(
            self.function, tf.types.experimental.Callable
        )
        if not self._is_graph and (
            self.watch_gradients or self.device or self.optimize is not True
        ):
            raise ConfigError(
                "watch_gradients, optimize and device need a function under @tf.function."
            )
        self._signature = Signature(getattr(self.function, "python_function", self.function))
        if tf is not None and self._is_graph:
            specs = getattr(self.function, "input_signature", None) or ()
            declared = dict(zip(self._signature.inputs or (), specs, strict=False))
            self._declared = {n: s for n, s in declared.items() if isinstance(s, tf.TensorSpec)}
            if not self.batched:
                self._declared = {
                    n: tf.TensorSpec(tf.TensorShape([1]).concatenate(s.shape), s.dtype)
                    for n, s in self._declared.items()
                }
        self._split_lists, self._has_returned = None, False
        self._batcher = Batcher(self._run, self._context.note, batched=self.batched)

    def _input_spec(self, name: str) -> InputSpec:
        if name not in self._declared:
            return InputSpec()
        from tensorfuzz.models.tensorflow.program import input_spec

        return input_spec(self._declared[name].shape, self._declared[name].dtype)

    def _run(self, inputs: Arrays) -> Arrays:
        if self._is_graph:
            graph = self._graph(inputs, ())
            # Exactly as the user calls it, except where each new batch size would trace it again.
            plain = self.optimize is True and not (self.watch_gradients or self.eager)
            direct = plain and (self._declared or row_count(inputs) == 1)
            return graph.run_directly(inputs) if direct else graph.predict(inputs)
        # Copies, because `x -= mean` is a normal thing for a function to do.
        result = self._watched({name: column.copy() for name, column in inputs.items()})
        if self._split_lists is None:  # The first call has one row, so a longer list is not rows.
            self._split_lists = isinstance(result, list) and len(result) > 1
        outputs = {n: as_array(n, v) for n, v in name_outputs(result, self._split_lists).items()}
        if not outputs:
            # If other rows have given results, it is this row that fails, and not the run.
            kind = ValueError if self._has_returned else TensorFuzzError
            raise kind("The model returned nothing. Is a return statement missing?")
        self._has_returned = True
        return outputs

    def _call(self, tensors: Mapping[str, Any], layers: tuple[str, ...]) -> Mapping[str, Any]:
        return name_outputs(self._invoke(tensors))

    def _invoke(self, columns: Mapping[str, Any]) -> Any:
        columns = without_batch_axis(columns, () if self.batched else columns)
        return self._signature.call(self.function, columns)


def _doubling_torch(precision: str) -> AbstractContextManager[Any]:
    """A function of arrays may hand them to a PyTorch module, whose weights are float32."""
    if "torch" not in sys.modules:
        return nullcontext()
    from tensorfuzz.models.torch.doubling import Doubling

    return Doubling(precision)


def _watchers() -> Iterator[Any]:
    """A framework that has not been imported is not in use."""
    if "tensorflow" in sys.modules:
        from tensorfuzz.models.tensorflow.causes import EagerWatcher

        yield EagerWatcher
    if "torch" in sys.modules:
        from tensorfuzz.models.torch.causes import Watcher

        yield Watcher
