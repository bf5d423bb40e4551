from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from networks import save_onnx
from support import NO_RERUNS, fuzz


def graph(body, output="float[n,6] y", **constants):
    return save_onnx(
        Path("model.onnx"), f"net (float[n,6] x) => ({output}) {{ {body} }}", **constants
    )


def test_a_dynamically_quantised_graph_runs_each_row_alone():
    file = graph("q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero)")
    session = onnxruntime.InferenceSession(file)

    def alone(x):
        return np.concatenate([session.run(None, {"x": row[None]})[0] for row in x])

    result = fuzz(file, reference=alone, objectives={"disagreement": {"atol": 0, "rtol": 0}})
    assert result.clean
    assert "a row at a time" in " ".join(result.notes)


def test_a_risky_operation_that_holds_reports_how_near_it_came():
    result = fuzz(graph("sum = Add(x, c) y = Log(sum)", c=np.float32(0.25)), executions=2000)
    (approach,) = result.approaches
    assert result.clean
    assert (approach.operation, approach.headroom) == ("y (Log)", 0.25)


def test_taps_lead_to_a_fault_that_the_outputs_give_no_sign_of():
    body = """gap = Sub(x, c) square = Mul(gap, gap) sum = ReduceSum(square, one)
        less = Sub(sum, small) root = Sqrt(less) y = Mul(root, zero)"""
    constants = {"one": np.int64([1]), "small": np.float32(1e-5)}
    constants["c"] = np.linspace(0.1, 0.9, 6, dtype=np.float32)
    file = graph(body, "float[n,1] y", zero=np.float32(0), **constants)
    assert fuzz(file, executions=20_000, max_findings=1).findings
    assert fuzz({"path": file, "risky_operations": False}, executions=20_000).clean


def test_a_cast_to_float16_is_watched():
    body = "big = Mul(x, c) half = Cast<to = 10>(big) y = Cast<to = 1>(half)"
    (approach,) = fuzz(graph(body, c=np.float32(6550.4))).approaches
    assert approach.headroom == pytest.approx(1, abs=1e-3)


def test_weights_in_a_file_of_their_own_are_found_from_another_folder():
    model = onnx.load(graph("sum = MatMul(x, w) y = Sqrt(sum)", w=np.ones((6, 6), np.float32)))
    Path("folder").mkdir()
    onnx.save(model, "folder/model.onnx", save_as_external_data=True, size_threshold=0)
    assert [each.operation for each in fuzz("folder/model.onnx").approaches] == ["y (Sqrt)"]


def test_an_output_with_no_batch_axis_runs_a_row_at_a_time():
    file = graph("logs = Log(x) y = ReduceMean<keepdims = 0>(logs)", "float y")
    assert fuzz(file, max_findings=1).findings[0].inputs["x"].min() == 0


def test_a_lone_scalar_input_is_searched():
    file = save_onnx(Path("model.onnx"), "net (float x) => (float y) { y = Log(x) }")
    (finding,) = fuzz(file, [0.5, 1.0], inputs={"x": {"range": (0, 1)}}, max_findings=1).findings
    assert (finding.inputs["x"], finding.outputs["y"]) == (0, -np.inf)


@pytest.fixture
def rows_run(monkeypatch):
    rows, run = [], onnxruntime.InferenceSession.run

    def counted(session, names, inputs):
        rows.append(len(inputs["x"]))
        return run(session, names, inputs)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", counted)
    return rows


@pytest.mark.parametrize(("activation", "passes"), [("Abs", 1), ("Sigmoid", 2)])
def test_a_large_model_takes_one_pass_unless_its_taps_undo_a_fusion(rows_run, activation, passes):
    """A sigmoid ahead of a log is tapped, and ONNX Runtime would have fused it with the Gemm."""
    body = f"""whole = Cast<to = 7>(x) none = Gather(table, whole) given = Add(x, none)
        sum = Gemm(given, w) size = {activation}(sum) y = Log(size)"""
    file = graph(body, table=np.zeros(2_000_000, "f"), w=np.eye(6, dtype="f"))
    result = fuzz(file, inputs={"x": {"range": (0.25, 1)}}, objectives=NO_RERUNS, executions=100)
    assert result.clean
    assert round(sum(rows_run) / result.executions) == passes
    assert min(each.headroom for each in result.approaches) == pytest.approx(
        0.25 if activation == "Abs" else 1 / (1 + np.exp(-0.25))
    )


def test_a_large_models_fused_relu_is_pushed_outwards_in_one_pass(rows_run):
    body = """whole = Cast<to = 7>(x) none = Gather(table, whole) given = Add(x, none)
        image = Reshape(given, shape) sums = Conv(image, w) units = Relu(sums)
        mixed = Conv(units, back) y = Flatten(mixed)"""
    weights = {"w": np.ones((16, 1, 2, 3), "f"), "back": np.ones((1, 16, 1, 1), "f") / 16}
    shape, table = np.int64([-1, 1, 2, 3]), np.zeros(2_000_000, "f")
    file = graph(body, "float[n,1] y", table=table, shape=shape, **weights)
    result = fuzz(file, reference=lambda x: x.sum(axis=1, keepdims=True), objectives=NO_RERUNS)
    assert result.clean
    assert round(sum(rows_run) / result.executions) == 1
    assert any("Relu" in each.decision for each in result.decisions)


@pytest.mark.parametrize(("scale", "gap"), [(10, 10), (1000, None)])
def test_a_softmaxs_headroom_is_that_of_its_widest_gap(scale, gap):
    body = "scores = Mul(x, c) odds = Softmax(scores) y = Log(odds)"
    result = fuzz(graph(body, c=np.float32(scale)), executions=2000)
    approach = next(each for each in result.approaches if "Softmax" in each.operation)
    assert result.clean == bool(gap)
    if gap:  # The least float32 above 0 is 2 ** -149.
        assert approach.headroom == pytest.approx(149 * np.log(2) - gap)
    else:
        assert approach.reached


def test_short_rows_do_not_decide_how_many_long_ones_are_tapped_at_once(monkeypatch):
    """The tapped tensor grows by the square of a row's length, as attention's scores do."""
    body = """down = Unsqueeze(x, last) across = Unsqueeze(x, middle) pairs = Mul(down, across)
        logs = Log(pairs) y = ReduceSum(logs, last)"""
    text = f"net (float[n,t] x) => (float[n,t,1] y) {{ {body} }}"
    file = save_onnx("pairs.onnx", text, last=np.int64([2]), middle=np.int64([1]))
    held, run = [], onnxruntime.InferenceSession.run

    def weighed(session, names, inputs):
        values = run(session, names, inputs)
        held.append(sum(each.nbytes for each in values))
        return values

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", weighed)
    seeds = [np.ones(size, "f") for size in [2] * 8 + [1000] * 8]
    fuzz(file, seeds, inputs={"x": {"range": (1, 2)}}, objectives=NO_RERUNS, executions=17)
    assert 4_000_000 < max(held) < 20_000_000
