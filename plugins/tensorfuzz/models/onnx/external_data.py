"""Keeps a graph's weights outside it, so that its edited copies stay small."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto

from tensorfuzz import Array
from tensorfuzz.models.numerics.graphs import LARGEST_MASK
from tensorfuzz.models.onnx.protos import subgraphs

_IN_MEMORY = "in-memory"
_HELD_BY_NUMPY = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT8, TensorProto.UINT8)


def set_weights_aside(model: Any) -> tuple[Any, dict[str, Array]]:
    """Return the model without its large weights, and those. Sessions are handed them."""
    read, weights = {name for node in model.graph.node for name in node.input}, {}
    for tensor in model.graph.initializer:
        is_large = math.prod(tensor.dims) > LARGEST_MASK and tensor.HasField("raw_data")
        if is_large and tensor.data_type in _HELD_BY_NUMPY and tensor.name in read:
            weights[tensor.name] = onnx.numpy_helper.to_array(tensor)
            tensor.ClearField("raw_data")
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=_IN_MEMORY)
    # Protobuf frees nothing until the whole message goes.
    return onnx.load_from_string(model.SerializeToString()) if weights else model, weights


def follow_links(model: Any, path: Path) -> Path:
    """Return the folder that the model's locations start from.

    A hub's cache links the model and its data into one folder of blobs. ONNX Runtime allows that
    folder only for a model that it opens by path, so here the locations are changed to the blobs'.
    """
    beside, blobs = path.absolute().parent.resolve(), path.resolve().parent
    entries = [e for t in _tensors(model.graph) for e in t.external_data if e.key == "location"]
    entries = [entry for entry in entries if entry.value != _IN_MEMORY]
    files = [(beside / entry.value).resolve() for entry in entries]
    if beside == blobs or not all(file.is_relative_to(blobs) for file in files):
        return beside
    for entry, file in zip(entries, files, strict=True):
        entry.value = file.relative_to(blobs).as_posix()
    return blobs


def _tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    yield from (part for each in graph.sparse_initializer for part in (each.values, each.indices))
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute)
        for inner in subgraphs(node):
            yield from _tensors(inner)
