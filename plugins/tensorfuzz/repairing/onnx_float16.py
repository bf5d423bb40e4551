"""Repairs a float16 ONNX graph by computing some of its nodes in float32."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tensorfuzz import Arrays, Context, Finding, Workshop
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.models.onnx.protos import constants_of
from tensorfuzz.models.onnx.weights import MOVES
from tensorfuzz.repairing.headroom import Headroom
from tensorfuzz.repairing.onnx_file import Edit, OnnxStrategy, load_whole

HALF, FLOAT = TensorProto.FLOAT16, TensorProto.FLOAT
_CARRIERS = (*MOVES, "Cast")
_NOT_FLOATS = ("Shape", "Size", "ArgMax", "ArgMin", "Equal", "Greater", "Less", "NonZero")


class Float32Nodes(OnnxStrategy):
    def __init__(self, workshop: Workshop, path: Path, scratch: Path, exact: Arrays) -> None:
        """`exact` holds the source's values of the weights, where those are known."""
        self._model = model = load_whole(path)
        graph, self._exact = model.graph, exact
        self._types = _types(model)
        self._stored = constants_of(graph)
        self._sizes = {n: int(np.prod(t.dims)) for n, t in self._stored.items()}
        nodes = [node for node in graph.node if not self._stored.keys() & node.output]
        self._makers = {name: node for node in nodes for name in node.output}
        self._readers = defaultdict(list)
        for node in nodes:
            for name in node.input:
                self._readers[name].append(node)
        parts = {
            node.name: sum(self._sizes.get(name, 0) for name in node.input)
            for node in nodes
            if HALF in map(self._types.get, (*node.input, *node.output))
        }
        super().__init__(workshop, path, model.ByteSize(), scratch, parts)
        self._float32_ends: set[str] = set()
        """The inputs and outputs whose own values do not fit."""
        self._origins: dict[str, str] = {}
        """For a tensor of the latest copy: the model's own that it stands for."""

    def patch(
        self, comparison: Comparison, findings: Sequence[Finding], rows: Sequence[Arrays]
    ) -> bool:
        headroom, before = Headroom(comparison), (len(self.kept), len(self._float32_ends))
        ends = {each.name for each in (*self._model.graph.input, *self._model.graph.output)}
        for step, why in headroom.unsafe(rows):
            name = self._origins.get(step.name, step.name)
            readers = [node for node in self._readers[name] if node.op_type != "Shape"]
            if maker := self._makers.get(name):
                self.kept.setdefault(maker.name, why)
                self.needed.add(maker.name)
            for node in readers:
                self.kept.setdefault(node.name, f"it reads {maker.name if maker else name}")
                self.needed.add(node.name)
            if name in ends:
                self._float32_ends.add(name)
                self.other_changes[name] = f"now has the type float32: {why}"
        for step, why in headroom.blamed(findings):
            if maker := self._makers.get(self._origins.get(step.name, step.name)):
                self.kept.setdefault(maker.name, why)
        for node in self._bridges(self.kept):
            self.kept[node] = "it carries a value between two float32 nodes"
            self.needed.add(node)
        return before != (len(self.kept), len(self._float32_ends))

    def has_headroom(self, comparison: Comparison, rows: Sequence[Arrays]) -> bool:
        return next(Headroom(comparison).unsafe(rows), None) is None

    def _bridges(self, kept: Collection[str]) -> list[str]:
        """Return the nodes that only take a value through float16, between two float32 nodes."""
        from_float32, found = list[Any](), list[str]()
        float32 = {
            name for name, code in self._types.items() if code == FLOAT
        } - self._stored.keys()
        for node in self._model.graph.node:
            is_carrier = node.op_type in _CARRIERS and node.input[0] in float32
            if node.name in kept or is_carrier:
                float32.update(node.output)
            if is_carrier and node.name not in kept and self._types.get(node.output[0]) == HALF:
                from_float32.append(node)
        for node in reversed(from_float32):
            readers = (each for name in node.output for each in self._readers[name])
            if any(
                n.name in kept or n.name in found or (kept and self._upcasts_kept(n, kept))
                for n in readers
            ):
                found.append(node.name)
        return found

    def _upcasts_kept(self, node: Any, kept: Collection[str]) -> bool:
        """Whether it is a cast to float32, of a value that a kept node has made."""
        maker = self._makers.get(node.input[0])
        while maker and maker.op_type in _CARRIERS and maker.name not in kept:
            maker = self._makers.get(maker.input[0])
        is_cast = node.op_type == "Cast" and self._types.get(node.output[0]) == FLOAT
        return bool(is_cast and maker and maker.name in kept)

    def _built(self, kept: Collection[str]) -> Any:
        edit, kept = Edit(self._model), {*kept, *self._bridges(kept)}
        float32: dict[str, str] = {}
        own = list(edit.nodes)
        for end in (each for each in edit.graph.input if each.name in self._float32_ends):
            end.type.tensor_type.elem_type, float32[end.name] = FLOAT, end.name
        for node in own:
            is_cast_up = node.op_type == "Cast" and self._types.get(node.output[0]) == FLOAT
            if is_cast_up or node.op_type == "Shape":
                node.input[0] = float32.get(node.input[0], node.input[0])
            elif node.name in kept:
                node.input[:] = [self._float32_copy(edit, float32, name) for name in node.input]
                _compute_in_float32(node)
                for at, name in enumerate(node.output):
                    if name in self._float32_ends:
                        float32[name] = name
                    elif self._types.get(name) == HALF:
                        node.output[at] = float32[name] = edit.name(f"{name}/float32")
                        edit.add("Cast", [float32[name]], name, to=HALF)
        for value in (*edit.graph.output, *edit.graph.value_info):
            if value.name in self._float32_ends:
                value.type.tensor_type.elem_type = FLOAT
        self._origins = {copy: name for name, copy in float32.items()}
        return edit.finished()

    def _float32_copy(self, edit: Edit, float32: dict[str, str], name: str) -> str:
        if self._types.get(name) == HALF and name not in float32:
            like = f"{name}/float32"
            float32[name] = (
                edit.store(like, np.asarray(self._exact[name], np.float32))
                if name in self._exact
                else edit.add("Cast", [name], edit.name(like), to=FLOAT)
            )
        return float32.get(name, name)

    def _low_precision_share(self, context: Context) -> float:
        sizes = {n: size for n, size in self._sizes.items() if self._types[n] in (HALF, FLOAT)}
        halves = (
            size
            for name, size in sizes.items()
            if self._types[name] == HALF and name not in self._origins.values()
        )
        return sum(halves) / sum(sizes.values()) if sizes else 1


def _compute_in_float32(node: Any) -> None:
    for attribute in node.attribute:
        if attribute.name in ("to", "dtype") and attribute.i == HALF:
            attribute.i = FLOAT
        elif attribute.t.data_type == HALF:
            values = numpy_helper.to_array(attribute.t).astype(np.float32)
            attribute.t.CopyFrom(numpy_helper.from_array(values, attribute.t.name))


def _types(model: Any) -> dict[str, int]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {each.name: each.type.tensor_type.elem_type for each in values}
    types |= {each.name: each.data_type for each in graph.initializer}
    for node in graph.node:  # An operator from outside the standard gives what it is given.
        given = [types[name] for name in node.input if types.get(name) in (HALF, FLOAT)]
        for name in (each for each in node.output if each and not types.get(each)):
            if node.op_type == "Cast":
                types[name] = next(each.i for each in node.attribute if each.name == "to")
            elif given and node.op_type not in _NOT_FLOATS:
                types[name] = given[0]
    return types
