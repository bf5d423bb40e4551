"""Runs a TensorFlow computation: plainly, with its risky operations tapped, or backwards."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuzz import Array, Arrays, Trace
from tensorfuzz.models.common.weight_gradients import attribute_weight_gradients
from tensorfuzz.models.numerics.eager import eager_causes
from tensorfuzz.models.tensorflow.causes import EagerWatcher, GraphCauses
from tensorfuzz.models.tensorflow.doubling import Doubling
from tensorfuzz.models.tensorflow.gradient_outputs import with_gradients
from tensorfuzz.models.tensorflow.inspector import TensorFlowInspector
from tensorfuzz.models.tensorflow.program import Program, Tensors, to_tensor
from tensorfuzz.models.tensorflow.replay import has_xla, types_within, without_xla
from tensorfuzz.models.tensorflow.state import State, writes_variables
from tensorfuzz.models.tensorflow.tapping import NoGradientError, Tapping
from tensorfuzz.models.tensorflow.walk import Walk
from tensorfuzz.sdk import Ladder, as_array, row_count

_RISKS = frozenset({"risks"})


@dataclass(frozen=True, kw_only=True)
class Settings:
    optimize: bool
    also_as_written: bool
    """Where the optimiser hides a NaN or infinity, give the row as the plain graph does."""
    eager: bool
    risky_operations: bool
    watch_gradients: bool
    unquantised: Callable[[], AbstractContextManager[Mapping[Any, Array]]]
    note: Callable[[str], None]
    variables: Sequence[Any]
    """Those that may change, for a model whose graph cannot be read."""


class GraphModel:
    """`example` is a batch that gives the shapes and types that `declared` leaves open."""

    def __init__(
        self,
        function: Callable[[Tensors], Tensors],
        declared: Tensors,
        example: Arrays,
        settings: Settings,
    ) -> None:
        self._settings, self._given = settings, function
        self._written = with_gradients(function) if settings.watch_gradients else function
        self._function = without_xla(self._written) if settings.eager else self._written
        self._has_xla = False
        self._specs = {name: _spec(column, declared.get(name)) for name, column in example.items()}
        self._tappings: dict[frozenset[str], Tapping] = {}
        self._ladder = Ladder(settings.note, enabled=settings.risky_operations)
        self._needs_decisions = False
        self._has_floats = any(spec.dtype.is_floating for spec in self._specs.values())
        self._program: Program | None = None
        self._forward: Program | None = None
        """Gradients change what the optimiser does, so the outputs come from a graph without."""
        variables = settings.variables
        try:
            self._program = Program(self._function, self._specs)
            graph = self._program.concrete.graph
            self._has_xla = has_xla(graph)
            variables = graph.variables if writes_variables(types_within(graph)) else ()
            if settings.watch_gradients and settings.optimize:
                self._forward = Program(function, self._specs)
        except Exception as error:  # If the model itself is at fault, running it will say so.
            settings.note(
                f"The model cannot be traced for all batch sizes ({_brief(error)}). It is called "
                "directly, without risky operations, gradients or the `optimize` option."
            )
        self.state = State(variables)

    def run_directly(self, inputs: Arrays) -> dict[str, Array]:
        tensors = {name: to_tensor(inputs[name], spec.dtype) for name, spec in self._specs.items()}
        with self.state.kept():
            return {name: as_array(name, each) for name, each in self._function(tensors).items()}

    def _run(self, program: Program, inputs: Arrays, optimize: bool = False) -> dict[str, Array]:
        with self.state.kept():
            return program(inputs, optimize)

    def predict(self, inputs: Arrays) -> dict[str, Array]:
        if self._program is None:
            outputs = self.run_directly(inputs)
        else:
            outputs = self._run(self._program, inputs, self._settings.optimize)
            if self._forward:
                plain = self._run(self._forward, inputs, optimize=True)
                outputs = _unhidden(
                    outputs | plain, {n: outputs[n] for n in plain}, row_count(inputs)
                )
            if self._settings.also_as_written:
                outputs = self._with_written(
                    outputs, self._run(self._program, inputs), row_count(inputs)
                )
        return attribute_weight_gradients(outputs, inputs, self.predict)

    def _with_written(
        self, optimised: dict[str, Array], written: Arrays, count: int
    ) -> dict[str, Array]:
        if (outputs := _unhidden(optimised, written, count)) is not optimised:
            self._settings.note(
                "The graph as written gives a NaN or infinity that TensorFlow's optimiser hides. "
                "To see it yourself, first call "
                'tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True}).'
            )
        return outputs

    def trace(
        self,
        inputs: Arrays,
        watch: frozenset[str],
        predict: Callable[[Arrays], Arrays] | None = None,
    ) -> Trace:
        """Run with taps. Given `predict`, the outputs are those that it returns."""
        # If the taps fail and are tried again, the plain graph still runs only once.
        plain = cache(partial(predict or self.predict, inputs))
        if self._program is None:
            return Trace(plain(), {})
        # Taps change what the optimiser and XLA do, so they must not share its graph.
        is_apart = predict is not None or self._settings.optimize or self._has_xla
        if is_apart:
            plain()
        tapped = partial(self._tapped, inputs, plain, is_apart)
        return self._ladder.trace(inputs, watch, tapped, plain)

    def _tapped(
        self, inputs: Arrays, plain: Callable[[], Arrays], is_apart: bool, watch: frozenset[str]
    ) -> Trace:
        tapping = self._tapping(watch)
        outputs = plain() if is_apart or not tapping.program else None
        written = tapping.trace(self._run(tapping.program, inputs) if tapping.program else {})
        with self.state.kept():
            inner = tapping.enclosed.trace(inputs) if tapping.enclosed else Trace({}, {})
        if outputs is None:
            outputs = attribute_weight_gradients(dict(written.outputs), inputs, self.predict)
        elif (
            self._settings.optimize
            and any(each.reached.any() for each in written.risks.values())
            and _finite(outputs)
            and not _finite(written.outputs)
        ):
            self._settings.note(
                "TensorFlow's graph optimiser hides a NaN or infinity that the code as written "
                "gives. To find the input, set the model's option optimize = false."
            )
        return Trace(
            outputs, {**written.risks, **inner.risks}, {**written.decisions, **inner.decisions}
        )

    def gradient(
        self, inputs: Arrays, by_output: Arrays, by_risk: Arrays, by_decision: Arrays
    ) -> Arrays | None:
        if self._program is None or not self._has_floats:
            return None
        return self._ladder.gradient(lambda: self._slopes(inputs, by_output, by_risk, by_decision))

    def _slopes(
        self, inputs: Arrays, by_output: Arrays, by_risk: Arrays, by_decision: Arrays
    ) -> Arrays:
        # The graph with the decisions' gradients is slow to build, and most runs never need it.
        is_deciding = by_decision or self._needs_decisions
        watched = self._ladder.watched
        tapping = self._tapping(watched if is_deciding else watched & _RISKS)
        try:
            fed = tapping.feed(inputs, by_output, by_risk, by_decision)
            return self._run(tapping.backward, fed)
        except NoGradientError:
            if is_deciding:
                raise
        self._needs_decisions = True
        return self._slopes(inputs, by_output, by_risk, by_decision)

    def explain(self, inputs: Arrays, outputs: Collection[str]) -> dict[str, str] | None:
        if self._causes is None:
            return eager_causes(lambda: self.run_directly(inputs), outputs, [EagerWatcher])
        with self.state.kept():
            return self._causes.find(inputs, outputs)

    def in_float64(self, inputs: Arrays) -> Arrays:
        if self._program is None:
            raise NotImplementedError("the model cannot be traced")
        with self.state.kept():
            return Doubling(self._program).predict(inputs)

    @cached_property
    def walk(self) -> Walk:
        if self._program is None:
            raise NotImplementedError("it cannot be traced")
        with self._settings.unquantised() as spacings:
            program = Program(self._written, self._specs) if spacings else self._program
        return Walk(program, spacings)

    @cached_property
    def inspector(self) -> TensorFlowInspector:
        return TensorFlowInspector(self._given, self._specs, self.state, bool(self._program))

    @cached_property
    def _causes(self) -> GraphCauses | None:
        return GraphCauses(self._program, self._settings.optimize) if self._program else None

    def _tapping(self, watch: frozenset[str]) -> Tapping:
        assert self._program is not None
        alike = (t for w, t in self._tappings.items() if w & _RISKS == watch and not t.decides)
        if found := next(alike, None):
            return found
        if watch not in self._tappings:
            self._tappings[watch] = Tapping(self._program, watch, not self._settings.optimize)
        return self._tappings[watch]


def _spec(column: Array, declared: Any) -> Any:
    dtype = to_tensor(column[:1]).dtype if declared is None else declared.dtype
    fixed_batch = declared.shape[0] if declared is not None and declared.shape.rank else None
    # An axis that is declared free stays so, or the graph would hold the first row's size.
    is_declared = declared is not None and declared.shape.rank == column.ndim
    sides = declared.shape[1:] if is_declared else column.shape[1:]
    return tf.TensorSpec((fixed_batch, *sides), dtype)


def _unhidden(outputs: dict[str, Array], others: Arrays, count: int) -> dict[str, Array]:
    """Give the rows that are finite only in `outputs` as the others have them."""
    hidden = _finite_rows(outputs, count) & ~_finite_rows(others, count)
    if not hidden.any():
        return outputs
    return outputs | {
        name: np.where(hidden, each.T, outputs[name].T).T if each.shape[:1] == (count,) else each
        for name, each in others.items()
    }


def _finite(outputs: Arrays) -> bool:
    return bool(_finite_rows(outputs, 1).all())


def _finite_rows(outputs: Arrays, count: int) -> Array:
    """An output with no batch axis counts for every row."""
    finite = np.ones(count, bool)
    for each in outputs.values():
        if each.dtype.kind in "fcV":
            rows = count if each.shape[:1] == (count,) else 1
            finite &= np.isfinite(each).reshape(rows, -1).all(axis=1)
    return finite


def _brief(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[-1][:160] if lines else ''}"
