"""Puts TensorFlow's operations into the terms of the shared rules for decisions."""

import math
from collections.abc import Callable, Collection, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuzz import Decision
from tensorfuzz.models.numerics import graphs
from tensorfuzz.models.numerics.decision_log import Tensors
from tensorfuzz.models.numerics.decisions import Decider, Use
from tensorfuzz.models.numerics.operations import find
from tensorfuzz.models.tensorflow.causes import site_of
from tensorfuzz.models.tensorflow.replay import GraphCopy

# Their second argument is the axis.
_REDUCING = {
    "All": "every",
    "Any": "some",
    "Min": "least",
    "Max": "most",
    "Prod": "least",
    "Sum": "total",
    "Mean": "total",
    "ArgMax": "largest",
    "ArgMin": "smallest",
}
_PAIRS = ("compare", "both", "either", "product", "larger", "smaller", "add")
_LIBRARY = SimpleNamespace(
    where=tf.where,
    minimum=tf.minimum,
    amin=tf.reduce_min,
    amax=tf.reduce_max,
    sum=tf.reduce_sum,
    stack=tf.stack,
    concatenate=tf.concat,
    reshape=tf.reshape,
    moveaxis=tf.experimental.numpy.moveaxis,
)


def decide(
    replay: GraphCopy, nodes: Sequence[graphs.Node], inputs: Sequence[Any], watch: Collection[str]
) -> dict[str, Decision]:
    """Add the distances to the graph that is being built."""
    decider, margins = Decider(_Symbolic(tf.shape(inputs[0])[0]), watch), dict[str, Any]()
    originals = {copy: original for original, copy in replay.operations}
    for _, reads, writes, op in graphs.deciding_nodes(nodes, [t.name for t in inputs], watch):
        if op in originals and all(t.shape.rank is not None for t in (*op.inputs, *op.outputs)):
            known = [margins.get(name) for name in reads]
            use = use_of(
                originals[op],
                originals[op].name,
                list(op.inputs),
                op.outputs,
                known,
                tf.get_static_value,
            )
            margins[writes[0]] = use and decider.see(use)
    return decider.log.decisions()


def use_of(
    op: Any,
    path: str,
    given: Sequence[Any],
    results: Sequence[Any],
    margins: Sequence[Any],
    fixed: Callable[[Any], Any],
) -> Use | None:
    """`fixed` gives a tensor's value, or None if that is not known."""
    role, axis = _REDUCING.get(op.type) or str(find("tensorflow", op.type).decision), None
    if op.type in _REDUCING:
        if (axes := fixed(given[1])) is None:
            return None
        axis = int(axes) if op.type.startswith("Arg") else tuple(np.ravel(axes).tolist())
    elif op.type == "TopKV2":
        axis = -1
    count = 3 if role == "clip" else 2 if role in _PAIRS else 1
    if any(not (t.dtype.is_numeric or t.dtype.is_bool) for t in op.inputs[:count]):
        return None
    arguments = list(given[:count])
    if op.type == "Bucketize":
        arguments.append(np.float32(op.get_attr("boundaries")))

    def site() -> str:
        found = site_of(op, path)
        return found.title + (f", {found.line}" if found.line else "")

    return Use(
        role=role,
        site=site,
        arguments=arguments,
        results=results,
        margins=margins[:count],
        axis=axis,
    )


def _real(value: Any) -> Any:
    tensor = tf.convert_to_tensor(value)
    return tf.cast(tf.abs(tensor) if tensor.dtype.is_complex else tensor, tf.float32)


class _Symbolic(Tensors):
    """The first axis of unknown size is taken for the batch, or for a multiple of it."""

    def __init__(self, count: Any) -> None:
        super().__init__(_LIBRARY, count, _real, None)

    def by_row(self, tensor: Any, keeps_last: bool = False) -> Any:
        sizes = tensor.shape.as_list()
        leading, last = (sizes[:-1], sizes[-1:]) if keeps_last else (sizes, [])
        if None in leading:
            tensor = _LIBRARY.moveaxis(tensor, leading.index(None), 0)
        is_shared = tf.shape(tensor)[0] % self.count > 0 if leading else True
        flat = tf.tile(tf.reshape(tensor, [-1]), [tf.where(is_shared, self.count, 1)])
        return tf.reshape(flat, [self.count, -1, *last])

    def width(self, tensor: Any) -> int:
        sizes = list(tensor.shape)
        return (
            math.prod(filter(None, sizes))
            // (1 if None in sizes else int(tf.get_static_value(self.count) or 1))
            or 1
        )

    def first(self, rows: Any, width: int) -> Any:
        return tf.ensure_shape(
            tf.pad(rows, [[0, 0], [0, width]], constant_values=math.inf)[:, :width], [None, width]
        )

    def shaped(self, tensor: Any, like: Any) -> Any:
        ours, theirs = (list(each.shape) for each in (tensor, like))
        fits = ours.count(None) == theirs.count(None) and self.width(tensor) == self.width(like)
        return tf.ensure_shape(tf.reshape(tensor, tf.shape(like)), like.shape) if fits else None
