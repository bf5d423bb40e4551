"""Finds the risky operations in a replayed graph, and reduces each to one number a row."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuzz.metrics.formats import format_of
from tensorfuzz.models.numerics import graphs, operations
from tensorfuzz.models.numerics.edges import Call, Edge, Tap
from tensorfuzz.models.tensorflow.causes import site_of
from tensorfuzz.models.tensorflow.program import Tensors
from tensorfuzz.models.tensorflow.replay import GraphCopy

_LIBRARY = SimpleNamespace(
    log10=lambda x: tf.math.log(x) / math.log(10),
    diagonal=lambda x, *axes: tf.linalg.diag_part(x),
    cos=tf.cos,
    amax=tf.reduce_max,
    sum=tf.reduce_sum,
    where=tf.where,
    isfinite=tf.math.is_finite,
)


def tap(replay: GraphCopy, nodes: list[graphs.Node], inputs: Tensors) -> dict[str, Tap]:
    """Return a tap for each edge that the inputs can move, in the graph's order."""
    count, graph = tf.shape(next(iter(inputs.values())))[0], tf.compat.v1.get_default_graph()
    originals = {copy: original for original, copy in replay.operations}
    taps: dict[str, Tap] = {}
    for node, edge in edges_of(nodes, _names(inputs.values())):
        if original := originals.get(node.own):
            values = [_upcast(graph.get_tensor_by_name(name)) for name in node.tensors(edge)]
            distance = _by_row(edge.distance(_LIBRARY, *values), count)
            headroom = tf.reduce_min(tf.where(distance > 0, distance, np.inf), axis=1)
            name = edge.named(site_of(original, original.name).title)
            taps[name if name not in taps else f"{name} #{len(taps) + 1}"] = Tap(
                edge.measure, tf.cast(headroom, tf.float64), tf.reduce_any(distance <= 0, axis=1)
            )
    return taps


def nodes_of(graph: Any) -> list[graphs.Node]:
    return [
        graphs.Node(
            operations.find("tensorflow", op.type), _names(op.inputs), _names(op.outputs), op
        )
        for op in graph.get_operations()
    ]


def edges_of(nodes: list[graphs.Node], inputs: list[str]) -> Iterator[tuple[graphs.Node, Edge]]:
    masks = [node.writes[0] for node in nodes if _is_infinite_constant(node.own)]
    return graphs.watched_edges(nodes, inputs, masks, _call)


def _names(tensors: Any) -> list[str]:
    return [tensor.name for tensor in tensors]


def _call(node: graphs.Node) -> Call | None:
    op = node.own
    source, result = op.inputs[0].dtype, op.outputs[0].dtype.real_dtype
    if not source.is_numeric or not (result.is_floating or node.operation.kind == "div"):
        return None
    exponent = tf.get_static_value(op.inputs[1]) if op.type == "Pow" else None
    return Call(format_of(result.name), format_of(source.name), exponent, has_denormals=False)


def _is_infinite_constant(op: Any) -> bool:
    if op.type != "Const" or not op.outputs[0].dtype.is_floating:
        return False
    small = op.outputs[0].shape.num_elements() <= graphs.LARGEST_MASK
    return bool(small and np.isinf(tf.get_static_value(op.outputs[0])).any())


def _upcast(tensor: Any) -> Any:
    real = tf.abs(tensor) if tensor.dtype.is_complex else tensor
    return real if real.dtype == tf.float64 else tf.cast(real, tf.float32)


def _by_row(tensor: Any, count: Any) -> Any:
    """Reshape to `(count, -1)`, taking the first axis of unknown size for the batch.

    It may be a multiple of the batch size. A wrong guess blurs a signal and harms nothing else.
    """
    sizes = tensor.shape.as_list() if tensor.shape.rank else []
    if None in sizes[1:] and sizes[0] is not None:
        tensor = tf.experimental.numpy.moveaxis(tensor, sizes.index(None), 0)
    width = tf.size(tensor) // count
    return tf.reshape(tf.reshape(tensor, [-1])[: count * width], [count, width])
