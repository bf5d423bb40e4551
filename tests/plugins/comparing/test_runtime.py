"""A runtime is compared with its own graph."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.quantization import QuantType

import exports
from exports import causes, compare
from support import UNIT
from tensorfuzz import Plugin, Step, hookimpl

ROWS = np.float32(np.random.default_rng(0).uniform(0.5, 1, (200, 64)))


def test_saturating_kernels_fail_on_just_the_cpus_that_have_them():
    weights = np.float32(np.random.default_rng(1).uniform(0.8, 1, (64, 20)))
    signature = "(float[n,64] x) => (float[n,20] y)"
    source = exports.graph("source.onnx", signature, {"y": "MatMul(x, w)"}, w=weights)
    model = exports.static(source, ROWS, reduce_range=False, activation_type=QuantType.QUInt8)
    given = onnxruntime.InferenceSession(model).run(None, {"x": ROWS})[0]
    saturates = np.abs(given / (ROWS @ weights) - 1).mean() > 0.05
    result = compare(model, ROWS[:10], reference=source, inputs=UNIT)
    assert causes(result) == [("runtime",)] * bool(saturates)
    versions = result.measurements["runtime"]["machine"]["versions"]
    assert versions["onnxruntime"] == onnxruntime.__version__


class BadlyOptimised(Plugin):
    """A back end whose graph says tanh, and whose optimiser takes a short cut above 0.9."""

    @hookimpl
    def predict(self, inputs):
        return {"output": np.where(inputs["x"] > 0.9, 1, np.tanh(inputs["x"]))}

    @hookimpl
    def unoptimised(self, inputs):
        return {"output": np.tanh(inputs["x"])}

    @hookimpl
    def walk(self, inputs, visit):
        value = np.tanh(inputs["x"])
        step = Step(name="tanh", node="tanh", operation="tanh")
        return {"output": visit(step, value) if visit else value}


def test_an_optimiser_s_fault_is_the_runtime_s_in_any_back_end():
    result = compare(BadlyOptimised(), ROWS[:4] / 2, reference=lambda x: np.tanh(x), inputs=UNIT)
    assert causes(result) == [("runtime",)]
    assert "and 0% with its optimiser off" in result.findings[0].cause


def test_a_runtime_s_larger_error_does_not_hide_a_defect_of_the_graph():
    def source(x):
        return np.tanh(x) - 0.02 * (x > 0.9)

    result = compare(BadlyOptimised(), ROWS[:4] / 2, reference=source, inputs=UNIT)
    assert sorted(finding.kind for finding in result.findings) == ["defect", "runtime"]


class Rounding(Plugin):
    """A back end whose graph says that it rounds x, and whose kernels multiply it by a gain."""

    step: Step
    gain: object

    @hookimpl
    def predict(self, inputs):
        x, spacing = inputs["x"], self.step.spacing
        rounded = np.float32(np.float16(x)) if spacing is None else np.rint(x / spacing) * spacing
        return {"output": rounded * self.gain(x)}

    @hookimpl
    def walk(self, inputs, visit):
        return {"output": visit(self.step, inputs["x"]) if visit else inputs["x"]}


@pytest.mark.parametrize("rounding", [{"format": "float16"}, {"spacing": np.float32(1 / 255)}])
@pytest.mark.parametrize(
    ("gain", "kinds"),
    [
        (lambda x: 1, []),
        (lambda x: 1.04, ["runtime"]),
        (lambda x: np.where(x[:, :1] > 0.9, 0.5, 1), ["runtime"]),
    ],
)
def test_kernels_that_round_are_held_to_their_graph_on_every_input(rounding, gain, kinds):
    model = Rounding(step=Step(name="x", node="x", operation="round", **rounding), gain=gain)
    result = compare(model, ROWS[:8] / 2, reference=lambda x: x, inputs=UNIT)
    assert ([each.kind for each in result.findings], result.unchecked) == (kinds, ())
