"""`keep_float32` and `repair` on float16 and quantised ONNX files."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import exports
import tensorfuzz
from exports import CALIBRATION, FAULTS, compare, network, static

SEEDS = np.float32(np.random.default_rng(0).normal(size=(8, 8)))
FAR = np.float32(np.random.default_rng(1).choice([-8, 8], (256, 8)))
WIDE = {"*": {"range": (-8, 8)}}


def normalising(number=0):
    rng = np.random.default_rng(number)
    parts = {
        "wide": "MatMul(x, w1)",
        "square": "Mul(wide, wide)",
        "same": "Identity(square)",
        "mean": "ReduceMean<axes = [1]>(same)",
        "safe": "Add(mean, one)",
        "root": "Sqrt(safe)",
        "unit": "Div(wide, root)",
        "y": "MatMul(unit, w2)",
    }
    weights = {
        "w1": np.float32(15 * rng.normal(size=(8, 8))),
        "w2": np.float32(rng.normal(size=(8, 20))),
    }
    return exports.graph(
        "source.onnx", "(float[n,8] x) => (float[n,20] y)", parts, one=np.float32(1), **weights
    )


def evaluated(file, rows):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(str(file)).run(None, {"x": rows})[0]


def repaired(model, seeds=exports.SEEDS, **options):
    result = compare(model, seeds, run_dir="run", **options)
    done = tensorfuzz.repair("run", "fixed.onnx", quiet=True)
    if done.clean:
        onnx.checker.check_model("fixed.onnx", full_check=True)
    return result, done


@settings(max_examples=4, phases=[Phase.generate])
@given(st.integers(0, 999), st.booleans())
def test_a_float16_graph_is_repaired_for_inputs_that_no_search_tried(
    tmp_path_factory, number, is_file
):
    source, folder = normalising(number), tmp_path_factory.mktemp("repair")
    model = exports.half(source) if is_file else {"path": source, "precision": "float16"}
    assert not compare(model, SEEDS, reference=source, inputs=WIDE, run_dir=folder / "run").clean
    done = tensorfuzz.repair(folder / "run", folder / "fixed.onnx", quiet=True)
    assert done.clean
    assert set(done.keep_float32) == {"SQUARE", "SAME", "MEAN", "SAFE", "ROOT"}
    assert done.narrow_share == pytest.approx(224 / 225)
    onnx.checker.check_model(folder / "fixed.onnx", full_check=True)
    np.testing.assert_allclose(evaluated(done.files[0], FAR), evaluated(source, FAR), atol=0.05)


@pytest.mark.quick
def test_an_output_that_does_not_fit_becomes_float32():
    source = exports.graph("source.onnx", "(float[n,8] x) => (float[n,8] y)", {"y": "Exp(x)"})
    exports.graph("half.onnx", "(float16[n,8] x) => (float16[n,8] y)", {"y": "Exp(x)"})
    _, done = repaired("half.onnx", SEEDS, reference=source, inputs={"*": {"range": (-14, 14)}})
    assert done.clean
    assert "float32" in done.changes["y"]
    assert evaluated("fixed.onnx", np.full((1, 8), 14, np.float16)) == pytest.approx(np.exp(14))


def test_keep_float32_rounds_a_value_only_where_a_narrow_node_reads_it():
    table = {"path": normalising(), "precision": "float16"}
    stretch = ["SQUARE", "SAME", "MEAN", "SAFE", "ROOT"]
    assert compare(table | {"keep_float32": stretch}, SEEDS, inputs=WIDE).clean
    assert not compare(table | {"keep_float32": stretch[:4]}, SEEDS, inputs=WIDE).clean


@pytest.mark.parametrize("factor", [0.3, 255])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_ranges_are_refitted_and_nothing_is_unquantised(factor, form):
    unsigned = dict.fromkeys(
        ("activation_type", "weight_type"), exports.quantization.QuantType.QUInt8
    )
    options = {"quant_format": exports.quantization.QuantFormat[form]} | unsigned
    model = static(network("copy.onnx"), CALIBRATION * factor, **options if form != "QDQ" else {})
    result, done = repaired(model)
    assert not result.clean
    assert (done.clean, done.keep_float32, done.narrow_share) == (True, (), 1)
    assert compare("fixed.onnx", CALIBRATION[:40], reference=network(), random_seed=5).clean


@pytest.mark.parametrize("converter", ["static", "operators", "dynamic"])
def test_a_node_is_left_unquantised_where_no_range_will_do(converter):
    """One huge weight, which meets only zeros, leaves no levels for the others."""
    weights = (
        exports.WEIGHTS["w4"].copy(),
        exports.WEIGHTS["w3"].copy(),
        exports.WEIGHTS["b3"].copy(),
    )
    weights[0][0, 0], weights[1][:, 0], weights[2][0] = 400, 0, 0
    source = network("outlier.onnx", **dict(zip(("w4", "w3", "b3"), weights, strict=True)))
    result, done = repaired(exports.CONVERTERS[converter](source), reference=source)
    assert {each.kind for each in result.findings} == {"budget"}
    assert done.clean
    assert [name[:6] for name in done.keep_float32] == ["LOGITS"]
    assert 0.9 < done.narrow_share < 1
    assert compare("fixed.onnx", reference=source, random_seed=5).clean


def test_a_defect_is_refused_with_its_node():
    _, done = repaired(static(network("broken.onnx", **FAULTS["conv2"])))
    assert not done.clean
    assert "defect at CONV2" in done.reason
    assert not list(Path().glob("fixed*"))


def test_nothing_is_replaced():
    model = exports.half(source := normalising())
    compare(model, SEEDS, reference=source, run_dir="run", executions=100)
    before = model.read_bytes()
    with pytest.raises(tensorfuzz.ConfigError, match="already exists"):
        tensorfuzz.repair("run", model)
    with pytest.raises(tensorfuzz.ConfigError, match=r"in \.onnx"):
        tensorfuzz.repair("run", "fixed.toml")
    assert model.read_bytes() == before


def test_a_float32_file_has_nothing_to_widen():
    compare(network("copy.onnx"), run_dir="run", executions=100)
    with pytest.raises(tensorfuzz.ConfigError, match="none of those"):
        tensorfuzz.repair("run", quiet=True)


def test_an_overflow_that_silences_a_layer_is_repaired_though_the_output_hides_it():
    """It befalls one seed of many, and a large term beside it keeps the output's error small."""
    parts = {
        "square": "Mul(x, x)",
        "mean": "ReduceMean<axes = [1]>(square)",
        "root": "Sqrt(mean)",
        "unit": "Div(x, root)",
        "y": "Add(unit, large)",
    }
    signature, large = "(float[n,8] x) => (float[n,8] y)", np.float32([4000] * 8)
    source = exports.graph("source.onnx", signature, parts, large=large)
    seeds = np.float32(np.random.default_rng(0).uniform(1, 2, (60, 8)))
    seeds[31] *= 300
    inputs = {"*": {"max_change": 0.01}}
    _, done = repaired(exports.half(source), seeds, reference=source, inputs=inputs, executions=90)
    assert done.clean
    values = ReferenceEvaluator("fixed.onnx").run(None, {"x": seeds}, intermediate=True)
    assert all(np.isfinite(each).all() for each in values.values() if each is not None)
