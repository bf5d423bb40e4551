"""Rewrites a float32 graph to compute in float64."""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, defs, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from tensorfuzz.models.onnx.float64 import has_own_kernel, recurrent
from tensorfuzz.models.onnx.protos import subgraphs
from tensorfuzz.models.onnx.weights import read_tensor

_SINGLE, _DOUBLE = TensorProto.FLOAT, TensorProto.DOUBLE


def double(
    graph: Any,
    types: Mapping[str, int],
    opset: int,
    folder: Path,
    kept: Collection[str],
    is_nested: bool = False,
) -> dict[str, str]:
    """Change it in place, but for the nodes that write `kept`. Return the others that stay in
    float32, for want of a kernel, each with its operator."""
    for each in (*graph.input, *graph.output, *graph.value_info):
        if each.type.tensor_type.elem_type == _SINGLE:
            each.type.tensor_type.elem_type = _DOUBLE
    for tensor in graph.initializer:
        _to_float64(tensor, folder)
    nodes, left = list[Any](), dict[str, str]()
    for node in list(graph.node):
        is_chosen = any(name in kept for name in node.output)
        # ONNX Runtime runs a loop or a branch as a whole, so only its own kernels serve there.
        is_ours = has_own_kernel(node) and not (is_nested or _takes_only_single(node, 0, opset))
        can_be_float64 = is_ours or _has_kernel(node, opset)
        is_kept = is_chosen or not can_be_float64
        for attribute in () if is_kept else node.attribute:
            _to_float64(attribute.t, folder)
            if attribute.name in ("to", "dtype") and attribute.i == _SINGLE:
                attribute.i = _DOUBLE
        for inner in subgraphs(node):
            left |= double(inner, types, opset, folder, kept, is_nested=True)
        before, after = [], []
        for at, name in enumerate(node.input):
            if types.get(name) == _SINGLE and (is_kept or _takes_only_single(node, at, opset)):
                node.input[at] = f"{node.output[0]}/single {at}"
                before.append(helper.make_node("Cast", [name], [node.input[at]], to=_SINGLE))
        for at, name in enumerate(node.output) if is_kept else ():
            if types.get(name) == _SINGLE:
                node.name, node.output[at] = node.name or name, f"{name}/single"
                after.append(helper.make_node("Cast", [node.output[at]], [name], to=_DOUBLE))
        if is_kept and before and after and not is_chosen:
            left[node.name] = node.op_type
        nodes += [*before, node, *after]
    made = helper.make_graph(nodes, "copies", [], [])
    del graph.node[:]
    graph.node.extend(made.node)
    return left


def _to_float64(tensor: Any, folder: Path) -> None:
    if tensor.data_type == _SINGLE:
        tensor.CopyFrom(
            numpy_helper.from_array(read_tensor(tensor, folder).astype(np.float64), tensor.name)
        )


def _has_kernel(node: Any, opset: int) -> bool:
    if node.op_type == "Constant":
        return bool(node.attribute[0].name == "value")
    if node.op_type == "ConstantOfShape" and not node.attribute:
        return False
    if node.domain or node.op_type in recurrent.OPERATORS:
        return False
    return node.op_type in _operators_in_float64(opset)


@cache
def _operators_in_float64(opset: int) -> set[str]:
    kernels = [
        each
        for each in get_all_opkernel_def()
        if each.provider == "CPUExecutionProvider"
        and not each.domain
        and each.version_range[0] <= opset <= each.version_range[1]
    ]
    return {
        each.op_name
        for each in kernels
        if any(
            "tensor(double)" in kinds
            for name, kinds in each.type_constraints.items()
            if name != "U"
        )
    }


def _takes_only_single(node: Any, at: int, opset: int) -> bool:
    """Such as the scales of Resize."""
    formal = defs.get_schema(node.op_type, opset).inputs
    return "tensor(double)" not in formal[min(at, len(formal) - 1)].types
