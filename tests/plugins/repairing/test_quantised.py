"""Where rounding as a whole is too much: the ranking, and the cheapest repair."""

from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from onnxruntime.quantization import matmul_nbits_quantizer as nbits

import exports
import tensorfuzz
from exports import CONVERTERS, compare

_rng = np.random.default_rng(0)
SEEDS, CALIBRATION, FRESH = (np.float32(_rng.uniform(-1, 1, (n, 64))) for n in (6, 500, 200))
W, V = (np.float32(_rng.normal(size=(64, 64)) / 8) for _ in range(2))
IS_FIRST = np.arange(64) == 0
SIGNATURE = "(float[n,64] x) => (float[n,64] y)"
PARTS = {"m": "MatMul(x, w)", "h": "Add(m, b)", "r": "Relu(h)", "y": "MatMul(r, v)"}


def network(w=W, v=V, b=None):
    b = np.float32(np.linspace(-0.1, 0.1, 64) if b is None else b)
    return exports.graph("source.onnx", SIGNATURE, PARTS, w=np.float32(w), v=np.float32(v), b=b)


def with_a_large_channel():
    """It leaves the other activations a level or two, and the next layer ignores it."""
    return network(b=300 * IS_FIRST, v=V * ~IS_FIRST[:, None])


def with_a_large_column():
    """The same for weights. Its input is always 0."""
    v = V.copy()
    v[:, 1] = 20 * IS_FIRST
    return network(w=W * ~IS_FIRST, b=np.where(IS_FIRST, -0.1, 0), v=v)


def quantised(source, converter="static"):
    data = [] if converter == "dynamic" else [CALIBRATION]
    return CONVERTERS[converter](source, *data)


def judged(model, source, **settings):
    return compare(model, SEEDS, reference=source, executions=20, run_dir="run", **settings)


def repaired():
    done = tensorfuzz.repair("run", "fixed.onnx", quiet=True)
    assert done.clean, done.reason
    onnx.checker.check_model("fixed.onnx", full_check=True)
    assert done.bytes_after == Path("fixed.onnx").stat().st_size
    return done


def outputs(file, rows):
    return onnxruntime.InferenceSession(file).run(None, {"x": rows})[0]


def fresh_error(file, source, rows=FRESH):
    ours, theirs = outputs(file, rows), outputs(source, rows)
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def test_the_quantiser_that_harms_most_leads_the_ranking(capsys):
    source = with_a_large_channel()
    result = judged(quantised(source), source, reporters={})
    worst = result.measurements["budget"]["ranking"][0]
    assert (worst["node"], worst["part"]) == ("r_QuantizeLinear", "quantiser")
    assert worst["error"] == pytest.approx(fresh_error("int8.onnx", source), rel=0.3)
    assert "%  the quantiser of r_QuantizeLinear" in capsys.readouterr().err
    assert "Where rounding causes the most error" in Path("run/report.html").read_text()


def test_a_deep_model_is_ranked_in_groups_and_its_worst_layer_is_still_found():
    names = ["x", *(f"t{at}" for at in range(39)), "y"]
    parts = {names[at + 1]: f"MatMul({names[at]}, w{at})" for at in range(40)}
    turns = (np.linalg.qr(_rng.normal(size=(64, 64)))[0] for _ in parts)
    weights = {f"w{at}": np.float32(each) for at, each in enumerate(turns)}
    weights["w26"][:, 0], weights["w27"][0, 0] = 0, 30
    source = exports.graph("source.onnx", SIGNATURE, parts, **weights)
    result = compare(quantised(source), SEEDS[:1], reference=source, executions=1)
    worst = result.measurements["budget"]["ranking"][0]
    assert (worst["node"], worst["part"]) == ("T27", "weights")


@pytest.mark.parametrize("converter", ["static", "operators", "dynamic"])
def test_a_harmful_quantiser_is_taken_out_and_no_weight_is_widened(converter):
    source = with_a_large_channel()
    assert not judged(model := quantised(source, converter), source).clean
    done = repaired()
    assert done.keep_float32 == ()
    assert done.bytes_after < 1.1 * done.bytes_before
    assert fresh_error("fixed.onnx", source) < 0.1 < 0.35 < fresh_error(model, source)
    assert done.error_after < 0.1 < 0.35 < done.error_before
    assert min(done.seconds_before, done.seconds_after) > 0


@pytest.mark.parametrize("converter", ["static", "operators", "dynamic"])
def test_weights_go_per_channel_where_that_is_enough(converter):
    source = with_a_large_column()
    objectives = {"budget": {"min_cosine": 0.99, "seeds_only": True}}
    assert not judged(quantised(source, converter), source, objectives=objectives).clean
    done = repaired()
    (node,) = (name for name, what in done.changes.items() if "so it now covers" not in what)
    assert node.startswith("Y")
    assert done.changes[node].startswith("now has a scale for each channel")
    assert done.keep_float32 == ()
    assert fresh_error("fixed.onnx", source) < 0.1


def test_an_opset_that_has_no_scale_for_each_channel_is_raised():
    model = onnx.load(source := with_a_large_column())
    model.opset_import[0].version = 11
    onnx.save(model, source)
    assert not judged(quantised(source), source).clean
    repaired()
    assert fresh_error("fixed.onnx", source) < 0.1


@pytest.mark.parametrize(
    ("atol", "change", "most_bytes"),
    [
        (0.45, "now has blocks of 32", 8000),
        (0.03, "now has 8-bit", 19_000),
        (1e-4, "alone", 35_000),
    ],
)
def test_4_bit_weights_are_widened_no_further_than_the_budget_needs(atol, change, most_bytes):
    w = W.copy()
    w[0] = 1.2  # No input uses these, and they make their blocks' levels coarse.
    source, seeds = network(w=w), SEEDS * ~IS_FIRST
    quantiser = nbits.MatMulNBitsQuantizer(onnx.load(source), block_size=128, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file("blocks.onnx")
    objectives = {"budget": {"atol": atol, "seeds_only": True}}
    settings = {"reference": source, "objectives": objectives, "executions": 20}
    assert not compare("blocks.onnx", seeds, run_dir="run", **settings).clean
    done = repaired()
    assert {what[: len(change)] for what in done.changes.values()} == {change}
    assert done.bytes_after < most_bytes


def test_a_mask_is_left_unrounded_though_no_seed_has_one():
    parts = {
        "masked": "Greater(x, two)",
        "ones": "Cast<to = 1>(masked)",
        "mask": "Mul(ones, least)",
        "wave": "Sin(x)",
        "m": "MatMul(wave, w)",
        "scores": "Add(m, mask)",
        "y": "Softmax(scores)",
    }
    constants = {"w": W, "two": np.float32(2), "least": np.float32(-10_000)}
    source = exports.graph("source.onnx", SIGNATURE, parts, **constants)
    model = exports.static(source, CALIBRATION / 4)
    assert not judged(model, source, objectives={"budget": {"atol": 0.005}}).clean
    assert "it is given a mask" in repaired().changes["scores_QuantizeLinear"]
    row = np.where(IS_FIRST, np.float32(3), FRESH[:1])
    assert outputs("fixed.onnx", row)[0, 0] == 0


def test_the_result_is_right_whether_or_not_this_cpu_saturates():
    """Every weight is at an end of its range, which overflows the kernels of x86 without VNNI."""
    source = network(w=np.sign(W) / 8)
    model = exports.static(source, CALIBRATION, reduce_range=False)
    saturates = fresh_error(model, source) > 0.1
    assert judged(model, source).clean != saturates
    assert any("7-bit" in what for what in repaired().changes.values()) == saturates
    assert fresh_error("fixed.onnx", source) < 0.05


@pytest.mark.parametrize("converter", ["static", "dynamic"])
def test_weights_with_a_batch_norm_folded_in_are_widened_and_no_defect_is_invented(converter):
    vectors = {name: np.float32(_rng.uniform(0.5, 2, 64)) for name in ("g", "o", "mean", "var")}
    parts = {"m": "MatMul(x, w)", "y": "BatchNormalization(m, g, o, mean, var)"}
    source = exports.graph("source.onnx", SIGNATURE, parts, w=W, **vectors)
    gain = vectors["g"] / np.sqrt(vectors["var"] + np.float32(1e-5))
    folded = {"w": W * gain, "b": vectors["o"] - vectors["mean"] * gain}
    copy = exports.graph("copy.onnx", SIGNATURE, {"y": "Gemm(x, w, b)"}, **folded)
    result = judged(quantised(copy, converter), source, objectives={"budget": {"atol": 0.001}})
    assert {each.kind for each in result.findings} == {"budget"}
    assert len(repaired().keep_float32) == 1
    assert fresh_error("fixed.onnx", source) < 1e-4


def test_an_lstm_stops_rounding_its_input_and_keeps_its_weights():
    parts = {"steps": "Unsqueeze(x, zero)", "h": "LSTM<hidden_size = 16>(steps, w, r)"}
    parts["y"] = "Squeeze(h, both)"
    constants = {"w": (W * ~IS_FIRST)[None], "r": V[None, :, :16]}
    constants |= {"zero": np.int64([0]), "both": np.int64([0, 1])}
    source = exports.graph("source.onnx", "(float[n,64] x) => (float[n,16] y)", parts, **constants)
    seeds, fresh = (np.where(IS_FIRST, np.float32(400), rows) for rows in (SEEDS, FRESH))
    model = quantised(source, "dynamic")
    assert not compare(model, seeds, reference=source, executions=20, run_dir="run").clean
    assert repaired().keep_float32 == ()
    assert fresh_error("fixed.onnx", source, fresh) < 0.1 < fresh_error(model, source, fresh)


@settings(max_examples=4, phases=[Phase.generate])
@given(st.sampled_from(["static", "operators", "dynamic"]), st.floats(-3, -2))
def test_whatever_the_budget_the_result_keeps_to_it_on_fresh_rows(tmp_path_factory, how, exponent):
    with chdir(tmp_path_factory.mktemp("repair")):
        source, atol = network(), 10**exponent
        judged(quantised(source, how), source, objectives={"budget": {"atol": atol}})
        assert repaired().changes
        ours, theirs = (outputs(each, FRESH[:20]) for each in ("fixed.onnx", source))
        assert np.abs(ours - theirs).max() <= atol
