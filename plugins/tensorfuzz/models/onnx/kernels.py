"""Runs one node at a time on ONNX Runtime."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from tensorfuzz.models.onnx.rounding import subgraphs
from tensorfuzz.models.onnx.session import quiet_options

_HEAVY = ("Conv", "MatMul", "Gemm", "Attention", "LSTM", "GRU", "Einsum")


class Kernels:
    """Weights are arguments like any other, so nodes that are alike share a session."""

    def __init__(self, model: Any) -> None:
        self._opsets, self._version = list(model.opset_import), max(model.ir_version, 4)
        self._sessions: dict[tuple[Any, ...], Any] = {}

    def run(self, node: "Anonymous", arguments: Sequence[Any]) -> list[Any]:
        key = (node.key, *(getattr(each, "dtype", None) for each in arguments))
        if key not in self._sessions:
            self._sessions[key] = self._session(node, arguments)
        return list(self._sessions[key].run(None, dict(zip(node.inputs, arguments, strict=True))))

    def _session(self, node: "Anonymous", arguments: Sequence[Any]) -> Any:
        inputs = [*map(_described, node.inputs, arguments)]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.own.output if name]
        graph = helper.make_graph([node.own], "node", inputs, outputs)
        model = helper.make_model(graph, opset_imports=self._opsets, ir_version=self._version)
        options = quiet_options(optimise=False)
        options.enable_cpu_mem_arena = False  # Each session would hold on to its largest result.
        if not any(kind in node.own.op_type for kind in _HEAVY):  # Each has threads of its own.
            options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )


class Anonymous:
    """A node whose tensors go by position. `reads` are its inputs, then what its branches read."""

    def __init__(self, node: Any, reads: Sequence[str]) -> None:
        self.own = own = onnx.NodeProto()
        own.CopyFrom(node)
        self.inputs = list(reads)
        if not any(subgraphs(node)):
            own.name = own.doc_string = ""
            del own.metadata_props[:]
            self.inputs = [f"in {at}" for at in range(len(reads))]
            own.input[:] = [name and self.inputs[reads.index(name)] for name in node.input]
            own.output[:] = [name and f"out {at}" for at, name in enumerate(node.output)]
        self.key = own.SerializeToString()


def _described(name: str, value: Any) -> Any:
    if isinstance(value, list):
        code = helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype(np.float32))
        return helper.make_tensor_sequence_value_info(name, code, None)
    is_text = value.dtype.kind in "OUT"
    code = onnx.TensorProto.STRING if is_text else helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, code, None)
