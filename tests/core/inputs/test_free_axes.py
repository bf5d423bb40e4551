"""The axes that a model declares free, and inputs that have no batch axis."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tensorfuzz
from networks import save_onnx
from support import OFF, fuzz, plan_of, taking
from tensorfuzz import Axis, ConfigError, InputSpec, ModelInfo, Plugin, TensorFuzzError, hookimpl

SERIES = np.random.default_rng(0).random((4, 12), np.float32)
QUIET = {"console": OFF}


def declaring(function, **shapes):
    class Declared(Plugin):
        @hookimpl
        def describe(self):
            return ModelInfo(inputs={name: InputSpec(shape=s) for name, s in shapes.items()})

        @hookimpl
        def predict(self, inputs):
            return function(**inputs)

    return Declared()


def axes_of(model, seeds=SERIES, **settings):
    return {n: c.axes for n, c in plan_of(model, seeds, executions=40, **settings).columns.items()}


def mean(x):
    return x.mean(axis=1)


def baked_in():
    text = (
        "net (float[n,time] x) => (float[n] y) { s = ReduceSum<keepdims=0>(x, axes) y = Div(s, k) }"
    )
    return save_onnx("model.onnx", text, axes=np.array([1]), k=np.array(12, np.float32))


def test_a_length_that_an_export_has_baked_in_is_found_unless_it_is_pinned():
    (finding,) = fuzz(baked_in(), SERIES, reference=mean, compare=True, executions=200).findings
    assert finding.kind == "defect"
    assert finding.inputs["x"].shape != (12,)
    pinned = {"axes": {"time": (12, 12)}, "executions": 200}
    assert fuzz(baked_in(), SERIES, reference=mean, compare=True, **pinned).clean


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (Axis(name="x_0", low=1, high=76),)),
        ({"axes": {"x_0": (8, 200)}}, (Axis(name="x_0", low=8, high=200),)),
        ({"inputs": {"x": {"shape": ["t"], "range": (0, 1)}}}, (Axis(name="t", low=1, high=76),)),
        ({"axes": {"x_0": (12, 12)}}, ()),
        ({"inputs": {"x": {"shape": [12]}}}, ()),
        ({"inputs": {"x": {"fixed": [0]}}}, ()),
        ({"inputs": {"x": {"max_change": 0.1}}}, ()),
        ({"reference": taking((12,))}, ()),
    ],
)
def test_the_sizes_of_a_free_axis(settings, expected):
    assert axes_of(taking((None,)), **settings)["x"] == expected


def in_blocks(x):
    assert 8 <= x.shape[1] <= 32
    return x.reshape(len(x), -1, 4).max(axis=2).mean(axis=1)


def test_only_the_sizes_that_the_source_takes_are_searched():
    model = declaring(in_blocks, x=(None,))
    for settings in ({}, {"reference": in_blocks}):
        assert axes_of(model, **settings)["x"] == (Axis(name="x_0", low=8, high=32, step=4),)
        assert fuzz(model, SERIES, **settings).clean


def test_the_run_says_which_sizes_are_left_out_and_why():
    def short(x):
        if x.shape[1] > 20:
            raise IndexError("past the table of positions")
        return x[:, :2].squeeze(axis=1) if x.shape[1] == 1 else x

    (note,) = [n for n in fuzz(declaring(short, x=(None,)), SERIES).notes if "not searched" in n]
    assert "at 1, the model gave outputs that cannot be read" in note
    assert "at 21, the model raised IndexError: past the table of positions." in note


@pytest.mark.parametrize("error", [TensorFuzzError("its runtime is gone"), SystemExit(3)])
def test_an_error_that_stops_a_run_is_no_invalid_size(error):
    def fragile(x):
        if x.shape[1] > 20:
            raise error
        return mean(x)

    with pytest.raises(TensorFuzzError, match=r"its runtime is gone|tried to exit"):
        fuzz(taking((None,)), SERIES, reference=declaring(fragile, x=(None,)))


def test_values_on_which_the_source_raises_at_any_size_are_a_finding():
    def strict(x):
        assert x.max() < 2
        return mean(x)

    def grow(inputs):
        return {"x": np.full((len(inputs["x"]), 13), 3.0)}

    settings = {"inputs": {"x": {"range": (0, 3)}}, "search": "paper"}
    mutators = {"grow": grow, "noise": OFF, "resize": OFF}
    result = fuzz(
        declaring(mean, x=(None,)), SERIES, reference=strict, mutators=mutators, **settings
    )
    assert [each.objective for each in result.findings] == ["crash"]


def test_a_size_too_small_to_give_a_number_is_left_out():
    model = declaring(lambda x: x[:, 2:].sum(axis=1) / np.float32(x[:, 2:].shape[1]), x=(None,))
    assert axes_of(model)["x"][0].low == 3


def test_a_model_that_raises_at_a_size_that_its_source_takes_fails():
    model = declaring(lambda x: mean(x.reshape(len(x), 12)), x=(None,))
    assert [each.objective for each in fuzz(model, SERIES, reference=mean).findings] == ["crash"]


@pytest.mark.parametrize("objectives", [{}, {"crash": OFF}])
def test_a_resized_row_on_which_the_source_raises_is_no_finding(objectives):
    def fussy(x):
        assert x.shape[1] == 12 or (x.shape[1] % 7 and x.max() < 1)
        return mean(x)

    settings = {"reference": fussy, "inputs": {"x": {"range": (0, 1)}}, "objectives": objectives}
    result = fuzz(declaring(fussy, x=(None,)), SERIES, **settings)
    assert (result.clean, result.unchecked, result.flaky) == (True, (), ())
    assert any("rows are left out" in n and "raised AssertionError" in n for n in result.notes)


def test_axes_that_cannot_change_alone_change_together():
    model = declaring(lambda x, mask: mean(x * mask), x=(None,), mask=(None,))
    axes = axes_of(model, {"x": SERIES, "mask": np.ones(SERIES.shape, int)})
    assert axes["x"] == axes["mask"] == (Axis(name="x_0", low=1, high=76),)
    square = declaring(lambda x: (x @ x).sum(axis=(1, 2)), x=(None, None))
    height, width = axes_of(square, SERIES.reshape(3, 4, 4))["x"]
    assert height == width == Axis(name="x_0", low=1, high=12)


def test_a_stored_run_keeps_its_sizes():
    fuzz(baked_in(), SERIES, reference=mean, run_dir="run", executions=200)
    again = tensorfuzz.resume("run", reference=mean, executions=300, reporters=QUIET)
    assert again.plan.columns["x"].axes == (Axis(name="time", low=1, high=76),)
    assert tensorfuzz.replay("run", reference=mean, reporters=QUIET).findings


def test_a_run_that_began_with_one_size_goes_on_with_one():
    fuzz(taking((12,)), SERIES, run_dir="run", executions=100)
    again = tensorfuzz.resume("run", taking((None,)), executions=200, reporters=QUIET)
    assert again.plan.columns["x"].axes == ()


class Mean(torch.nn.Module):
    def forward(self, x):
        return x.mean(1)


def test_an_exported_program_is_searched_within_its_own_bounds():
    sizes = {"x": {0: torch.export.Dim("n"), 1: torch.export.Dim("t", min=4, max=20)}}
    program = torch.export.export(Mean(), (torch.tensor(SERIES),), dynamic_shapes=sizes)
    result = fuzz(program, SERIES, reference=Mean(), executions=200)
    (axis,) = result.plan.columns["x"].axes
    assert (result.clean, axis.low, axis.high) == (True, 4, 20)


def test_a_keras_model_and_its_conversion_agree_at_every_size():
    layers = [keras.layers.Conv1D(2, 3, activation="relu"), keras.layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input((None, 1)), *layers])
    Path("model.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    result = fuzz("model.tflite", SERIES[..., None], reference=model, compare=True, executions=300)
    assert fuzz("model.tflite", SERIES[..., None], executions=200).clean
    (column,) = result.plan.columns.values()
    assert (result.clean, column.axes[0].low, column.axes[0].high) == (True, 3, 76)


class Tempered(torch.nn.Module):
    def forward(self, x, temperature):
        return x / temperature


SCALARS = {"x": SERIES, "temperature": np.linspace(0.5, 2, 4, dtype=np.float32)}


def tempered_onnx(divisor="temperature"):
    text = "net (float temperature, float[n,12] x) => (float[n,12] y)"
    body = f"{{ least = Max(temperature, k) y = Div(x, {divisor}) }}"
    return save_onnx("model.onnx", text + body, k=np.array(0.4, np.float32))


def tempered_program():
    return torch.export.export(Tempered(), (torch.tensor(SERIES[:2]), torch.tensor(1.0)))


def tempered_function():
    specs = [tf.TensorSpec((None, 12)), tf.TensorSpec(())]
    return tf.function(lambda x, temperature: x / temperature, input_signature=specs)


def tempered_litert():
    function = tempered_function()
    concrete = [function.get_concrete_function()]
    converter = tf.lite.TFLiteConverter.from_concrete_functions(concrete, function)
    Path("model.tflite").write_bytes(converter.convert())
    return "model.tflite"


@pytest.mark.parametrize(
    "make", [tempered_onnx, tempered_program, tempered_function, tempered_litert]
)
def test_a_scalar_input_has_its_own_value_in_each_row(make):
    assert fuzz(make(), SCALARS, reference=Tempered(), compare=True, executions=100).clean


def test_a_fault_that_needs_a_scalar_to_change_is_found():
    limits = {"temperature": {"range": (0.1, 2)}}
    result = fuzz(
        tempered_onnx("least"), SCALARS, reference=Tempered(), inputs=limits, max_findings=1
    )
    assert result.findings[0].inputs["temperature"] < 0.4


def unbatched_onnx():
    text = "net (float[12] x) => (float[1] y) { logs = Log(x) y = ReduceMin(logs) }"
    return {"path": save_onnx("model.onnx", text)}


def one_example(log):
    def model(x):
        assert x.shape == (12,)
        return log(x).min()[None]

    return model


def in_jax():
    import jax.numpy as jnp

    return {"use": "jax", "function": one_example(jnp.log)}


@pytest.mark.parametrize(
    "make",
    [
        unbatched_onnx,
        in_jax,
        lambda: {"use": one_example(np.log)},
        lambda: {"use": "torch", "module": one_example(torch.log)},
    ],
)
def test_a_model_that_takes_one_example(make):
    model = make() | {"batched": False}
    (finding,) = fuzz(model, SERIES, inputs={"x": {"range": (0, 1)}}, max_findings=1).findings
    (output,) = finding.outputs.values()
    assert (finding.objective, output.tolist()) == ("nonfinite", [-np.inf])


def test_a_file_with_no_batch_axis_is_told_of_the_option():
    with pytest.raises(ConfigError, match="batched = false"):
        fuzz(unbatched_onnx(), SERIES)
