"""A function traced once for every batch size, and run with or without the graph optimiser."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tensorfuzz import Array, Arrays, InputSpec

Tensors: TypeAlias = Mapping[str, Any]


def _as_written() -> bytes:
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return bytes(config.SerializeToString())


_AS_WRITTEN = _as_written()
_FEWEST_BYTES_TO_BORROW, _ALIGNMENT = 2**20, 64


def to_tensor(column: Array, dtype: Any = None) -> Any:
    if column.dtype.kind == "T":
        return tf.constant(column.tolist(), tf.string)
    column = column if dtype is None else np.asarray(column, dtype.as_numpy_dtype)
    if _can_be_borrowed(column):
        # DLPack takes only what is writable. TensorFlow never writes in memory that it borrows.
        lent = column.view()
        lent.flags.writeable = True
        return tf.experimental.dlpack.from_dlpack(lent.__dlpack__())
    return tf.constant(column)


def _can_be_borrowed(column: Array) -> bool:
    """Copying a large batch takes a sixth as long as running a small model on it."""
    return bool(
        column.nbytes >= _FEWEST_BYTES_TO_BORROW
        and column.dtype == np.float32
        and column.flags.c_contiguous
        and column.ctypes.data % _ALIGNMENT == 0
        and isinstance(column.base, np.ndarray)
        and column.base.flags.writeable
    )


def input_spec(shape: Any, dtype: Any) -> InputSpec:
    """Describe an input from its shape, batch axis included."""
    shape, dtype = tf.TensorShape(shape), tf.as_dtype(dtype)
    # NumPy has no bfloat16, so such a column is float32 until it is fed.
    stand_in: dict[Any, Any] = {tf.string: np.dtype("T"), tf.bfloat16: np.dtype(np.float32)}
    return InputSpec(
        shape=tuple(shape.as_list()[1:]) if shape.rank is not None else None,
        is_scalar=shape.rank == 0,
        dtype=stand_in.get(dtype, np.dtype(dtype.as_numpy_dtype)),
    )


class Program:
    def __init__(self, function: Callable[[Tensors], Tensors], specs: Tensors) -> None:
        self.specs = dict(specs)
        self.output_names: list[str] = []

        def flattened(*arguments: Any) -> list[Any]:
            outputs = function(dict(zip(self.specs, arguments, strict=True)))
            self.output_names = list(outputs)
            return [tf.convert_to_tensor(output) for output in outputs.values()]

        traced = tf.function(flattened, autograph=False)
        self.concrete = traced.get_concrete_function(*self.specs.values())
        self._output_types = [output.dtype for output in self.concrete.outputs]

    def __call__(self, inputs: Arrays, optimize: bool = False) -> dict[str, Array]:
        arguments = [to_tensor(inputs[name], spec.dtype) for name, spec in self.specs.items()]
        if optimize:
            outputs = self.concrete(*arguments)
        else:
            # The setting rides on this one call, so nothing process-wide changes.
            outputs = tf.raw_ops.StatefulPartitionedCall(
                args=[*arguments, *self.concrete.captured_inputs],
                Tout=self._output_types,
                f=self.concrete.name,
                config_proto=_AS_WRITTEN,
            )
        return {n: np.asarray(o.numpy()) for n, o in zip(self.output_names, outputs, strict=True)}
