"""A float64 copy as the reference shows digits that float32 loses."""

from pathlib import Path

import jax
import keras
import numpy as np
import pytest
import torch

import networks
from exports import compare
from support import fuzz
from tensorfuzz import ConfigError

SEEDS = np.float32(np.random.default_rng(0).normal(0, 10, (8, 6)))
LIMITS = {"*": {"range": (-1000, 1000)}}


def variance(x, mean, sound):
    """With 1 added, so that a result near 0 is no finding by itself."""
    centre = mean(x)
    if sound:
        return 1 + mean((x - centre) * (x - centre))
    return 1 + (mean(x * x) - centre * centre)


@keras.saving.register_keras_serializable()
class Variance(keras.layers.Layer):
    def __init__(self, sound, **options):
        super().__init__(**options)
        self.sound = sound

    def call(self, x):
        return variance(x, lambda v: keras.ops.mean(v, 1, True), self.sound)


def in_onnx(sound):
    middle = "d = Sub(x, c) s = Mul(d, d) v = ReduceMean<axes = [1]>(s)"
    if not sound:
        middle = "s = Mul(x, x) m = ReduceMean<axes = [1]>(s) q = Mul(c, c) [sub] v = Sub(m, q)"
    nodes = f"c = ReduceMean<axes = [1]>(x) {middle} y = Add(v, one)"
    text = f"g (float[n,6] x) => (float[n,1] y) {{ {nodes} }}"
    return {"path": networks.save_onnx(Path("variance.onnx"), text, one=np.float32(1))}


MODELS = {
    "torch": lambda sound: {
        "use": "torch",
        "module": lambda x: variance(x, lambda v: v.mean(1, True), sound),
    },
    "keras": lambda sound: {"use": keras.Sequential([keras.Input((6,)), Variance(sound)])},
    "jax": lambda sound: {
        "use": jax.jit(lambda x: variance(x, lambda v: v.mean(1, keepdims=True), sound))
    },
    "onnx": in_onnx,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_subtraction_that_cancels_is_named_and_a_sound_formula_passes(name):
    settings = {"inputs": LIMITS, "executions": 1500, "max_findings": 1}
    result = fuzz(MODELS[name](False) | {"precision": "float64"}, SEEDS, **settings)
    assert "float64" in result.plan.reference
    assert "float64" not in result.plan.model
    (finding,) = result.findings
    assert "sub" in " ".join(finding.culprits).lower()
    assert "loses the digits" in finding.cause
    assert fuzz(MODELS[name](True) | {"precision": "float64"}, SEEDS, **settings).clean


def test_compare_fails_lost_digits_and_passes_a_sound_network():
    (finding,) = compare(in_onnx(False), SEEDS, precision="float64", inputs=LIMITS).findings
    assert (finding.kind, finding.culprits) == ("defect", ("sub",))
    torch.manual_seed(0)
    layers = [
        torch.nn.Linear(6, 32),
        torch.nn.LayerNorm(32),
        torch.nn.GELU(),
        torch.nn.Linear(32, 4),
    ]
    assert compare(torch.nn.Sequential(*layers), SEEDS, precision="float64", inputs=LIMITS).clean


def test_an_operator_with_no_float64_kernel_gives_no_verdict_until_it_is_accepted():
    nodes = "[pool] h = LpPool<kernel_shape = [2]>(x) y = Erf(h)"
    text = f"g (float[n,1,6] x) => (float[n,1,5] y) {{ {nodes} }}"
    model = {"path": networks.save_onnx(Path("pool.onnx"), text), "precision": "float64"}
    result = fuzz(model, SEEDS[:, None], executions=200)
    assert (result.findings, result.clean) == ((), False)
    assert "kernel for LpPool," in result.unchecked[0]
    assert 'model.keep_float32 = ["pool"]' in result.unchecked[0]
    assert fuzz(model | {"keep_float32": ["pool"]}, SEEDS[:, None], executions=200).clean


@pytest.mark.parametrize(
    "nodes",
    [
        "h = Erf(x) y = GlobalAveragePool(h)",
        "y = AveragePool<kernel_shape = [3, 2], strides = [2, 3], ceil_mode = 1>(x)",
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], "
        "ceil_mode = 1, count_include_pad = 1>(x)",
        'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, w)',
        "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 1], "
        "group = 2>(x, w)",
        'y = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">'
        "(x, , scales)",
        'y = Resize<mode = "linear">(x, , scales)',
    ],
)
def test_what_the_runtime_lacks_in_float64_is_computed_all_the_same(nodes):
    rng = np.random.default_rng(0)
    stored = {"w": np.float32(rng.random((2, 2, 2, 3))), "scales": np.float32([1, 1, 1.4, 0.6])}
    text = f"g (float[n,2,5,6] x) => (float[n,c,a,b] y) {{ {nodes} }}"
    path = networks.save_onnx(Path("model.onnx"), text, **stored)
    seeds = np.float32(rng.random((4, 2, 5, 6)))
    assert compare(path, seeds, precision="float64", executions=40).clean


@pytest.mark.parametrize(
    ("kind", "gates", "options"),
    [("LSTM", 4, ""), ("GRU", 3, ""), ("GRU", 3, ", linear_before_reset = 1"), ("RNN", 1, "")],
)
def test_a_recurrent_layer_is_computed_in_float64(kind, gates, options):
    rng = np.random.default_rng(0)
    shapes = {"w": (2, 3 * gates, 2), "u": (2, 3 * gates, 3), "b": (2, 6 * gates)}
    stored = {name: np.float32(rng.normal(size=shape) / 2) for name, shape in shapes.items()}
    text = f"""g (float[n,4,2] x, int32[n] lengths) => (float[n,4,2,3] y, float[n,2,3] last) {{
        t = Transpose<perm = [1, 0, 2]>(x)
        all, h = {kind}<hidden_size = 3, direction = "bidirectional"{options}>(t, w, u, b, lengths)
        y = Transpose<perm = [2, 0, 1, 3]>(all) last = Transpose<perm = [1, 0, 2]>(h) }}"""
    path = networks.save_onnx(Path("recurrent.onnx"), text, **stored)
    seeds = {"x": np.float32(rng.normal(size=(4, 4, 2))), "lengths": np.int32([1, 2, 3, 4])}
    assert compare(path, seeds, precision="float64", executions=40).clean


@pytest.mark.parametrize(
    "options", ["", "<pads = [1, 2, 0, 1], strides = [2, 1]>", "<dilations = [1, 2], group = 2>"]
)
def test_a_sound_convolution_passes_against_float64(options):
    rng = np.random.default_rng(0)
    kernel = np.float32(rng.random((4, 1 if "group" in options else 2, 2, 3)))
    text = f"g (float[n,2,5,6] x) => (float[n,4,a,b] y) {{ y = Conv{options}(x, w, b) }}"
    path = networks.save_onnx(Path("conv.onnx"), text, w=kernel, b=np.float32([1, 2, 3, 4]))
    assert compare(path, np.float32(rng.random((4, 2, 5, 6))), precision="float64").clean


def test_digits_that_a_convolution_loses_are_seen():
    text = "g (float[n,1,6] x) => (float[n,1,4] y) { [conv] y = Conv(x, w) }"
    path = networks.save_onnx(Path("conv.onnx"), text, w=np.float32([[[1e7, 1, -1e7]]]))
    seeds = np.float32([[[1, 0.3, 1, 0.3, 1, 0.3]]])
    result = fuzz({"path": path, "precision": "float64"}, seeds, executions=200, max_findings=1)
    assert result.findings[0].culprits == ("conv",)


@pytest.mark.parametrize("name", ["torch", "keras", "jax"])
def test_float64_seeds_never_pass_a_model_by_comparing_it_with_itself(name):
    model, seeds = MODELS[name](False) | {"precision": "float64"}, np.float64(SEEDS)
    if name == "torch":  # Only it leaves the seeds as they are.
        with pytest.raises(ConfigError, match="computes in float64 already"):
            fuzz(model, seeds, inputs=LIMITS)
    else:
        assert fuzz(model, seeds, inputs=LIMITS, executions=1500, max_findings=1).findings
