"""Sound exports pass, and broken ones fail with the right kind and culprit."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exports
import tensorfuzz
from exports import CALIBRATION, CONVERTERS, FAULTS, SEEDS, causes, compare, network, static
from support import OFF, UNIT, fuzz


@pytest.mark.quick
@pytest.mark.parametrize("converter", CONVERTERS)
def test_a_sound_export_passes(converter):
    result = compare(CONVERTERS[converter](network("copy.onnx")), executions=2000)
    assert (causes(result), result.clean) == ([], True)


@pytest.mark.parametrize("converter", CONVERTERS)
@pytest.mark.parametrize("node", FAULTS)
def test_a_defect_is_one_finding_that_names_its_node(node, converter):
    result = compare(CONVERTERS[converter](network("broken.onnx", **FAULTS[node])))
    (finding,) = (each for each in result.findings if each.kind != "calibration")
    assert finding is result.findings[0]
    assert finding.kind == "defect"
    named = "dense" if (node, converter) == ("leaky", "fused") else node
    assert any(named in name.lower() for name in finding.culprits[:2]), finding.cause
    assert finding.is_seed == (node != "padded") or finding.seeds_reached > 1


@pytest.mark.quick
def test_two_defects_are_two_findings():
    result = compare(static(network("broken.onnx", **FAULTS["conv2"], **FAULTS["leaky"])))
    assert sorted(causes(result)) == [("defect", "CONV2"), ("defect", "LEAKY")]


def test_a_wrong_weight_is_counted():
    (finding,) = compare(
        static(network("broken.onnx", **FAULTS["dense"])), executions=2000
    ).findings
    assert "values are not the source's" in finding.cause
    assert finding.seeds_reached > 0.8 * len(SEEDS)


@pytest.mark.parametrize(("factor", "word"), [(0.3, "clip"), (255, "too coarse")])
def test_calibrating_on_other_data_fails(factor, word):
    result = compare(static(network("copy.onnx"), CALIBRATION * factor))
    assert {each.kind for each in result.findings} == {"calibration"}
    assert word in result.findings[0].cause


@pytest.mark.quick
def test_one_bad_scale_is_one_finding_that_names_its_layer():
    (finding,) = compare(exports.rescaled(static(network("copy.onnx")), "leaky", 0.1)).findings
    assert (finding.kind, finding.culprits) == ("calibration", ("leaky_QuantizeLinear", "LEAKY"))
    assert finding.seeds_reached > len(SEEDS) / 2


def test_clipping_that_only_the_search_reaches_is_a_warning():
    result = compare(static(network("copy.onnx")), executions=3000)
    assert result.clean
    assert "clip the data" in " ".join(result.measurements["budget"]["warnings"])


def test_the_error_that_is_shown_is_the_runtime_s():
    model = static(network("copy.onnx"))
    shown = compare(model).measurements["budget"]["errors"]["logits"]
    ours, theirs = (exports.as_black_box(each)(SEEDS)["logits"] for each in (model, network()))
    errors = np.abs(ours - theirs).max(axis=1)
    assert shown["seed_median"] == pytest.approx(np.median(errors), rel=1e-3)
    assert shown["seed_worst"] == pytest.approx(errors.max(), rel=1e-3)
    assert shown["worst"] > errors.max()


def test_a_source_that_hides_its_layers_gets_a_verdict_and_no_guess():
    source = exports.as_black_box(network())
    assert compare(static(network("copy.onnx")), reference=source).clean
    broken = static(network("broken.onnx", **FAULTS["conv2"]))
    finding = compare(broken, reference=source).findings[0]
    assert (finding.kind, finding.culprits) == ("defect", ())
    assert "not known" in finding.cause


def test_a_fault_of_size_is_a_defect():
    signature = "(float[n,length] x) => (float[n,1] mean)"
    constants = {"zero": np.int64([0]), "one": np.int64([1]), "most": np.int64([16])}
    source = exports.graph("source.onnx", signature, {"mean": "ReduceMean<axes = [1]>(x)"})
    parts = {"cut": "Slice(x, zero, most, one)", "mean": "ReduceMean<axes = [1]>(cut)"}
    broken = exports.graph("broken.onnx", signature, parts, **constants)
    axes = {"length": (2, 40)}
    result = compare(broken, SEEDS[:, 0, 3], reference=source, axes=axes, executions=2000)
    assert causes(result) == [("defect", "CUT")]
    assert len(result.findings[0].inputs["x"]) == 17


def test_a_leak_between_rows_is_a_defect():
    signature = "(float[n,8] x) => (float[n,8] y)"
    source = exports.graph("source.onnx", signature, {"y": "Mul(x, x)"})
    parts = {"most": "ReduceMax<axes = [0]>(x)", "y": "Mul(x, most)"}
    result = compare(
        exports.graph("broken.onnx", signature, parts), SEEDS[:, 0, 3], reference=source
    )
    assert {each.kind for each in result.findings} == {"defect"}
    assert any(each.mates for each in result.findings)


def test_run_blames_its_disagreements_in_the_same_way():
    broken = network("broken.onnx", **FAULTS["leaky"])
    result = fuzz(broken, SEEDS[:2], reference=network(), inputs=UNIT)
    assert {(f.objective, f.kind, f.culprits) for f in result.findings} == {
        ("disagreement", "defect", ("LEAKY",))
    }


def test_there_must_be_something_to_compare_with():
    with pytest.raises(tensorfuzz.ConfigError, match="nothing to compare"):
        tensorfuzz.compare(network(), SEEDS, reporters={"console": OFF})


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from(["Relu", "Tanh", "Sigmoid", "Softplus", "Elu"]))
def test_any_perceptron_passes_quantised_and_fails_with_a_bias_lost(number, activation):
    rng = np.random.default_rng(number)
    shapes = {"w1": (6, 12), "b1": (12,), "w2": (12, 20)}
    weights = {name: np.float32(rng.normal(size=shape)) for name, shape in shapes.items()}
    parts = {"first": "Gemm(x, w1, b1)", "bent": f"{activation}(first)", "y": "Gemm(bent, w2)"}
    signature, data = "(float[n,6] x) => (float[n,20] y)", np.float32(rng.random((300, 6)))
    source = exports.graph("source.onnx", signature, parts, **weights)
    broken = exports.graph("broken.onnx", signature, parts, **weights | {"b1": 0 * weights["b1"]})
    options = {"reference": source, "inputs": UNIT, "executions": 300, "random_seed": number}
    assert compare(static(source, data), data[:10], **options).clean
    assert causes(compare(static(broken, data), data[:10], **options)) == [("defect", "FIRST")]


@pytest.mark.parametrize("as_source", [Path, exports.as_black_box])
def test_a_range_that_starts_at_zero_by_bad_calibration_is_not_taken_for_a_relu(as_source):
    rng = np.random.default_rng(0)
    data, weights = np.float32(rng.random((300, 6))), np.float32(rng.normal(size=(6, 5)))
    parts = {"doubled": "Add(x, x)", "logits": "Gemm(doubled, w)"}
    source = exports.graph("source.onnx", "(float[n,6] x) => (float[n,5] logits)", parts, w=weights)
    result = compare(static(source, data), 2 * data[:10] - 1, reference=as_source(source))
    assert [each.kind for each in result.findings] == ["calibration"]


def test_folded_clips_that_lie_past_a_defect_are_not_blamed_with_it():
    rng = np.random.default_rng(0)
    weights = {f"w{n}": np.float32(rng.normal(size=(12, 12))) for n in range(4)}
    ends = {"low": np.float32(0), "high": np.float32(6)}
    parts = {"a0": "Gemm(x, w0)"}
    for n in (1, 2, 3):
        parts |= {f"c{n}": f"Clip(a{n - 1}, low, high)", f"a{n}": f"Gemm(c{n}, w{n})"}
    signature, data = "(float[n,12] x) => (float[n,12] a3)", np.float32(rng.random((300, 12)))
    source = exports.graph("source.onnx", signature, parts, **weights, **ends)
    weights["w0"] = weights["w0"].T
    broken = exports.graph("broken.onnx", signature, parts, **weights, **ends)
    result = compare(static(broken, data), data[:10], reference=source, inputs=UNIT)
    assert causes(result) == [("defect", "A0")]
