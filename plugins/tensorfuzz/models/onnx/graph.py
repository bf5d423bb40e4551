"""What an ONNX file says about its inputs, its inner tensors and its batches."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tensorfuzz import Array, Arrays, ConfigError, InputSpec
from tensorfuzz.models.numerics.graphs import Node, downstream
from tensorfuzz.models.numerics.operations import find

FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)


class Graph:
    def __init__(self, path: Path) -> None:
        try:
            self._model = onnx.load(path, format="protobuf", load_external_data=False)
            inferred = onnx.shape_inference.infer_shapes(self._model).graph
        except Exception as error:  # protobuf's errors and onnx's share no narrower class.
            raise ConfigError(f"Cannot read {path} as an ONNX model: {error}") from error
        graph = self._model.graph
        self.nodes = [Node(find("onnx", n.op_type), _reads(n), n.output, n) for n in graph.node]
        self.opset = next((o.version for o in self._model.opset_import if not o.domain), 13)
        self.constants = {each.name: each for each in graph.initializer} | {
            node.output[0]: node.attribute[0].t
            for node in graph.node
            if node.op_type == "Constant" and node.attribute[0].name == "value"
        }
        described = [*inferred.input, *inferred.value_info, *inferred.output]
        self.types = {each.name: each.type.tensor_type.elem_type for each in described}
        fed = [each for each in graph.input if each.name not in self.constants]
        if not fed:
            raise ConfigError(f"{path} is not an ONNX model with inputs.")
        self.inputs = {each.name: _spec(each) for each in fed}
        batches = [each.type.tensor_type.shape.dim[:1] for each in fed]
        self.batch_size = next((b[0].dim_value for b in batches if b and b[0].dim_value > 0), None)
        self.outputs = [each.name for each in graph.output]
        made = [name for node in graph.node for name in node.output if name not in self.outputs]
        floats = [name for name in made if name and self.types.get(name) in (*FLOATS, None)]
        self.computed = (*self.outputs, *floats)
        """Every tensor that a node makes and that may hold floats."""
        moved = downstream(self.nodes, self.inputs)
        self.hidden = [name for name in made if name in moved and self.types.get(name) in FLOATS]
        every = [*graph.node, *(node for each in self._model.functions for node in each.node)]
        self.couples_rows = any(
            n.op_type.startswith("DynamicQuantize") for n in _with_nested(every)
        )

    def typed(self, inputs: Arrays) -> dict[str, Array]:
        return {
            name: np.asarray(column, self.inputs[name].dtype) for name, column in inputs.items()
        }

    def constant(self, name: str) -> Array:
        """Return a stored tensor, or a stand-in for one that is not at hand."""
        stored = self.constants.get(name)
        if stored is None or stored.external_data:
            return np.zeros((), int)
        return np.asarray(onnx.numpy_helper.to_array(stored))

    def exposing(self, tensors: Iterable[str]) -> bytes:
        """Return the model with these tensors for its outputs."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
        return bytes(model.SerializeToString())


def _reads(node: Any) -> list[str]:
    """Return a node's inputs, and the tensors that its loops and branches read."""
    return [name for each in _with_nested([node]) for name in each.input if name]


def _with_nested(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _with_nested(graph.node)


def _spec(value: Any) -> InputSpec:
    tensor = value.type.tensor_type
    if not tensor.elem_type or (tensor.HasField("shape") and not tensor.shape.dim):
        raise ConfigError(f"The input {value.name!r} is not a tensor with a batch axis.")
    sizes = tuple(each.dim_value if each.dim_value > 0 else None for each in tensor.shape.dim[1:])
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return InputSpec(shape=sizes if tensor.HasField("shape") else None, dtype=np.dtype(dtype))
