"""A pass needs a twin, agreement as close as float32's, or a budget that the user set."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exports
from exports import FAULTS, causes, compare, network, static
from support import OFF, UNIT, command, fuzz
from tensorfuzz import ModelInfo, Plugin, hookimpl

ROWS = np.float32(np.random.default_rng(0).uniform(0.1, 0.8, (20, 4)))
WEIGHTS = np.float32(np.random.default_rng(1).normal(size=(4, 32)))
SIGNATURE = "(float[n,4] x) => (float[n,32] y)"


def price(x):
    return 100 + 50 * x @ WEIGHTS[:, :3]


def rounded_price(x):
    return np.float32(np.float16(price(x)))


def against(source, model, **settings):
    return compare(model, ROWS, reference=source, **{"inputs": UNIT} | settings)


def suggested(result):
    """The setting that a run names, as `objectives` takes it."""
    text = " ".join([*result.unchecked, *(each.advice for each in result.findings)])
    table, key, value = re.search(r"objectives\.(\w+)\.(\w+) = (\S+)\.", text).groups()
    return {table: {key: float(value)}}


def linear(file="source.onnx", **parts):
    return exports.graph(file, SIGNATURE, parts or {"y": "MatMul(x, w)"}, w=WEIGHTS)


def test_a_black_box_that_rounds_has_no_verdict_until_it_has_the_budget_that_is_named():
    result = against(price, rounded_price)
    assert (result.findings, result.clean) == ((), False)
    (reason,) = result.unchecked
    assert re.search(
        r"since it is a plain function. 'output' is 0\.0\d+% off on the median", reason
    )
    assert against(price, rounded_price, objectives=suggested(result), random_seed=1).clean


def test_a_quantised_classifier_in_a_black_box_is_asked_for_an_agreement():
    model = exports.as_black_box(static(network("copy.onnx")))
    result = compare(model)
    assert (result.findings, suggested(result)) == ((), {"budget": {"min_agreement": 0.95}})
    assert compare(model, objectives=suggested(result)).clean
    broken = exports.as_black_box(static(network("broken.onnx", **FAULTS["conv2"])))
    assert causes(compare(broken)) == [("budget",)]


def test_a_black_box_that_agrees_on_the_seeds_is_held_to_that():
    assert compare(exports.as_black_box(network("copy.onnx"))).clean
    broken = exports.as_black_box(network("broken.onnx", **FAULTS["padded"]))
    assert causes(compare(broken)) == [("defect",)]


@settings(max_examples=10)
@given(st.floats(1.002, 3), st.sampled_from(["defect", "budget", "runtime"]))
def test_no_black_box_that_is_off_everywhere_passes(gain, left_out):
    result = against(price, lambda x: gain * price(x), objectives={left_out: OFF}, executions=60)
    assert not result.clean


@pytest.mark.parametrize("wrong", [-1e4, 1])
@pytest.mark.parametrize("budget", [{}, {"atol": 1, "seeds_only": True}, {"min_cosine": -1}])
def test_a_gross_error_fails_a_black_box(wrong, budget):
    def model(x):
        return np.where(x[:, :1] > 0.85, wrong, rounded_price(x))

    (finding,) = against(price, model, objectives={"budget": budget}).findings
    assert (finding.kind, finding.outputs["output"][0]) == ("budget", wrong)
    assert "That is no rounding" in finding.cause


def test_a_budget_for_labels_does_not_cover_another_output():
    def source(x):
        return {"logits": x @ WEIGHTS, "price": price(x)}

    def model(x):
        return source(x) | {"price": 1.02 * price(x)}

    result = against(source, model, objectives={"budget": {"min_agreement": 0.9}})
    assert (result.findings, result.clean) == ((), False)
    assert "'price' is" in result.unchecked[0]


def test_labels_alone_are_held_to_equality_or_to_the_budget():
    def above(limit):
        return lambda x: np.int64(x[:, 0] > limit)

    assert against(above(0.85), above(0.85)).clean
    assert causes(against(above(0.85), above(0.95))) == [("defect",)]
    assert against(above(0.85), above(0.95), objectives={"budget": {"min_agreement": 1}}).clean


@pytest.mark.parametrize(
    "walked",
    [
        lambda x: {"output": {}["misspelt"]},
        lambda x: {"other": x @ WEIGHTS},
        lambda x: {"output": x @ WEIGHTS},
        lambda x: {"output": x @ WEIGHTS * np.nan},
        lambda x: {"output": x},
    ],
)
def test_no_bug_in_a_walk_turns_a_defect_into_a_pass(walked):
    class Half(Plugin):
        @hookimpl
        def describe(self):
            return ModelInfo(precision="float16")

        @hookimpl
        def predict(self, inputs):
            return {"output": np.float32(np.float16(1.02 * inputs["x"] @ WEIGHTS))}

        @hookimpl
        def walk(self, inputs):
            return walked(inputs["x"])

    assert not against(lambda x: x @ WEIGHTS, Half(), executions=100).clean


def test_the_command_exits_with_2_and_says_why_once():
    np.save("seeds.npy", ROWS)
    Path("m.py").write_text("def source(x): return x\ndef half(x): return x.astype('float16')\n")
    flags = "--reference", "m.py:source", "--seeds", "seeds.npy", "--executions", 100
    done = command("compare", "m.py:half", *flags, "--run-dir", "run")
    assert done.returncode == 2
    assert re.search(r"^NO VERDICT Rounding cannot be told .* objectives.budget", done.stderr, re.M)
    assert done.stderr.count("cannot be told") == 1
    assert re.search(r"^Checks +defect", done.stderr, re.M)
    assert re.search(r"^Error +output: 0\.0\d+% on the median seed", done.stderr, re.M)
    assert "<h1>NO VERDICT" in Path("run/report.html").read_text()


def noisy(x, rng=np.random.default_rng(0)):  # noqa: B008
    return x @ WEIGHTS + np.float32(rng.normal(0, 0.05, (len(x), 32)))


@pytest.mark.parametrize("converter", ["float32", "dynamic"])
def test_an_export_that_is_random_is_named_as_such(converter):
    parts = {
        "m": "MatMul(x, w)",
        "noise": "RandomNormalLike<scale = 0.05>(m)",
        "y": "Add(m, noise)",
    }
    (finding,) = against(
        linear(), exports.CONVERTERS[converter](linear("n.onnx", **parts))
    ).findings
    assert (finding.kind, finding.culprits) == ("defect", ("NOISE",))
    assert finding.cause.startswith("The model is random, and the source is not")


@pytest.mark.parametrize("above", [0, 0.9])
def test_a_function_that_is_random_anywhere_is_named_as_such(above):
    def model(x):
        return np.where(x[:, :1] > above, noisy(x), x @ WEIGHTS)

    (finding,) = against(lambda x: x @ WEIGHTS, model).findings
    assert finding.group == "randomness"


def test_a_random_source_gives_no_verdict():
    result = against(noisy, linear())
    assert (result.findings, result.clean) == ((), False)
    assert "the source is random" in result.unchecked[0]
    assert against(noisy, linear(), objectives={"budget": {"atol": 1}}).clean


@pytest.mark.parametrize("converter", ["float32", "float16", "static"])
def test_a_nan_that_the_source_has_too_is_one_finding(converter):
    parts = {"left": "Sub(edge, x)", "root": "Sqrt(left)", "y": "MatMul(root, w)"}
    source = exports.graph("source.onnx", SIGNATURE, parts, w=WEIGHTS, edge=np.float32(0.875))
    convert = exports.CONVERTERS[converter]
    model = static(source, ROWS) if converter == "static" else convert(source)
    limits = {"x": {"range": (0, 1), "levels": 9}}
    (finding,) = (
        f for f in against(source, model, inputs=limits).findings if f.kind != "calibration"
    )
    assert finding.objective == "nonfinite"
    assert np.isnan(finding.reference["y"]).any()


def test_a_mask_of_minus_infinity_in_both_models_passes():
    def masked(x):
        return np.where(np.arange(32) > 20, -np.inf, x @ WEIGHTS)

    assert against(masked, masked).clean


def test_the_tolerance_that_is_suggested_accepts_an_approximation_and_no_more():
    def bent(file, gain):
        parts = {"m": "MatMul(x, w)", "bent": "Tanh(m)", "y": "Mul(bent, gain)"}
        return exports.graph(file, SIGNATURE, parts, w=WEIGHTS, gain=np.float32(gain))

    source = bent("source.onnx", 1)
    result = against(source, bent("near.onnx", 1.0023))
    assert (causes(result), suggested(result)) == (
        [("defect", "Y")],
        {"defect": {"tolerance": 0.005}},
    )
    assert against(source, "near.onnx", objectives=suggested(result)).clean
    assert not against(source, bent("far.onnx", 1.02), objectives=suggested(result)).clean


def test_objectives_work_in_any_order():
    def model(x):
        return {"same": 1.002 * price(x), "other": x}

    objectives = {
        "budget": {},
        "defect": {"output": "same", "tolerance": 0.01},
        "disagreement": OFF,
    }
    source = {"reference": lambda x: {"same": price(x)}, "inputs": UNIT}
    assert fuzz(model, ROWS, objectives=objectives, **source).clean
