"""Reads the parts of ONNX's protocol buffers that they hold in more than one way."""

from collections.abc import Iterator
from typing import Any


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def constants_of(graph: Any) -> dict[str, Any]:
    """Return the stored tensors: the initialisers, and those of Constant nodes."""
    return {each.name: each for each in graph.initializer} | {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    }
