"""Checks the parts of a SavedModel that loading it, or calling it, would run."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

from tensorfuzz.models.tensorflow.file_access import FileAccess

_INITIALISERS = ("saved_model_main_op", "legacy_init_op", "table_initializer")


def refuse_file_access(folder: Path, signature: str) -> None:
    for meta in tf.__internal__.saved_model.parse_saved_model(str(folder)).meta_graphs:
        access = FileAccess(meta.graph_def, folder)
        access.check_stand_ins()
        if meta.HasField("object_graph_def"):
            _check_objects(meta, access)
        else:
            _check_session(meta, access, signature)


def _check_objects(meta: Any, access: FileAccess) -> None:
    """TensorFlow 2 restores variables by itself, and runs only functions that an object has."""
    objects = meta.object_graph_def
    assets = {
        number
        for number, node in enumerate(objects.nodes)
        if node.HasField("asset") and not node.children
        if _is_inside(meta.asset_file_def[node.asset.asset_file_def_index])
    }
    names = set(objects.concrete_functions)
    for node in objects.nodes:
        names.update(node.function.concrete_functions)
        names.add(node.bare_concrete_function.concrete_function_name)
    for name in sorted(names):
        bound = objects.concrete_functions[name].bound_inputs  # Its last arguments.
        access.check_function(name, [at for at in range(-len(bound), 0) if bound[at] in assets])


def _check_session(meta: Any, access: FileAccess, signature: str) -> None:
    """TensorFlow 1 runs the graph's own operations to restore and to initialise."""
    collections, signatures = meta.collection_def, meta.signature_def
    access.check_restoring(meta.saver_def)
    packed = collections["saved_model_assets"].any_list.value
    assets = meta.asset_file_def or [AssetFileDef.FromString(each.value) for each in packed]
    variables = map(VariableDef.FromString, collections["local_variables"].bytes_list.value)
    initialisers = [
        *(name for key in _INITIALISERS for name in collections[key].node_list.value),
        *(each.initializer_name for each in variables),
        *_tensors(signatures["__saved_model_init_op"].outputs.values()),
    ]
    paths = {each.tensor_info.name: _is_inside(each) for each in assets}
    access.check_run(
        [f"^{name}" for name in initialisers], own_paths=[name for name in paths if paths[name]]
    )
    called = signatures[signature]
    access.check_run(_tensors(called.outputs.values()), fed=_tensors(called.inputs.values()))


def _tensors(described: Any) -> Iterator[str]:
    for each in described:
        sparse = each.coo_sparse
        yield from (each.name, sparse.values_tensor_name, sparse.indices_tensor_name)
        yield sparse.dense_shape_tensor_name
        yield from _tensors(each.composite_tensor.components)


def _is_inside(asset: Any) -> bool:
    """By its name alone, since a download cache links each file to somewhere else."""
    path = PureWindowsPath(asset.filename)  # This reads both kinds of slash.
    return not path.anchor and ".." not in path.parts
