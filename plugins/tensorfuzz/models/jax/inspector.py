"""Runs a JAX model for the checks of its backward pass and its whole numbers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorfuzz import Arrays
from tensorfuzz.models.jax.flat import Flat, Op, flatten
from tensorfuzz.models.jax.recording import Tape
from tensorfuzz.models.jax.stepping import Held, Stepper
from tensorfuzz.models.jax.subject import Subject, Tensors
from tensorfuzz.models.numerics.integers import can_wrap, shown
from tensorfuzz.models.numerics.places import place_of
from tensorfuzz.sdk.inspection import Inspector, Recorded, See, split_weights

_INDEXED = ("scatter-add", "scatter-mul", "scatter_add", "scatter_mul")


class JaxInspector(Inspector):
    """It differentiates the function itself, since a flat program has lost the custom rules."""

    compiles = True

    def __init__(self, subject: Subject, is_traceable: bool) -> None:
        self._subject, self._is_traceable = subject, is_traceable
        self.batched = subject.batched
        self._forward: Any = jax.jit(self._outputs) if is_traceable else self._outputs
        self._backward: Any = jax.jit(self._slopes) if is_traceable else self._slopes
        self._programs: dict[tuple[Any, ...], tuple[Any, Flat, list[str]]] = {}

    def parameters(self) -> Arrays:
        leaves = jax.tree.leaves_with_path(self._subject.weights)
        return {_name(path): np.asarray(each) for path, each in leaves}

    def forward(self, inputs: Arrays) -> Arrays:
        outputs = self._forward(self._subject.weights, _tensors(inputs))
        return {name: np.asarray(each) for name, each in outputs.items()}

    def backward(self, inputs: Arrays, wanted: Sequence[str], incoming: Arrays) -> Arrays:
        tensors = _tensors(inputs)
        sources = {name: tensors.pop(name) for name in wanted}
        slopes = self._backward(self._subject.weights, sources, tensors, dict(incoming))
        return {name: np.asarray(each) for name, each in slopes.items()}

    def record(self, inputs: Arrays, wanted: Sequence[str], incoming: Arrays) -> list[Recorded]:
        closed, _, names = self._program(tensors := _tensors(inputs))
        return Tape(closed, tensors, wanted).results([incoming.get(name) for name in names])

    def watch_integers(self, inputs: Arrays, see: See) -> Arrays:
        _, flat, names = self._program(tensors := _tensors(inputs))
        stepper = Stepper(partial(_watched, see), lambda labels: None, None)
        outputs = stepper.start(flat, list(tensors.values()))
        return {name: np.asarray(each.value) for name, each in zip(names, outputs, strict=True)}

    def _outputs(self, weights: Any, inputs: Tensors) -> dict[str, Any]:
        own, given = split_weights(inputs)
        weights = jax.tree.map_with_path(lambda path, each: given.get(_name(path), each), weights)
        outputs = self._subject.forward(own, weights)
        return {name: jnp.asarray(each) for name, each in outputs.items()}

    def _slopes(self, weights: Any, sources: Tensors, others: Tensors, incoming: Arrays) -> Any:
        def total(sources: Tensors) -> Any:
            outputs = self._outputs(weights, {**others, **sources})
            return sum(jnp.sum(outputs[name] * each) for name, each in incoming.items())

        return jax.grad(total)(sources)

    def _program(self, tensors: Tensors) -> tuple[Any, Flat, list[str]]:
        if not self._is_traceable:
            raise NotImplementedError("it cannot be traced")
        if (
            key := tuple((name, each.shape) for name, each in tensors.items())
        ) not in self._programs:
            names = list[str]()

            def listed(*columns: Any) -> list[Any]:
                inputs = dict(zip(tensors, columns, strict=True))
                outputs = self._outputs(self._subject.weights, inputs)
                names[:] = outputs
                return list(outputs.values())

            closed = jax.make_jaxpr(listed)(*tensors.values())
            self._programs[key] = closed, flatten(closed), names
        return self._programs[key]


def _name(path: Any) -> str:
    return str(jax.tree_util.keystr(path, simple=True, separator=".")).removesuffix(".value")


def _tensors(inputs: Arrays) -> dict[str, Any]:
    return {name: jnp.asarray(column) for name, column in inputs.items()}


def _watched(see: See, op: Op, given: list[Held]) -> list[Held]:
    results = op.bind([each.value for each in given])
    if can_wrap(op.kind) and jnp.issubdtype(results[0].dtype, jnp.integer):
        arguments = [np.asarray(each.value) for each in given]
        place, again = partial(place_of, op.site), partial(_in_float64, op, arguments)
        other = shown(see, op.kind, op.site.place, place, arguments, np.asarray(results[0]), again)
        results = results if other is None else [jnp.asarray(other)]
    return [Held(each) for each in results]


def _in_float64(op: Op, arguments: list[Any]) -> Any:
    primitive, options = op.equation.primitive, dict(op.equation.params)
    options |= {n: np.dtype(float) for n, each in options.items() if isinstance(each, np.dtype)}
    if op.kind in _INDEXED:  # Its rule for combining two values is traced for the integers.
        scatter = jax.lax.scatter_add if op.kind.endswith("add") else jax.lax.scatter_mul
        with jax.enable_x64(True):
            base, at, changes = arguments
            doubled = base.astype(float), at, changes.astype(float)
            return np.asarray(scatter(*doubled, options["dimension_numbers"], mode=options["mode"]))
    with jax.enable_x64(True):
        given = [jnp.asarray(each, float) for each in arguments]
        return np.asarray(primitive.bind(*given, **primitive.get_bind_params(options)))
