"""The operation that made a NaN, and the layer where two models part."""

from pathlib import Path

import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import networks
from support import OFF, SEEDS, fuzz


def line_of(code):
    lines = Path(__file__).read_text().splitlines()
    return f"test_causes.py:{[each.strip() for each in lines].index(code) + 1}"


def two_bugs_in_tensorflow(x):
    root = tf.sqrt(0.9 - x[:, 0])
    return root + tf.math.log(x[:, 1])


def two_bugs_in_torch(x):
    x = torch.as_tensor(x)
    radical = torch.sqrt(0.9 - x[:, 0])
    return (radical + torch.log(x[:, 1])).numpy()


class TwoBugs(torch.nn.Module):
    def forward(self, x):
        return torch.sqrt(0.9 - x[:, 0]) + torch.log(x[:, 1])


def onnx_graph(body, **constants):
    text = f"net (float[n,6] x) => (float[n,6] y) {{ {body} }}"
    return networks.save_onnx(Path("model.onnx"), text, **constants)


def exported(module):
    shapes = ({0: torch.export.Dim("rows")},)
    return torch.export.export(module, (torch.tensor(SEEDS),), dynamic_shapes=shapes)


TWO_BUGS = {
    "graph": lambda: tf.function(two_bugs_in_tensorflow),
    "eager": lambda: two_bugs_in_tensorflow,
    "savedmodel": lambda: networks.save_function(
        two_bugs_in_tensorflow, Path("saved"), x=tf.TensorSpec([None, 6])
    ),
    "torch function": lambda: two_bugs_in_torch,
    "torch module": TwoBugs,
    "torch export": lambda: exported(TwoBugs()),
    "onnx": lambda: onnx_graph(
        "gap = Sub(c, x) root = Sqrt(gap) log = Log(x) y = Add(root, log)", c=np.float32(0.9)
    ),
}


@pytest.mark.parametrize("kind", TWO_BUGS)
def test_two_bugs_that_spoil_one_output_are_two_findings(kind):
    result = fuzz(TWO_BUGS[kind](), executions=3000)
    log, root = sorted(result.findings, key=lambda finding: "sqrt" in finding.group.lower())
    assert "log" in log.group.lower()
    assert "gives -inf for the argument 0" in log.cause
    assert "gives NaN for the argument -" in root.cause
    assert min(log.hits, root.hits) > 1
    assert not result.flaky
    assert result.extra_executions <= 2 * 5000


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("graph", "root = tf.sqrt(0.9 - x[:, 0])"),
        ("eager", "root = tf.sqrt(0.9 - x[:, 0])"),
        ("torch function", "radical = torch.sqrt(0.9 - x[:, 0])"),
        ("torch module", "return torch.sqrt(0.9 - x[:, 0]) + torch.log(x[:, 1])"),
    ],
)
def test_the_cause_quotes_the_source_line(kind, code):
    (finding,) = fuzz(TWO_BUGS[kind](), np.float32([[1, 0.5]]), executions=1).findings
    assert f"at {line_of(code)}: `{code}`" in finding.cause


MASK = np.float32([0, 0, 0, 0, -np.inf, -np.inf])


class Masked(torch.nn.Module):
    def forward(self, x):
        return (x + torch.tensor(MASK)).softmax(1) / x


@pytest.mark.parametrize(
    "make",
    [
        lambda: tf.function(lambda x: tf.nn.softmax(x + MASK) / x),
        Masked,
        lambda: onnx_graph("s = Add(x, mask) p = Softmax(s) y = Div(p, x)", mask=MASK),
    ],
)
def test_an_attention_mask_is_passed_over(make):
    (finding,) = fuzz(make(), executions=2000).findings
    assert "div" in finding.group.lower()


def test_a_nan_that_is_dropped_is_not_blamed():
    @tf.function
    def model(x):
        return tf.where(x > 2, tf.sqrt(x - 2), x) + tf.math.log(x)

    assert [finding.group for finding in fuzz(model).findings] == ["Log"]


def test_the_cause_is_found_inside_a_loop():
    @tf.function
    def model(x):
        for _ in tf.range(3):
            x = tf.exp(x * 1.1)
        return x * 1e30

    (finding,) = fuzz(model, np.float32([[3], [4]]), executions=2).findings
    assert finding.group.endswith("Exp")


def test_a_keras_cause_names_its_layer():
    dense = keras.layers.Dense(2, kernel_initializer=keras.initializers.Constant(20))
    model = keras.Sequential(
        [keras.Input((6,), name="x"), dense, keras.layers.Activation("exponential", name="grow")]
    )
    (finding,) = fuzz(model).findings
    assert "grow" in finding.group
    assert "gives inf for the argument 88.7" in finding.cause


def test_a_fault_in_a_torch_backward_pass_is_named():
    class Norm(torch.nn.Module):
        def forward(self, x):
            return x.sqrt().sum(1)

    (finding,) = fuzz({"use": Norm(), "watch_gradients": True}).findings
    assert "sqrt" in finding.group.lower()
    assert "no finite gradient at 0" in finding.cause


def cause_at(model, *values, **options):
    seeds, limits = np.float32([values]), {"x": {"range": (-200, 200)}}
    return fuzz(model | options, seeds, inputs=limits, executions=1).findings[0].cause


@pytest.mark.parametrize(
    "model",
    [
        {"use": "torch", "module": lambda x: torch.acos(x / 2)},
        {"use": "jax", "function": lambda x: jnp.arccos(x / 2)},
        {"use": tf.function(lambda x: tf.acos(x / 2))},
    ],
)
def test_a_gradient_is_blamed_on_the_operation_and_the_argument_that_the_user_wrote(model):
    cause = cause_at(model, 0.5, 2, watch_gradients=True)
    assert cause.lower().startswith("the gradient of acos")
    assert "is infinite for the argument 1, at test_causes.py:" in cause
    assert "clip the argument short of it" in cause


@pytest.mark.parametrize(
    ("function", "x", "hint"),
    [
        (torch.sqrt, -1e-7, "Rounding can carry"),
        (torch.sqrt, -5, None),
        (lambda x: x / 1e-37, 100, "Keep the divisor"),
        (lambda x: x * 1e36 / 1e-3, 100, None),
        (lambda x: x**30.0, 100, None),
    ],
)
def test_a_hint_is_given_only_if_it_fits(function, x, hint):
    cause = cause_at({"use": "torch", "module": lambda x: function(x)}, x)
    assert f"Hint: {hint}" in cause if hint else "Hint" not in cause


def test_a_formula_in_the_framework_is_named_beside_the_users_line():
    def divergence(x):
        first, second = (torch.distributions.Poisson(rate) for rate in x.abs().T)
        return torch.distributions.kl_divergence(first, second)

    cause = cause_at({"use": "torch", "module": divergence}, 1, 0)
    assert f"at {line_of('return torch.distributions.kl_divergence(first, second)')}" in cause
    assert "(inside, at kl.py:" in cause
    norm = {"use": "jax", "function": lambda x: jnp.linalg.norm(x, axis=1)}
    assert "(inside, at linalg.py:" in cause_at(norm, 0, 0, watch_gradients=True)


def test_a_fault_that_the_optimiser_makes_is_put_down_to_it():
    @tf.function(input_signature=[tf.TensorSpec([None, 6])])
    def model(x):
        return tf.math.log(1 - tf.sigmoid(20 * x) + 1e-12)

    (finding,) = fuzz(model).findings
    assert "optimiser has rewritten the graph" in finding.cause
    assert fuzz({"use": model, "optimize": False}).clean


def test_a_disagreement_is_traced_to_the_layer_that_loses_precision():
    def dense(name, scale, bias):
        weights = keras.initializers.Identity(scale)
        bias = keras.initializers.Constant(bias)
        return keras.layers.Dense(6, name=name, kernel_initializer=weights, bias_initializer=bias)

    layers = [dense("first", 1, 0), dense("offset", 1, 500), dense("cancel", 1, -500)]
    model = keras.Sequential([keras.Input((6,), name="x"), *layers, dense("last", 2, 0)])
    half = {"use": model, "precision": "float16"}
    objectives = {"disagreement": {"atol": 0.1, "rtol": 0}}
    finding = fuzz(half, reference=model, objectives=objectives).findings[0]
    errors = {each.layer: each.error for each in finding.layers}
    assert errors["offset"] < 1e-3 < 0.05 < errors["cancel"]
    assert finding.cause.startswith("Rounding explains the difference.")
    assert "offset" in finding.culprits[0]


@pytest.mark.parametrize("kind", ["onnx", "litert", "torch"])
def test_layers_are_matched_across_runtimes_by_their_values(kind, tmp_path):
    def always(outputs, reference):
        return np.ones(len(outputs["total"]), bool)

    (finding,) = fuzz(
        getattr(networks, kind)(tmp_path, None).model,
        networks.COLUMNS,
        reference=networks.keras_model(),
        objectives={"always": always, "disagreement": OFF},
        executions=5,
    ).findings
    (hidden,) = (each for each in finding.layers if each.reference_layer == "hidden")
    assert "hidden" in hidden.layer
    assert hidden.error < 1e-5
