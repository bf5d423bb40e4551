"""Runs a traced graph an operation at a time, with float64 in place of every other float."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuzz import Array, Arrays
from tensorfuzz.models.tensorflow.interpreter import Held, Interpreter, Watcher
from tensorfuzz.models.tensorflow.program import to_tensor

_DOUBLED = {
    **dict.fromkeys((tf.float16, tf.bfloat16, tf.float32), tf.float64),
    tf.complex64: tf.complex128,
}
_READS = ("ReadVariableOp", "ResourceGather")


class Doubling(Interpreter):
    def predict(self, inputs: Arrays) -> dict[str, Array]:
        specs = self._program.specs.items()
        fed = {n: to_tensor(inputs[n], _DOUBLED.get(spec.dtype, spec.dtype)) for n, spec in specs}
        return {name: np.asarray(each.tensor) for name, each in self.run(fed, _unwatched).items()}

    def _attribute(self, op: Any, name: str) -> Any:
        value = op.get_attr(name)
        is_type = isinstance(value, tf.DType) and op.type not in _READS
        return _DOUBLED.get(value, value) if is_type else value

    def _execute(self, op: Any, given: list[Held], path: str, watcher: Watcher) -> list[Held]:
        if op.type == "Bitcast":
            raise NotImplementedError("it reads the bits of a number")
        return list(map(_doubled, super()._execute(op, list(map(_doubled, given)), path, watcher)))


def _doubled(held: Held) -> Held:
    dtype = _DOUBLED.get(held.tensor.dtype)
    return Held(tf.cast(held.tensor, dtype)) if dtype else held


def _unwatched(op: Any, path: str, given: Sequence[Held], results: Sequence[Any]) -> list[None]:
    return [None] * len(results)
