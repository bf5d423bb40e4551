"""The real converters, and the faults that are planted in a graph before it goes through them."""

import json
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

# With 7-bit weights, no CPU's integer kernels saturate.
_PORTABLE = {"reduce_range": True}


def export(
    module: Any, example: Mapping[str, Any], path: Path, axes: Mapping[int, str] | None = None
) -> Path:
    """The outputs are called `logits` or `values`, as the module's attribute `gives` says."""
    name = getattr(module, "gives", "logits")
    sizes = {each: {0: "batch", **(axes or {})} for each in example} | {name: {0: "batch"}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.as_tensor, example.values())),
            path,
            input_names=list(example),
            output_names=[name],
            dynamic_axes=sizes,
            opset_version=17,
            dynamo=False,
        )
    return path


def static(source: Path, path: Path, batches: Iterable[Mapping[str, Any]], **options: Any) -> Path:
    pending = iter(batches)
    reader = SimpleNamespace(get_next=lambda: next(pending, None))
    quantization.quantize_static(
        source, path, reader, **{"per_channel": True} | _PORTABLE | options
    )
    return path


def dynamic(source: Path, path: Path, **options: Any) -> Path:
    quantization.quantize_dynamic(source, path, **options)
    return path


def half(source: Path, path: Path) -> Path:
    narrow = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
    narrow.topological_sort(is_deterministic=True)  # The converter puts its casts last.
    onnx.save(narrow.model, path)
    return path


def fused(source: Path, path: Path) -> Path:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(source, options)
    return path


def edited(source: Path, path: Path, edit: Callable[[Any], object]) -> Path:
    edit((model := onnx.load(source)).graph)
    onnx.save(model, path)
    return path


def set_attribute(graph: Any, node: str, **attributes: Any) -> None:
    own = next(each for each in graph.node if each.name == node)
    kept = [each for each in own.attribute if each.name not in attributes]
    del own.attribute[:]
    own.attribute.extend(
        [*kept, *(onnx.helper.make_attribute(*pair) for pair in attributes.items())]
    )


def change_constant(graph: Any, name: str, change: Callable[[np.ndarray], Any]) -> None:
    stored = next(each for each in graph.initializer if each.name == name)
    values = onnx.numpy_helper.to_array(stored)
    stored.CopyFrom(
        onnx.numpy_helper.from_array(np.array(change(values.copy()), values.dtype), name)
    )


def write_settings(folder: Path, truth: Mapping[str, tuple[str, str]], **settings: Any) -> None:
    """`truth` has each broken file's kind, and a part of the name of its culprit."""
    (folder / "settings.json").write_text(json.dumps({"truth": truth, **settings}, indent=1))
