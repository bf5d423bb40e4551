"""Finds the risky operations in a replayed graph, and reduces each to one number a row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuzz.models.tensorflow import edges
from tensorfuzz.models.tensorflow.program import Tensors
from tensorfuzz.models.tensorflow.replay import Replay

_SHAPE_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_LARGEST_MASK_CONSTANT = 2**16


@dataclass(frozen=True)
class Tap:
    measure: str
    headroom: Any
    reached: Any


def tap(replay: Replay, inputs: Tensors) -> dict[str, Tap]:
    """Return a tap for each edge that the inputs can move, in the graph's order."""
    count = tf.shape(next(iter(inputs.values())))[0]
    found = list(_edges(replay))
    # Over the whole graph, since an edge may watch a tensor that was made just for it.
    operations = tf.compat.v1.get_default_graph().get_operations()
    moved = _downstream(operations, {tensor.op for tensor in inputs.values()})
    taps: dict[str, Tap] = {}
    for name, edge in found:
        if edge.watched.op in moved and edge.watched.dtype.is_numeric:
            unique = name if name not in taps else f"{name} #{len(taps) + 1}"
            taps[unique] = _reduce(edge, count)
    return taps


def _edges(replay: Replay) -> Iterator[tuple[str, edges.Edge]]:
    operations = tf.compat.v1.get_default_graph().get_operations()
    masked = _downstream(operations, {op for op in operations if _is_infinite_constant(op)})
    feeds_limited: set[Any] = set()
    for op in reversed(operations):
        if op.type in edges.LIMITED or op in feeds_limited:
            feeds_limited.update(tensor.op for tensor in op.inputs)
    for original, op in replay.operations:
        name = original.name
        rule = edges.LIMITED.get(op.type) or edges.NARROW.get(op.type)
        is_integer = (
            op.type not in ("FloorDiv", "FloorMod") and rule and op.outputs[0].dtype.is_integer
        )
        found = rule(op) if rule and not is_integer else []
        found += edges.saturation(op) if op in feeds_limited else []
        found += edges.masking(op) if op in masked else []
        for edge in found:
            label = name if op.type in name.rpartition("/")[2] else f"{name} ({op.type})"
            yield f"{label}, {edge.side}" if edge.side else label, edge


def _downstream(operations: list[Any], sources: set[Any]) -> set[Any]:
    reached = set(sources)
    for op in operations:
        if op.type not in _SHAPE_ONLY and any(tensor.op in reached for tensor in op.inputs):
            reached.add(op)
    return reached


def _is_infinite_constant(op: Any) -> bool:
    if op.type != "Const" or not op.outputs[0].dtype.is_floating:
        return False
    small = op.outputs[0].shape.num_elements() <= _LARGEST_MASK_CONSTANT
    return bool(small and np.isinf(tf.get_static_value(op.outputs[0])).any())


def _reduce(edge: edges.Edge, count: Any) -> Tap:
    values = tf.abs(edge.watched) if edge.watched.dtype.is_complex else edge.watched
    if values.dtype != tf.float64:
        values = tf.cast(values, tf.float32)
    distance = _by_row(edge.distance(values), count)
    headroom = tf.reduce_min(tf.where(distance > 0, distance, np.inf), axis=1)
    return Tap(edge.measure, tf.cast(headroom, tf.float64), tf.reduce_any(distance <= 0, axis=1))


def _by_row(tensor: Any, count: Any) -> Any:
    """Reshape to `(count, -1)`, taking the first axis of unknown size for the batch.

    It may be a multiple of the batch size. A wrong guess blurs a signal and harms nothing else.
    """
    sizes = tensor.shape.as_list() if tensor.shape.rank else []
    if None in sizes[1:] and sizes[0] is not None:
        tensor = tf.experimental.numpy.moveaxis(tensor, sizes.index(None), 0)
    width = tf.size(tensor) // count
    return tf.reshape(tf.reshape(tensor, [-1])[: count * width], [count, width])
