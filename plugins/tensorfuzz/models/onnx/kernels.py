"""Runs one node at a time on ONNX Runtime."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from tensorfuzz.models.onnx.float64 import Kernel, has_own_kernel, own_kernel
from tensorfuzz.models.onnx.protos import subgraphs
from tensorfuzz.models.onnx.session import DATA_FOLDER, quiet_options

_HEAVY = ("Conv", "MatMul", "Gemm", "Attention", "LSTM", "GRU", "Einsum")
_MOST_AXES = 8


class Kernels:
    """Weights are arguments like any other, so nodes that are alike share a session."""

    def __init__(self, model: Any, data_folder: Path) -> None:
        self._opsets, self._version = list(model.opset_import), max(model.ir_version, 4)
        self._folder = data_folder
        self._kernels: dict[tuple[Any, ...], Kernel] = {}
        self._specialised: dict[tuple[Any, ...], tuple[Any, Kernel]] = {}

    def run(self, node: "Anonymous", arguments: Sequence[Any]) -> list[Any]:
        fed = dict(zip(node.inputs, arguments, strict=True))
        if (key := (node.key, *map(_dtype, arguments))) in self._specialised:
            return self._run_specialised(key, node, fed)
        try:
            if key not in self._kernels:
                self._kernels[key] = self._kernel(node, arguments)
            return list(self._kernels[key](fed))
        except Exception:  # If the arguments are at fault, this raises again.
            return self._run_specialised(key, node, fed)

    def _kernel(self, node: "Anonymous", arguments: Sequence[Any]) -> Kernel:
        if arguments and str(_dtype(arguments[0])) == "float64" and has_own_kernel(node.own):
            opset = next(each.version for each in self._opsets if not each.domain)
            return own_kernel(node.own, opset, partial(self.run, node))
        return self._session(node, [*map(_described, node.inputs, arguments, node.declared)], [])

    def _run_specialised(
        self, key: tuple[Any, ...], node: "Anonymous", fed: dict[str, Any]
    ) -> list[Any]:
        """Scan may need to know shapes and axes as it is loaded, and so may an operator that is
        defined by a function. Only the last such session is kept."""
        axes = {name: each for name, each in fed.items() if _may_hold_axes(each)}
        shapes = [getattr(each, "shape", None) for each in fed.values()]
        facts = shapes, [each.tolist() for each in axes.values()]
        known, kernel = self._specialised.get(key, (None, None))
        if kernel is None or known != facts:
            inputs = map(_described, fed, fed.values(), node.declared, shapes)
            stored = [*map(numpy_helper.from_array, axes.values(), axes)]
            kernel = self._session(node, [each for each in inputs if each.name not in axes], stored)
        results = list(kernel({name: each for name, each in fed.items() if name not in axes}))
        self._specialised[key] = facts, kernel
        return results

    def _session(self, node: "Anonymous", inputs: list[Any], stored: list[Any]) -> Kernel:
        outputs = [onnx.ValueInfoProto(name=name) for name in node.own.output if name]
        graph = helper.make_graph([node.own], "node", inputs, outputs, stored)
        model = helper.make_model(graph, opset_imports=self._opsets, ir_version=self._version)
        options = quiet_options(optimise=False)
        options.add_session_config_entry(DATA_FOLDER, str(self._folder))
        options.enable_cpu_mem_arena = False  # Each session would hold on to its largest result.
        if not any(kind in node.own.op_type for kind in _HEAVY):  # Each has threads of its own.
            options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        return lambda fed: session.run(None, fed)


class Anonymous:
    """A node whose tensors go by position. `reads` are its inputs, then what its branches read."""

    def __init__(self, node: Any, reads: Sequence[str], declared: Sequence[Any] = ()) -> None:
        self.own = own = onnx.NodeProto()
        own.CopyFrom(node)
        self.inputs = list(reads)
        self.declared = declared or [None] * len(reads)
        """The types of those that are sequences or optionals."""
        if not any(subgraphs(node)):
            own.name = own.doc_string = ""
            del own.metadata_props[:]
            self.inputs = [f"in {at}" for at in range(len(reads))]
            own.input[:] = [name and self.inputs[reads.index(name)] for name in node.input]
            own.output[:] = [name and f"out {at}" for at, name in enumerate(node.output)]
        self.key = own.SerializeToString(), *(str(each) for each in self.declared if each)


def containers_of(graph: Any) -> dict[str, Any]:
    """Return the types of the sequences and optionals. An empty one does not show its own."""
    return {
        each.name: each.type
        for each in (*graph.value_info, *graph.output)
        if each.type.WhichOneof("value") in ("sequence_type", "optional_type")
    }


def _may_hold_axes(value: Any) -> bool:
    return (
        str(getattr(value, "dtype", "")) == "int64" and value.ndim <= 1 and value.size <= _MOST_AXES
    )


def _dtype(value: Any) -> Any:
    return getattr(value[0] if isinstance(value, list) and value else value, "dtype", None)


def _described(name: str, value: Any, declared: Any, shape: Any = None) -> Any:
    is_optional = declared is not None and declared.HasField("optional_type")
    if (dtype := _dtype(value)) is None:
        inner = declared.optional_type.elem_type if is_optional else declared or onnx.TypeProto()
        is_sequence = value is not None or inner.HasField("sequence_type")
        code = (inner.sequence_type.elem_type if is_sequence else inner).tensor_type.elem_type
        if code in (TensorProto.UNDEFINED, TensorProto.FLOAT16, TensorProto.BFLOAT16):
            code = TensorProto.FLOAT
    else:
        is_sequence = isinstance(value, list)
        code = TensorProto.STRING if dtype.kind in "OUT" else helper.np_dtype_to_tensor_dtype(dtype)
    own = helper.make_tensor_type_proto(code, shape)
    own = helper.make_sequence_type_proto(own) if is_sequence else own
    return helper.make_value_info(
        name, helper.make_optional_type_proto(own) if is_optional else own
    )
