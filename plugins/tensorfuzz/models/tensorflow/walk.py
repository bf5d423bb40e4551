"""Runs a traced graph an operation at a time, with float32 in place of every 16-bit float."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuzz import Array, Arrays, Step, Visit, Weight
from tensorfuzz.models.tensorflow import quantisers
from tensorfuzz.models.tensorflow.causes import site_of
from tensorfuzz.models.tensorflow.interpreter import Held, Interpreter, Watcher
from tensorfuzz.models.tensorflow.program import Program, to_tensor
from tensorfuzz.sdk import Grid, float_weight, low_precision_format

_READS = ("ReadVariableOp", "ResourceGather")


class Walk(Interpreter):
    """Each tensor is labelled with the steps and weights that it comes from."""

    def __init__(self, program: Program, spacings: Mapping[Any, Array]) -> None:
        """`spacings` are those of the variables that stand for quantised weights, by `ref()`."""
        super().__init__(program)
        if any(each.dtype in (tf.int8, tf.uint8) for each in program.concrete.graph.variables):
            raise NotImplementedError("its graph holds quantised weights, and not their layers")
        self._spacings = spacings
        variables = (each for each in program.concrete.graph.variables if each.dtype.is_floating)
        self._variables = {f"{v.name.removesuffix(':0')}#{at}": v for at, v in enumerate(variables)}
        self._by_handle = {id(each.handle): name for name, each in self._variables.items()}
        self._weights: Arrays = {}
        self._visit: Visit | None = None
        self._visits: Counter[str] = Counter()

    def weights(self) -> dict[str, Weight]:
        return {
            name: replace(float_weight(np.asarray(v.numpy())), spacing=self._spacings.get(v.ref()))
            for name, v in self._variables.items()
        }

    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> dict[str, Array]:
        self._weights, self._visit, self._visits = weights or {}, visit, Counter()
        specs = self._program.specs.items()
        fed = {name: to_tensor(inputs[name], _upcast_type(spec.dtype)) for name, spec in specs}
        outputs = self.run(fed, lambda op, path, given, results: [None] * len(results))
        return {name: np.asarray(each.tensor) for name, each in outputs.items()}

    def _attribute(self, op: Any, name: str) -> Any:
        value = op.get_attr(name)
        return (
            _upcast_type(value) if isinstance(value, tf.DType) and op.type not in _READS else value
        )

    def _execute(self, op: Any, given: list[Held], path: str, watcher: Watcher) -> list[Held]:
        if quantisers.is_quantiser(op):
            tensors = [_upcast(each.tensor) for each in given]
            run = partial(self._rounded, op, given, path)
            grid = quantisers.grid_of(op, tensors, run)
            return [self._shown(op, path, op.outputs[0], tensors[0], given[0].label or (), grid)]
        weight = self._by_handle.get(id(given[0].tensor)) if op.type in _READS else None
        if weight in self._weights:
            whole = tf.constant(self._weights[str(weight)])
            results = [tf.gather(whole, given[1].tensor) if given[1:] else whole]
        else:
            given = [each._replace(tensor=_upcast(each.tensor)) for each in given]
            results = [_upcast(each.tensor) for each in super()._execute(op, given, path, watcher)]
        reads = tuple({name: 0 for each in given for name in each.label or ()})
        if weight and not given[1:]:
            return [Held(results[0], (weight,))]
        if op.type in ("Const", "Identity", "Shape"):
            label = reads if op.type == "Identity" else ()
            return [Held(each, label) for each in results]
        return [
            self._shown(op, path, *pair, reads) for pair in zip(op.outputs, results, strict=True)
        ]

    def _rounded(self, op: Any, given: list[Held], path: str, value: Any) -> Array:
        fed = [Held(tf.constant(value)), *(Held(_upcast(each.tensor)) for each in given[1:])]
        return np.asarray(super()._execute(op, fed, path, lambda *_: [None])[0].tensor)

    def _shown(
        self,
        op: Any,
        path: str,
        traced: Any,
        result: Any,
        reads: tuple[str, ...],
        grid: Grid | None = None,
    ) -> Held:
        if not (self._visit and result.dtype.is_floating):
            return Held(result, reads)
        node = site_of(op, path + op.name).node or op.name
        self._visits[node] += 1
        step = Step(
            name=f"{node} #{self._visits[node]}",
            node=node,
            operation="quantize" if grid else op.type,
            reads=reads,
            format=low_precision_format(traced.dtype),
            spacing=grid.spacing if grid else None,
            range=grid.range if grid else None,
        )
        changed = self._visit(step, value := np.asarray(result))
        return Held(
            result if changed is value else tf.constant(changed, result.dtype), (step.name,)
        )


def _upcast_type(dtype: Any) -> Any:
    return tf.float32 if low_precision_format(dtype) else dtype


def _upcast(tensor: Any) -> Any:
    return tf.cast(tensor, tf.float32) if low_precision_format(tensor.dtype) else tensor
