"""Runs a float64 graph a node at a time, since no session can hold all of its operators."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from tensorfuzz import Array, Arrays
from tensorfuzz.models.onnx.graph import reads_of
from tensorfuzz.models.onnx.kernels import Anonymous, Kernels, containers_of
from tensorfuzz.models.onnx.session import as_array
from tensorfuzz.models.onnx.weights import read_tensor


class Stepwise:
    def __init__(self, content: bytes, folder: Path, labels: Mapping[str, Sequence[Any]]) -> None:
        model = onnx.shape_inference.infer_shapes(content)
        graph, self._kernels, self._labels = model.graph, Kernels(model, folder), labels
        self._outputs = [each.name for each in graph.output]
        self._stored = {each.name: read_tensor(each, folder) for each in graph.initializer}
        known, containers = (
            {*self._stored, *(each.name for each in graph.input)},
            containers_of(graph),
        )
        self._nodes = list[tuple[Anonymous, list[str], list[str]]]()
        for node in graph.node:
            reads = list(dict.fromkeys(name for name in reads_of(node) if name in known))
            known.update(writes := [name for name in node.output if name])
            self._nodes.append(
                (Anonymous(node, reads, [*map(containers.get, reads)]), reads, writes)
            )
        self._last_reader = {name: node for node, reads, _ in self._nodes for name in reads}

    def run(self, inputs: Arrays) -> dict[str, Array]:
        values: dict[str, Any] = {**self._stored, **inputs}
        for node, reads, writes in self._nodes:
            results = self._kernels.run(node, [values[name] for name in reads])
            values.update(zip(writes, results, strict=True))
            for name in reads:
                if self._last_reader[name] is node and name not in self._outputs:
                    del values[name]
        return {name: as_array(values[name], self._labels.get(name)) for name in self._outputs}
