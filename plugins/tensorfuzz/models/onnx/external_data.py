"""Finds the weights that a graph keeps in other files, for a copy that has no file of its own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorfuzz.models.onnx.rounding import subgraphs


def follow_links(model: Any, path: Path) -> Path:
    """Return the folder that the model's locations start from.

    A hub's cache links the model and its data into one folder of blobs. ONNX Runtime allows that
    folder only for a model that it opens by path, so here the locations are changed to the blobs'.
    """
    beside, blobs = path.absolute().parent.resolve(), path.resolve().parent
    entries = [e for t in _tensors(model.graph) for e in t.external_data if e.key == "location"]
    files = [(beside / entry.value).resolve() for entry in entries]
    if beside == blobs or not all(file.is_relative_to(blobs) for file in files):
        return beside
    for entry, file in zip(entries, files, strict=True):
        entry.value = file.relative_to(blobs).as_posix()
    return blobs


def _tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute)
        for inner in subgraphs(node):
            yield from _tensors(inner)
