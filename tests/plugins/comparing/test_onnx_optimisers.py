"""The fused and quantised operators that ONNX Runtime's tools write have a twin."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

import exports
from exports import causes, compare, fused

_rng = np.random.default_rng(0)
TOKENS = {
    "input_ids": _rng.integers(0, 30, (6, 5)),
    "attention_mask": np.int64(np.arange(5) < _rng.integers(4, 6, (6, 1))),
    "token_type_ids": _rng.integers(0, 2, (6, 5)),
}
IDS = {"input_ids": {"range": (0, 29)}}  # A fused attention takes no mask with holes.


def kinds(file):
    return {node.op_type for node in onnx.load(file).graph.node}


def dynamic(source, **options):
    options["extra_options"] = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, "dynamic.onnx", reduce_range=True, **options)
    return Path("dynamic.onnx")


def exported(module, file, example):
    axes = {name: {0: "batch", 1: "time"} for name in (*example, "y")}
    given = tuple(torch.tensor(each) for each in example.values())
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": list(example), "output_names": ["y"], "dynamic_axes": axes}
        torch.onnx.export(module.eval(), given, file, dynamo=False, opset_version=17, **names)
    return file


def with_a_gain(file):
    """A copy whose result is 2% too large."""
    model = onnx.load(file)
    last = next(node for node in model.graph.node if "y" in node.output)
    last.output[list(last.output).index("y")] = "sound"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1.02), "gain"))
    model.graph.node.append(onnx.helper.make_node("Mul", ["sound", "gain"], ["y"], "GAIN"))
    onnx.save(model, "broken.onnx")
    return Path("broken.onnx")


def check(model, expected, source, seeds, **settings):
    assert set(expected.split()) <= kinds(model)
    settings |= {"reference": source, "executions": 30}
    result = compare(model, seeds, **settings)
    assert (causes(result), result.unchecked) == ([], ())
    assert causes(compare(with_a_gain(model), seeds, **settings)) == [("defect", "GAIN")]


class Bert(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
        config = transformers.BertConfig(
            vocab_size=30, num_hidden_layers=1, initializer_range=0.2, **sizes
        )
        self.bert = transformers.AutoModel.from_config(config, attn_implementation="eager")

    def forward(self, ids, mask, types):
        return self.bert(input_ids=ids, attention_mask=mask, token_type_ids=types)[0]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return exported(Bert(), tmp_path_factory.mktemp("bert") / "bert.onnx", TOKENS)


def optimised(file, **choices):
    options = FusionOptions("bert")
    vars(options).update(choices)
    model = optimize_model(str(file), "bert", 2, 16, options, opt_level=0)
    model.save_model_to_file("optimised.onnx")
    return Path("optimised.onnx")


FOR_BERT = {
    "Attention BiasGelu EmbedLayerNormalization SkipLayerNormalization": optimised,
    "MultiHeadAttention": lambda file: optimised(file, use_multi_head_attention=True),
    "Attention Cast": lambda file: exports.half(optimised(file)),
    "QAttention QEmbedLayerNormalization": lambda file: dynamic(optimised(file)),
    "QAttention MatMulInteger": lambda file: dynamic(optimised(file), per_channel=True),
    "DynamicQuantizeMatMul MatMulIntegerToFloat": lambda file: fused(dynamic(file)),
    "FusedMatMul": fused,
}


@pytest.mark.parametrize("expected", FOR_BERT)
def test_an_optimised_transformer(bert, expected):
    check(FOR_BERT[expected](bert), expected, bert, TOKENS, inputs=IDS)


def test_a_fast_gelu_needs_a_tolerance(bert):
    model = optimised(bert, enable_gelu_approximation=True)
    check(model, "FastGelu", bert, TOKENS, inputs=IDS, objectives={"defect": {"tolerance": 0.005}})


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.lstm = torch.nn.LSTM(12, 10, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.lstm(x)[0]


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantised_lstm_whose_gates_the_exporter_has_reordered(per_channel):
    seeds = np.float32(np.random.default_rng(0).normal(size=(8, 4, 12)))
    model = dynamic(exported(Recurrent(), "lstm.onnx", {"x": seeds}), per_channel=per_channel)
    check(model, "DynamicQuantizeLSTM", Recurrent(), seeds)


def pooling_network():
    parts = {
        "c": "Conv<pads = [1, 1, 1, 1]>(x, k1, b1)",
        "r": "Relu(c)",
        "m": "MaxPool<kernel_shape = [2, 2]>(r)",
        "z": 'Resize<mode = "linear">(m, , scales)',
        "p": "Pad(z, pads, filling)",
        "d": "Conv(p, k2)",
        "leaky": "LeakyRelu<alpha = 0.2>(d)",
        "s": "Sigmoid(d)",
        "times": "Mul(leaky, s)",
        "plus": "Add(times, s)",
        "chosen": "Where(mask, plus, s)",
        "a": "AveragePool<kernel_shape = [2, 2]>(chosen)",
        "g": "GlobalAveragePool(a)",
        "f": "Flatten(g)",
        "joined": "Concat<axis = 1>(f, f)",
        "h": "MatMul(joined, w)",
        "soft": "Softmax(h)",
        "y": "Gemm(soft, w4)",
    }
    stored = {name: exports.WEIGHTS[name] for name in ("k1", "b1", "k2", "w4")} | {
        "w": exports.WEIGHTS["w3"][:12] * 4,
        "scales": np.float32([1, 1, 2, 1]),
        "pads": np.int64([0, 0, 1, 1] * 2),
        "filling": np.float32(0.31),
        "mask": np.arange(7) % 3 > 0,
    }
    return exports.graph("pooling.onnx", "(float[n,1,8,8] x) => (float[n,5] y)", parts, **stored)


def operators(source):
    unsigned = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType.QUInt8)
    every = {"extra_options": {"ForceQuantizeNoInputCheck": True}}
    return exports.static(
        source, quant_format=quantization.QuantFormat.QOperator, **unsigned, **every
    )


def for_this_cpu(source):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "layout.onnx", 4
    onnxruntime.InferenceSession(source, options)
    return Path("layout.onnx")


_QLINEAR = (
    "Conv LeakyRelu Sigmoid Mul Add Where AveragePool GlobalAveragePool Concat MatMul Softmax"
)
FOR_POOLING = {
    " ".join(f"QLinear{each}" for each in _QLINEAR.split()) + " QGemm": operators,
    "QLinearConv Transpose": lambda file: for_this_cpu(operators(file)),
    "QLinearConv": lambda file: fused(exports.static(file)),
    "ConvInteger": exports.dynamic,
    "FusedConv": fused,
    "Conv": for_this_cpu,
}


@pytest.mark.parametrize("expected", FOR_POOLING, ids=lambda names: names[-24:])
def test_an_optimised_convolutional_network(expected):
    source = pooling_network()
    check(FOR_POOLING[expected](source), expected, source, exports.IMAGES[20:32])
