"""Each back end as the model under test, and as the source."""

import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import exports
import networks
from exports import CALIBRATION, SEEDS, causes, compare
from support import NO_RERUNS, UNIT

ROWS = np.float32(np.random.default_rng(0).normal(size=(8, 6)))
WIDE = {"*": {"range": (-50, 50)}}


class Norm(torch.nn.Module):
    """In float16 the square overflows from 256 on, and the result is then a quiet zero."""

    def forward(self, x):
        square = (10 * x).pow(2)
        return x * torch.rsqrt(square.mean(-1, keepdim=True) + 1)


def with_norm():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 6), Norm(), torch.nn.Linear(6, 20))


def to_onnx(module, rows, file):
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "n"}}}
        torch.onnx.export(module, (torch.tensor(rows),), file, dynamo=False, **names)
    return Path(file)


def test_a_quiet_overflow_in_pytorch_is_found_at_the_square():
    (finding,) = compare(with_norm(), ROWS, precision="float16", inputs=WIDE).findings
    assert (finding.kind, finding.culprits[0]) == ("overflow", "1")
    assert "pow at test_frameworks.py" in finding.cause
    assert np.isfinite(finding.outputs["output"]).all()


@pytest.mark.parametrize(("precision", "limit"), [("float16", 3), ("bfloat16", 50)])
def test_a_pytorch_copy_that_stays_in_range_passes(precision, limit):
    inputs = {"*": {"range": (-limit, limit)}}
    assert compare(with_norm(), ROWS, precision=precision, inputs=inputs).clean


@pytest.mark.parametrize("converted", [True, False])
def test_the_same_overflow_is_found_in_onnx(converted):
    source = to_onnx(with_norm(), ROWS, "source.onnx")
    how = {"reference": with_norm()} if converted else {"precision": "float16"}
    result = compare(exports.half(source) if converted else source, ROWS, inputs=WIDE, **how)
    assert causes(result) == [("overflow", "/1/Pow")]


def test_a_keras_copy_overflows_in_the_layer_that_squares():
    x = keras.Input((6,), name="x")
    square = keras.layers.Multiply(name="square")([10 * x, 10 * x])
    model = keras.Model(x, x * keras.ops.rsqrt(keras.ops.mean(square, -1, keepdims=True) + 1))
    (finding,) = compare(model, ROWS, precision="float16", inputs=WIDE).findings
    assert finding.kind == "overflow"
    assert "square" in finding.culprits[0]
    assert compare(model, ROWS, precision="bfloat16", inputs=WIDE).clean


def test_a_hugging_face_copy_passes_until_a_layer_outgrows_float16():
    sentences = ["the film was good", "not a very bad film", "bad"]
    settings = networks.TINY_BERT | {"hidden_act": "relu"}
    model, _ = networks.save_transformer("bert", "BertForSequenceClassification", **settings)
    assert compare("bert", sentences, precision="float16", executions=100).clean
    layer = model.bert.encoder.layer[0]
    layer.intermediate.dense.weight.data *= 300
    layer.output.dense.weight.data *= 300
    model.save_pretrained("bert")
    finding = compare("bert", sentences, precision="float16", executions=100).findings[0]
    assert (finding.kind, finding.culprits[0]) == ("overflow", "bert.encoder.layer.0.output.dense")


def convolutional(slope=0.2):
    torch.manual_seed(0)
    nn = torch.nn
    front = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.LeakyReLU(slope), nn.Conv2d(8, 8, 3)
    module = nn.Sequential(*front, nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(128, 20))
    for _ in range(30):
        module(torch.tensor(CALIBRATION))
    return module.eval()


@pytest.mark.parametrize("random_seed", range(3))
def test_layers_are_lined_up_through_folded_batch_norms(random_seed):
    sound, broken = (to_onnx(convolutional(k), SEEDS, f"{k}.onnx") for k in (0.2, 0.02))
    assert compare(exports.static(sound, per_channel=True), reference=convolutional()).clean
    export = exports.static(broken, per_channel=True)
    result = compare(export, reference=convolutional(), random_seed=random_seed)
    assert causes(result) == [("defect", "/2/LeakyRelu")]


class Difference(torch.nn.Module):
    """Two large products that nearly cancel, each summed in the given order."""

    def __init__(self, order, gain=1.0):
        super().__init__()
        rng = np.random.default_rng(0)
        large, small = 2000 * rng.normal(size=(64, 20)), gain * rng.normal(size=(64, 20))
        self.order = order
        self.one, self.other = (torch.tensor(w[order]).float() for w in (large + small, large))

    def forward(self, x):
        x = x.flatten(1)[:, self.order]
        return x @ self.one - x @ self.other


@pytest.mark.parametrize(("gain", "kinds"), [(1, []), (1.05, ["defect"])])
def test_a_model_that_magnifies_float32s_rounding_has_no_defect_for_that(gain, kinds):
    source, export = Difference([*range(64)]), Difference([*range(63, -1, -1)], gain)
    x = torch.tensor(SEEDS)
    assert (export(x) - source(x)).abs().max() > 1e-3 * source(x).std()
    assert [each.kind for each in compare(export, reference=source).findings] == kinds


def test_a_jax_product_may_be_summed_in_another_order():
    rng = np.random.default_rng(0)
    first, second, large = (np.float32(rng.normal(size=s)) for s in ((6, 64), (64, 20), (64, 20)))
    first, second = np.tile(first, 2), np.concatenate([second + 2e3 * large, -2e3 * large])
    order = rng.permutation(128)
    model = {"use": "jax", "function": lambda x: jnp.dot(x @ first[:, order], second[order])}
    settings = {"executions": 200, "objectives": NO_RERUNS}
    assert compare(model, np.abs(ROWS), reference=lambda x: x @ first @ second, **settings).clean


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("gain", "kinds"), [(1, []), (1.0625, ["defect"])])
def test_jax_code_that_computes_in_a_narrow_float_has_a_twin(dtype, gain, kinds):
    weights = np.float32(np.random.default_rng(0).normal(size=(6, 20)))

    def network(dtype, gain):
        def function(x):
            return gain * jnp.tanh(x.astype(dtype) @ jnp.asarray(weights).astype(dtype))

        return {"use": "jax", "function": function}

    result = compare(network(dtype, gain), ROWS, reference=network("float32", 1), executions=200)
    assert ([each.kind for each in result.findings], result.unchecked) == (kinds, ())


class Scaled(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        torch.manual_seed(0)
        self.gain, self.dense = gain, torch.nn.Linear(6, 20).bfloat16()

    def forward(self, x):
        return self.gain * self.dense(x.to(self.dense.weight.dtype))


@pytest.mark.parametrize(("gain", "kinds"), [(1, []), (1.02, ["defect"])])
@pytest.mark.parametrize("narrow", ["model", "source"])
def test_bfloat16_on_either_side_hides_no_small_defect(narrow, gain, kinds):
    model, source = Scaled(gain), Scaled(1)
    (source if narrow == "model" else model).float()
    result = compare(model, ROWS, reference=source, executions=300)
    assert ([each.kind for each in result.findings], result.unchecked) == (kinds, ())


def keras_network(activation="relu6"):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    front = keras.Input((8, 8, 1), name="x"), layers.Conv2D(8, 3, activation="relu", name="conv")
    back = layers.Dense(16), layers.Activation(activation, name="bend"), layers.Dense(20)
    return keras.Sequential([*front, layers.Flatten(), *back])


def converted(model, how, brightness=1):
    model.export("saved", verbose=False)
    settings = {} if how == "float32" else {"optimizations": [tf.lite.Optimize.DEFAULT]}
    if how == "int8":
        rows = np.moveaxis(CALIBRATION, 1, -1)[:, None] * brightness
        settings["representative_dataset"] = lambda: ([row] for row in rows)
        settings |= dict.fromkeys(("inference_input_type", "inference_output_type"), tf.int8)
    if how == "float16":
        settings["target_spec"] = tf.lite.TargetSpec(supported_types=[tf.float16])
    return networks.to_litert(Path("saved"), **settings)


def against_keras(file):
    return compare(
        file, np.moveaxis(SEEDS, 1, -1), reference=keras_network(), inputs={"*": UNIT["x"]}
    )


@pytest.mark.parametrize("how", ["float32", "weights", "float16", "int8"])
def test_litert_passes_if_sound_and_names_a_wrong_activation(how):
    assert against_keras(converted(keras_network(), how)).clean
    (finding,) = against_keras(converted(keras_network("tanh"), how)).findings
    assert finding.kind == "defect"
    assert "bend" in " ".join(finding.culprits[:2]) or "Tanh" in " ".join(finding.culprits[:2])


def test_litert_calibrated_on_dim_images_fails():
    result = against_keras(converted(keras_network(), "int8", brightness=0.4))
    assert [each.kind for each in result.findings] == ["calibration"]


def test_a_constant_that_litert_saturates_is_an_overflow():
    gains = np.float32([5e3] * 6 + [3e5] * 2)
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8, use_bias=False)])
    model.set_weights([np.diag(gains)])
    seeds = np.float32(np.random.default_rng(0).random((12, 8)))
    result = compare(converted(model, "float16"), seeds, reference=model, executions=60)
    assert [each.kind for each in result.findings] == ["overflow"]
    assert "the constant 3e+05 becomes 6.55e+04" in result.findings[0].cause


def masked(least):
    def function(x):
        is_real = jnp.array([[True], [False]])
        return jax.nn.softmax(jnp.where(is_real, x.reshape(-1, 2, 3), least(x.dtype)))

    return function


def clipped_log(x):
    eps = jnp.finfo(x.dtype).eps
    return jnp.log(1 - jnp.clip(x * 0 + 1, eps, 1 - eps)) * 1e-4 + x


IN_FLOAT16 = {
    "finfo.min": (masked(lambda dtype: jnp.finfo(dtype).min), []),
    "-1e9": (masked(lambda dtype: -1e9), ["overflow"]),
    "finfo.eps": (clipped_log, []),
    "mean": (lambda x: jnp.mean(x + 2e4, 1), []),
    "std": (lambda x: jnp.std(x * 200, 1), []),
    "sum": (lambda x: jnp.sum(x + 2e4, 1), ["overflow"]),
    "var": (lambda x: jnp.var(x * 1e3, 1), ["overflow"]),
}


@pytest.mark.parametrize("name", IN_FLOAT16)
def test_a_jax_copy_overflows_just_where_jax_itself_does(name):
    function, kinds = IN_FLOAT16[name]
    assert jnp.isfinite(function(jnp.float16(ROWS[:2]))).all() == (not kinds)
    model = {"use": function, "risky_operations": False}
    result = compare(model, ROWS[:2], precision="float16", executions=3)
    assert ([each.kind for each in result.findings], result.unchecked) == (kinds, ())
