"""Rewrites the rarer ways in which a file can hold its nodes and weights, as the usual ones."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx.inliner
from onnx import helper, numpy_helper

from tensorfuzz.models.onnx.protos import subgraphs
from tensorfuzz.models.onnx.weights import read_tensor


def without_functions(model: Any) -> Any:
    """The inliner skips a function that imports another version of an operator set. In a valid
    model, the function's operators mean the same in both."""
    versions = {each.domain: each.version for each in model.opset_import}
    for imported in (each for function in model.functions for each in function.opset_import):
        if imported.domain not in versions:
            model.opset_import.append(imported)
        imported.version = versions.setdefault(imported.domain, imported.version)
    return onnx.inliner.inline_local_functions(model)


def make_dense(graph: Any, folder: Path) -> None:
    graph.initializer.extend(_dense(each, folder) for each in graph.sparse_initializer)
    del graph.sparse_initializer[:]
    for node in graph.node:
        if node.op_type == "Constant" and (own := node.attribute[0]).name == "sparse_value":
            own.CopyFrom(helper.make_attribute("value", _dense(own.sparse_tensor, folder)))
        for inner in subgraphs(node):
            make_dense(inner, folder)


def _dense(sparse: Any, folder: Path) -> Any:
    values, places = (read_tensor(each, folder) for each in (sparse.values, sparse.indices))
    if places.ndim > 1:
        places = np.ravel_multi_index(tuple(places.T), sparse.dims)
    dense = np.zeros(math.prod(sparse.dims), values.dtype)
    dense[places] = values
    return numpy_helper.from_array(dense.reshape(sparse.dims), sparse.values.name)
