"""Finds the ONNX operations that made a NaN or infinity, from the values of every tensor."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from tensorfuzz import Arrays
from tensorfuzz.models.numerics.provenance import Marks, Provenance, Value, is_finite
from tensorfuzz.models.numerics.sites import Line, Site, users_line
from tensorfuzz.models.onnx.graph import Graph, reads

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def find_causes(graph: Graph, tensors: Arrays, wanted: Collection[str]) -> dict[str, str]:
    provenance, marks = Provenance(), dict[str, Marks]()

    def value(name: str) -> Value:
        return Value(
            tensors[name] if name in tensors else graph.constant(name), marks.get(name, {})
        )

    for node in graph.nodes:
        for name in node.output:
            if node.op_type != "Constant" and not is_finite(tensors.get(name, np.zeros(0))):
                arguments = [value(each) for each in reads(node)]
                marks[name] = provenance.step(node.op_type, _site(node), arguments, tensors[name])
    return provenance.causes({name: value(name) for name in (*graph.outputs, *wanted)}, wanted)


def _site(node: Any) -> Site:
    place = f"{node.output[0]} ({node.op_type})"
    # PyTorch's exporter records the stack that made each node.
    stack = " ".join([node.doc_string, *(each.value for each in node.metadata_props)])
    line = users_line(Line(file, int(number)) for file, number in _FRAME.findall(stack)[::-1])
    return Site(place=place, title=place, line=line)
