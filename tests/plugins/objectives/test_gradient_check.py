import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from flax import nnx
from torch.nn import functional

from support import NO_RERUNS, SEEDS, fuzz
from tensorfuzz import ConfigError


def check(model, low=-3, high=3, executions=300, **options):
    settings = {"inputs": {"*": {"range": (low, high)}}, "executions": executions}
    return fuzz(
        model, objectives={"gradient_check": options, **NO_RERUNS}, max_findings=1, **settings
    )


def only_finding(model, *span, **options):
    result = check(model, *span, **options)
    assert not result.flaky
    (finding,) = result.findings
    return finding


def in_torch(function, **options):
    return {"use": "torch", "module": function, **options}


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, incoming):
        return 2 * ctx.saved_tensors[0].abs() * incoming


class RowSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sum(1)

    @staticmethod
    def backward(ctx, incoming):
        return incoming[0].expand(len(incoming), 6)


@pytest.mark.parametrize("batched", [True, False])
def test_a_wrong_backward_is_named_beside_a_harmless_detach(batched):
    def model(x):
        return Square.apply((x - x.max().detach()).softmax(-1) + x).tanh()

    finding = only_finding(in_torch(model, batched=batched))
    assert finding.inputs["x"].min() < 0
    assert finding.kind == "defect"
    assert "Square.backward, at test_gradient_check.py" in finding.cause


def test_incoming_gradients_differ_between_the_rows_of_a_batch():
    finding = only_finding(in_torch(lambda x: RowSum.apply(x)))
    assert "RowSum.backward" in finding.cause
    assert "the function's own slope is 1" in finding.detail


def _under_no_grad(x):
    with torch.no_grad():
        scale = x.norm(dim=1, keepdim=True)
    return x * scale


@pytest.mark.parametrize(
    ("model", "culprit"),
    [
        (in_torch(lambda x: x * x.detach().exp()), "detach"),
        (in_torch(_under_no_grad), "norm under no_grad"),
        (in_torch(lambda x: x * x.sum().item(), batched=False), "item"),
        ({"use": "jax", "function": lambda x: x * jax.lax.stop_gradient(x)}, "stop_gradient"),
        (tf.function(lambda x: x * tf.stop_gradient(x), autograph=False), "StopGradient"),
    ],
)
def test_a_stopped_gradient_is_said_to_be_one(model, culprit):
    finding = only_finding(model)
    assert finding.kind == "stopped"
    assert f"stopped by {culprit}, at test_gradient_check.py" in finding.cause


def test_stops_can_be_allowed_and_hide_no_other_fault():
    def straight_through(x):
        return x + (x.round() - x).detach()

    assert check(in_torch(straight_through), executions=100, allow_stops=True).clean
    mixed = in_torch(lambda x: torch.cat([x[:, :2].detach(), Square.apply(x[:, 2:])], 1))
    assert "Square.backward" in only_finding(mixed, allow_stops=True).cause


def test_a_custom_vjp_is_named():
    @jax.custom_vjp
    def soften(x):
        return jnp.tanh(x)

    soften.defvjp(lambda x: (jnp.tanh(x),) * 2, lambda y, g: (g * (1 - y),))
    model = {"use": "jax", "function": lambda x: 2 * soften(x), "batched": False}
    assert "the custom_vjp rule of soften" in only_finding(model).cause


def test_a_custom_gradient_of_tensorflow_is_named():
    @tf.custom_gradient
    def capped(x):
        return tf.minimum(x, 2.0), lambda incoming: incoming

    finding = only_finding(tf.function(lambda x: tf.sin(capped(x))))
    assert finding.inputs["x"].max() > 2
    assert "the custom_gradient of capped" in finding.cause


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(ctx, incoming):
        x, weight = ctx.saved_tensors
        return incoming * weight, (incoming * x.abs()).sum(0)


def _scaled_in_torch():
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(6))

        def forward(self, x):
            return Scale.apply(x, self.gain)

    return Layer()


def _scaled_in_flax():
    scale = jax.custom_vjp(lambda x, w: x * w)
    scale.defvjp(lambda x, w: (x * w, (x, w)), lambda r, g: (g * r[1], (g * abs(r[0])).sum(0)))

    class Layer(nnx.Module):
        def __init__(self):
            self.gain = nnx.Param(jnp.ones(6))

        def __call__(self, x):
            return scale(x, self.gain[...])

    return Layer()


def _scaled_in_tensorflow():
    gain = tf.Variable(tf.ones(6), name="gain")

    @tf.custom_gradient
    def scale(x, w):
        return x * w, lambda g: (g * w, tf.reduce_sum(g * abs(x), 0))

    return tf.function(lambda x: scale(x, gain + 0), autograph=False)


@pytest.mark.parametrize("make", [_scaled_in_torch, _scaled_in_flax, _scaled_in_tensorflow])
def test_a_custom_function_that_is_wrong_only_for_its_weight_is_found(make):
    finding = only_finding(make())
    assert finding.inputs["x"].min() < 0
    assert "at weights/gain" in finding.detail
    assert finding.cause.startswith("The backward pass that was written for this function")


def test_a_special_case_with_the_wrong_slope_is_found():
    def model(x):
        return torch.where(x == 0, 0, x.sin())

    finding = only_finding(in_torch(model), 0, 1)
    assert "= 0 the backward pass gives 0" in finding.detail
    assert "at exactly this value and at none beside it, by eq" in finding.cause


def test_a_nan_gradient_where_the_function_is_smooth_is_found():
    finding = only_finding(in_torch(lambda x: torch.where(x > 0, x.sqrt(), x)))
    assert "stops being finite in sqrt" in finding.cause


@pytest.mark.parametrize(
    "function",
    [
        functional.hardtanh,
        lambda x: x.median(1).values,
        lambda x: (255 * x).round() / 255,
        lambda x: (x + 1e4) - 1e4,
        lambda x: functional.layer_norm(x, (6,)),
        lambda x: x - x.mean(0),
    ],
)
def test_kinks_jumps_and_rounding_raise_no_alarm(function):
    result = check(in_torch(lambda x: function(x)), executions=600)
    assert result.clean
    assert not result.flaky


def test_stairs_as_fine_as_the_inputs_digits_are_no_slope():
    assert check(in_torch(lambda x: (1000 * x).floor()), -1000, 1000).clean


def test_a_disagreement_in_gradients_alone_is_blamed_on_the_backward_pass():
    model, reference = (
        in_torch(f, watch_gradients=True) for f in (lambda x: Square.apply(-x), lambda x: x * x)
    )
    (finding,) = fuzz(model, reference=reference, max_findings=1).findings
    assert "Square.backward" in finding.cause


@pytest.mark.parametrize(
    ("model", "seeds", "reason"),
    [
        (lambda x: np.tanh(x), SEEDS, "with a backward pass"),
        (in_torch(lambda x: x.tanh()), SEEDS.astype(np.float16), "float32 or float64"),
    ],
)
def test_what_cannot_be_checked_is_refused(model, seeds, reason):
    with pytest.raises(ConfigError, match=reason):
        fuzz(model, seeds, objectives=["gradient_check"])
