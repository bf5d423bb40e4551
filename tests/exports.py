"""A small convolutional classifier in ONNX, its faults, and the real converters."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import tensorfuzz
from networks import save_onnx
from support import OFF, UNIT

_rng = np.random.default_rng(1)
_SHAPES = {"k1": (4, 1, 3, 3), "k2": (6, 4, 3, 3), "w3": (96, 16), "w4": (16, 5)}
WEIGHTS = {
    name: np.float32(_rng.normal(size=shape) * 2 / np.sqrt(np.prod(shape) / min(shape[0], 16)))
    for name, shape in _SHAPES.items()
} | {"b1": np.float32(_rng.normal(size=4) / 5), "b3": np.float32(_rng.normal(size=16) / 5)}
# As in MNIST the border is black, so no seed shows how it is padded.
IMAGES = np.pad(np.float32(_rng.random((220, 1, 6, 6)) ** 3), [(0, 0), (0, 0), (1, 1), (1, 1)])
SEEDS, CALIBRATION = IMAGES[:20], IMAGES[20:]

_PARTS = {
    "padded": "Pad(x, pads)",
    "conv1": "Conv(padded, k1, b1)",
    "relu1": "Relu(conv1)",
    "conv2": "Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(relu1, k2)",
    "relu2": "Relu(conv2)",
    "flat": "Flatten(relu2)",
    "dense": "Gemm(flat, w3, b3)",
    "leaky": "LeakyRelu<alpha = 0.1>(dense)",
    "logits": "Gemm(leaky, w4)",
}
FAULTS = {
    "padded": {"padded": 'Pad<mode = "edge">(x, pads)'},
    "conv2": {"conv2": "Conv<pads = [0, 0, 2, 2], strides = [2, 2]>(relu1, k2)"},
    "leaky": {"leaky": "LeakyRelu<alpha = 0.01>(dense)"},
    "dense": {"w3": np.where(np.arange(16) == 3, np.roll(WEIGHTS["w3"], 1, 0), WEIGHTS["w3"])},
}


def graph(file, signature, parts, **constants):
    """Each node is named as its result is, in capitals."""
    body = "\n".join(f"{name} = {part}" for name, part in parts.items())
    model = onnx.load(save_onnx(file, f"net {signature} {{ {body} }}", **constants))
    for node in model.graph.node:
        node.name = node.output[0].upper()
    onnx.save(model, file)
    return Path(file)


def network(file="source.onnx", **changes):
    parts, weights = ({n: changes.get(n, v) for n, v in d.items()} for d in (_PARTS, WEIGHTS))
    signature = "(float[n,1,8,8] x) => (float[n,5] logits)"
    return graph(file, signature, parts, pads=np.int64([0, 0, 1, 1] * 2), **weights)


def static(source, data=CALIBRATION, file="int8.onnx", **options):
    pending = iter([{"x": data}])
    reader = SimpleNamespace(get_next=lambda: next(pending, None))
    # With 7-bit weights, no CPU's integer kernels saturate.
    quantization.quantize_static(source, file, reader, **{"reduce_range": True} | options)
    return Path(file)


def operators(source, data=CALIBRATION):
    unsigned = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType.QUInt8)
    return static(source, data, quant_format=quantization.QuantFormat.QOperator, **unsigned)


def dynamic(source):
    quantization.quantize_dynamic(source, "dynamic.onnx", weight_type=quantization.QuantType.QUInt8)
    return Path("dynamic.onnx")


def half(source, file="half.onnx"):
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), file)
    return Path(file)


def fused(source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "fused.onnx"
    onnxruntime.InferenceSession(source, options)
    return Path("fused.onnx")


CONVERTERS = {
    "float32": Path,
    "static": static,
    "per channel": lambda source: static(source, per_channel=True),
    "operators": operators,
    "dynamic": dynamic,
    "float16": half,
    "fused": fused,
}


def rescaled(file, name, factor):
    model = onnx.load(file)
    stored = next(each for each in model.graph.initializer if each.name == f"{name}_scale")
    values = onnx.numpy_helper.to_array(stored) * np.float32(factor)
    stored.CopyFrom(onnx.numpy_helper.from_array(values, stored.name))
    onnx.save(model, file)
    return file


def as_black_box(file):
    session = onnxruntime.InferenceSession(file)
    return lambda x: {"logits": session.run(None, {"x": np.float32(x)})[0]}


def compare(model, seeds=SEEDS, **settings):
    """`tensorfuzz.compare` with a small budget and no console, by default against the network."""
    defaults = {"executions": 600, "reporters": {"console": OFF}}
    if seeds is SEEDS:
        defaults["inputs"] = UNIT
        defaults["reference"] = settings.get("reference") or network()
    return tensorfuzz.compare(model, seeds, **defaults | settings)


def causes(result):
    return [(each.kind, *each.culprits[:1]) for each in result.findings]
