"""Finds the ONNX operations that made a NaN or infinity, from the values of every tensor."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from tensorfuzz import Arrays
from tensorfuzz.models.numerics.provenance import Marks, Provenance, Value, is_finite
from tensorfuzz.models.numerics.sites import Line, Site, own_line, users_line
from tensorfuzz.models.onnx.graph import Graph

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def find_causes(graph: Graph, tensors: Arrays, wanted: Collection[str]) -> dict[str, str]:
    provenance, marks = Provenance(), dict[str, Marks]()

    def value(name: str) -> Value:
        array = tensors[name] if name in tensors else graph.constant(name)
        is_half = (
            name in graph.downcast and graph.precision == "float16" and array.dtype.kind == "f"
        )
        return Value(array.astype(np.float16) if is_half else array, marks.get(name, {}))

    for operation, reads, writes, node in graph.nodes:
        for name in writes:
            if node.op_type != "Constant" and not is_finite(tensors.get(name, np.zeros(0))):
                arguments = [value(each) for each in reads]
                marks[name] = provenance.step(
                    operation, site_of(node), arguments, value(name).array
                )
    return provenance.causes({name: value(name) for name in (*graph.outputs, *wanted)}, wanted)


def site_of(node: Any) -> Site:
    # PyTorch's exporter records the stack that made each node.
    stack = " ".join([node.doc_string, *(each.value for each in node.metadata_props)])
    lines = [Line(file, int(number)) for file, number in _FRAME.findall(stack)[::-1]]
    line, own = users_line(lines), own_line(lines)
    # The modules that were running, outermost first, and then the node's own name.
    scopes = next(
        (each.value for each in node.metadata_props if each.key.endswith("name_scopes")), ""
    )
    within = next(reversed(re.findall(r"'([^']*)'", scopes)[:-1]), None)
    return Site(
        operation=node.op_type,
        node=node.output[0],
        line=line,
        within=within or None,
        caller=None if own == line else own,
    )
