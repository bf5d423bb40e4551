"""Compiled models run compiled, and are set against their eager selves."""

from pathlib import Path

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tensorfuzz
from exports import compare
from support import OFF, fuzz

ROWS = np.float32(np.random.default_rng(0).random((8, 6)))
SMALL = {"executions": 60, "inputs": {"*": {"range": (0, 1)}}}


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


class Backend:
    """A compiler whose results are `gain` times too large. It counts the rows that it runs."""

    def __init__(self, gain=1.0):
        self.gain, self.rows, self.graphs = gain, 0, 0

    def __deepcopy__(self, memo):
        return self

    def __call__(self, graph, example):
        def run(*given):
            results = graph(*given)
            self.rows += len(results[0])
            return [each * self.gain for each in results]

        self.graphs += 1
        return run


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = torch.nn.Linear(6, 16), torch.nn.Linear(16, 3)

    def forward(self, x):
        return self.last((self.first(x).abs() + 1).log())


def compiled(how, backend, **options):
    net, options = Net(), {"backend": backend, **options}
    if how == "module":
        return torch.compile(net, **options)
    if how == "in place":
        net.compile(**options)
    if how == "submodule":
        net.last = torch.compile(net.last, **options)
    if how == "forward":
        net.forward = torch.compile(net.forward, **options)
    function = torch.compile(lambda x: net(x), **options)
    if how == "in a plain function":
        return lambda x: function(torch.tensor(x)).detach().numpy() if x.size else None
    return function if how == "function" else net


def kinds(result):
    assert not result.unchecked
    return [each.kind for each in result.findings]


WAYS = ["module", "in place", "submodule", "forward", "function", "in a plain function"]


@pytest.mark.parametrize("how", WAYS)
def test_every_row_runs_compiled_and_a_wrong_compiler_fails(how):
    sound = Backend()
    result = fuzz(compiled(how, sound), ROWS, **SMALL)
    assert result.clean
    assert sound.rows >= result.executions / 2  # The rest are gradients.
    assert sound.graphs <= 3
    assert kinds(fuzz(compiled(how, Backend(1.02)), ROWS, **SMALL)) == ["runtime"]


@pytest.mark.parametrize(("gain", "expected"), [(1, []), (1.02, ["runtime"])])
def test_compare_needs_no_reference_for_a_compiled_module(gain, expected):
    assert kinds(compare(compiled("module", Backend(gain)), ROWS, **SMALL)) == expected


def test_the_comparison_can_be_switched_off():
    model = compiled("module", Backend(1.1))
    assert fuzz(model, ROWS, objectives={"compilation": OFF}, **SMALL).clean


def test_the_recompile_limit_neither_stops_the_search_nor_is_used_up_by_it():
    backend = Backend()
    model = compiled("module", backend, dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=2), torch.no_grad():
        for count in (11, 12, 13):  # It has given up before the run begins.
            model(torch.zeros(count, 6))
        backend.gain = 1.1
        assert kinds(fuzz(model, ROWS, **SMALL)) == ["runtime"]
        assert backend.graphs > 4
        assert torch._dynamo.config.recompile_limit == 2
        before = backend.rows
        model(torch.zeros(77, 6))
    assert (backend.rows - before, model.training) == (77, True)


def test_hidden_layers_come_from_the_eager_original():
    model = {"use": compiled("in place", Backend(1.1)), "layers": ["first"]}
    (finding,) = fuzz(model, ROWS, **SMALL).findings
    assert np.allclose(finding.outputs["first"], finding.reference["first"])
    assert np.allclose(finding.outputs["output"], 1.1 * finding.reference["output"])


@pytest.mark.parametrize("how", ["in place", "forward"])
def test_a_copy_is_compiled_as_its_source_is(how):
    model = {"use": compiled(how, Backend(1.1)), "training": True}
    assert kinds(fuzz(model, ROWS, **SMALL)) == ["runtime"]


def test_a_replay_sets_the_new_model_against_its_own_eager_self():
    assert fuzz(compiled("module", Backend(1.1)), ROWS, run_dir="run", **SMALL).findings
    assert tensorfuzz.replay("run", model=compiled("module", Backend(1.1))).findings
    assert tensorfuzz.replay("run", model=compiled("module", "aot_eager")).clean


def test_state_and_randomness_are_no_fault_of_the_compiler():
    class Counting(Net):
        def __init__(self, noise):
            super().__init__()
            self.noise = noise
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            return super().forward(x + self.noise * torch.randn_like(x)) + self.calls

    for noise in (0, 0.1):
        assert fuzz(torch.compile(Counting(noise), backend="eager"), ROWS, **SMALL).clean


def test_a_jitted_function_that_differs_from_its_eager_self_fails():
    settings = {"gain": 1.0}
    stale = jax.jit(lambda x: jnp.tanh(x) * settings["gain"])
    for count in (1, 2, 8, 32):
        stale(jnp.zeros((count, 6)))
    settings["gain"] = 1.1  # The traces have the old one baked in.
    assert kinds(fuzz(lambda x: stale(x), ROWS, batch_size=8, **SMALL)) == ["runtime"]


def test_what_xla_reorders_is_no_finding():
    weights = np.float32(np.random.default_rng(1).normal(size=(6, 6)))

    @jax.jit
    def model(x):
        h = jnp.tanh(x @ weights) / 3
        variance = (h * h).mean(1) - h.mean(1) ** 2
        return jax.nn.softmax(h * 7), h.argmax(1), jnp.floor(x / 0.1), variance

    untapped = {"use": model, "risky_operations": False}
    assert fuzz(untapped, ROWS, batch_size=8, **SMALL | {"executions": 300}).clean


def xla_only(x):
    """Past 255, XLA saturates where TensorFlow's own kernel wraps."""
    return tf.cast(tf.cast(x * 1000, tf.uint8), tf.float32)


def keras_model(function):
    model = keras.Sequential([keras.Input((6,)), keras.layers.Lambda(function)])
    model.compile(jit_compile=True)
    return model


def saved_model(function):
    module = tf.Module()
    module.f = tf.function(function, [tf.TensorSpec((None, 6))], jit_compile=True)
    tf.saved_model.save(module, "saved", signatures=module.f)
    return Path("saved")


@pytest.mark.parametrize(
    "make", [lambda f: tf.function(f, jit_compile=True), keras_model, saved_model]
)
def test_xla_is_set_against_tensorflows_own_kernels(make):
    x = tf.constant(ROWS)
    assert not np.allclose(tf.function(xla_only, jit_compile=True)(x), xla_only(x))
    assert kinds(fuzz(make(xla_only), ROWS, batch_size=8, **SMALL)) == ["runtime"]
    assert fuzz(make(lambda x: tf.tanh(x * 3 + 1) / 7), ROWS, batch_size=8, **SMALL).clean
