"""Rewrites a graph so that a CPU rounds to low precision wherever the graph says that it does.

The CPU provider computes a chain of float16 nodes in float32, so nothing in it overflows. It stops
at a node that has a float16 kernel, as Identity has, unless that node stands alone. Hence two.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tensorfuzz.metrics.formats import FORMATS
from tensorfuzz.models.numerics.graphs import LARGEST_MASK
from tensorfuzz.models.onnx.protos import constants_of, subgraphs

_FULL_PRECISION = (TensorProto.FLOAT, TensorProto.DOUBLE)
_CODES = {"float16": TensorProto.FLOAT16, "bfloat16": TensorProto.BFLOAT16}
_SENTINEL = 1e38


def rounded(model: Any, types: Mapping[str, int], precision: str | None, exact: set[str]) -> Any:
    """With `precision`, each float tensor but the `exact` ones passes through that type too."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    _round(copy.graph, types, precision, exact, {})
    return copy


def _round(
    graph: Any,
    types: Mapping[str, int],
    precision: str | None,
    exact: set[str],
    outer: Mapping[str, str],
) -> None:
    def casts(name: str, source: str, target: str) -> list[Any]:
        """Return the nodes that round a tensor, if it needs any."""
        kinds: list[tuple[str, dict[str, int]]] = [("Identity", {})] * 2
        if precision and types.get(name) in _FULL_PRECISION and name not in exact:
            kinds = [("Cast", {"to": _CODES[precision]}), *kinds, ("Cast", {"to": types[name]})]
        elif not name or types.get(name, TensorProto.FLOAT16) != TensorProto.FLOAT16:
            return []
        names = [source, *(f"{name}/rounding {n}" for n in range(1, len(kinds))), target]
        return [
            helper.make_node(kind, [names[n]], [names[n + 1]], **to)
            for n, (kind, to) in enumerate(kinds)
        ]

    nodes, renamed = list[Any](), dict(outer)
    for name in (
        dict.fromkeys(each.name for each in (*graph.input, *graph.initializer)) if precision else ()
    ):
        if types.get(name) in _FULL_PRECISION and (
            rounding := casts(name, name, f"{name}/rounded")
        ):
            nodes += rounding
            renamed[name] = f"{name}/rounded"
    if precision:
        for tensor in constants_of(graph).values():
            _saturate(tensor, FORMATS[precision].max)
    for node in list(graph.node):
        node.input[:] = [renamed.get(name, name) for name in node.input]
        for inner in subgraphs(node):
            _round(inner, types, precision, exact, renamed)
        nodes.append(node)
        for at, name in enumerate(node.output):
            if rounding := casts(name, f"{name}/unrounded", name):
                nodes += rounding
                node.output[at] = f"{name}/unrounded"
    made = helper.make_graph(nodes, "copies", [], [])
    del graph.node[:]
    graph.node.extend(made.node)


def _saturate(tensor: Any, largest: float) -> None:
    """A mask made of float32's least number would be made of the low-precision type's own."""
    if (
        tensor.data_type in _FULL_PRECISION
        and not tensor.external_data
        and np.prod(tensor.dims) <= LARGEST_MASK
    ):
        values = numpy_helper.to_array(tensor)
        if (is_sentinel := np.isfinite(values) & (np.abs(values) > _SENTINEL)).any():
            values = np.where(is_sentinel, np.sign(values) * largest, values).astype(values.dtype)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
