"""The rarer things that a graph may hold neither hide a defect nor make one."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import exports
from exports import causes, compare
from support import UNIT

_rng = np.random.default_rng(0)
ROWS = np.float32(_rng.random((220, 8)))
SEEDS, CALIBRATION = ROWS[:12], ROWS[20:]
W, V = (np.float32(_rng.normal(size=s) / np.sqrt(s[0])) for s in ((8, 16), (16, 4)))
SIGNATURE = "(float[n,8] x) => (float[n,4] y)"
SCALE = np.float32(np.abs(V).max() / 127)


def leaky(file, slope=0.1, tail=None, **more):
    parts = {"h": "MatMul(x, w)", "r": f"LeakyRelu<alpha = {slope}>(h)"}
    stored = {"w": W, "v": V} | more
    return exports.graph(file, SIGNATURE, parts | (tail or {"y": "MatMul(r, v)"}), **stored)


def against(source, model, seeds=SEEDS, **settings):
    return compare(
        model, seeds, **{"reference": source, "inputs": UNIT, "executions": 60} | settings
    )


def branches(then, otherwise):
    bodies = (f"() => (float[n,4] o) {{ {each} }}" for each in (then, otherwise))
    return "If(yes) <then_branch = a {}, else_branch = b {}>".format(*bodies)


def shared_zero_point(file, slope):
    tail = {"z": "Identity(zero)", "s": "Identity(scale)", "q": "QuantizeLinear(v, s, z)"}
    tail |= {"d": "DequantizeLinear(q, s, z)", "y": "MatMul(r, d)"}
    return leaky(file, slope, tail, scale=SCALE, zero=np.int8(0))


def cast_levels(file, slope):
    scale = np.abs(V).max(axis=0) / 127
    tail = {"t": "Transpose(levels)", "c": "Cast<to = 3>(t)", "d": "DequantizeLinear(c, scale)"}
    levels = np.int8(np.rint(V / scale)).T
    return leaky(file, slope, tail | {"y": "MatMul(r, d)"}, scale=scale, levels=levels)


def dequantised_by_hand(file, slope):
    scale = np.ptp(W, axis=0) / 255
    zero = np.rint(-W.min(axis=0) / scale)
    parts = {"c": "Cast<to = 1>(levels)", "s": "Sub(c, zero)", "w": "Mul(scale, s)"}
    parts |= {"h": "MatMul(x, w)", "r": f"LeakyRelu<alpha = {slope}>(h)", "y": "MatMul(r, v)"}
    levels = np.uint8(np.clip(np.rint(W / scale) + zero, 0, 255))
    return exports.graph(file, SIGNATURE, parts, levels=levels, scale=scale, zero=zero, v=V)


def quantised_after_a_product(file, slope):
    tail = {"m": "Mul(halved, two)", "q": "QuantizeLinear(m, scale, zero)"}
    tail |= {"d": "DequantizeLinear(q, scale, zero)", "y": "MatMul(r, d)"}
    return leaky(file, slope, tail, halved=V / 2, two=np.float32(2), scale=SCALE, zero=np.int8(0))


def with_external_data(model, body):
    body.initializer.append(numpy_helper.from_array(V, "inner"))
    (folder := Path(f"folder {len(list(Path().iterdir()))}")).mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, size_threshold=64)
    return folder / "m.onnx"


def external_data_in_a_branch(file, slope):
    tail = {"y": branches("o = MatMul(r, inner)", "o = MatMul(r, v)")}
    model = onnx.load(leaky(file, slope, tail, yes=np.array(True)))
    return with_external_data(model, model.graph.node[-1].attribute[0].g)


def external_data_in_a_loop(file, slope):
    body = """b (int64 i, bool c, float[n,4] s) => (bool d, float[n,4] o) {
        d = Identity(c) o = MatMul(r, inner) }"""
    tail = {"g": "MatMul(r, v)", "y": f"Loop(two, , g) <body = {body}>"}
    model = onnx.load(leaky(file, slope, tail, two=np.int64(2)))
    return with_external_data(model, model.graph.node[-1].attribute[0].g)


def rounding_in_branches(file, slope):
    half = "a = Cast<to = 10>(r) b = Cast<to = 10>(v) m = MatMul(a, b) o = Cast<to = 1>(m)"
    tail = {"top": "ReduceMax<keepdims = 0>(x)", "yes": "Greater(top, limit)"}
    tail["y"] = branches(half, "m = MatMul(r, v) o = Identity(m)")
    return leaky(file, slope, tail, limit=np.float32(0.9))


def function_of_another_opset(file, slope):
    model = onnx.load(leaky(file, slope, {"y": "my.F(r, v)"}))
    text = '<domain: "my", opset_import: ["": 16]> F (a, b) => (c) { c = MatMul(a, b) }'
    model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.append(helper.make_opsetid("my", 1))
    onnx.save(model, file)
    return Path(file)


def sequences(file, slope):
    tail = {"g": "MatMul(r, v)", "i": "Shape(g)", "none": "SequenceEmpty<dtype = 7>()"}
    tail |= {"a": "SequenceInsert(none, i)", "b": "SequenceConstruct(g)"}
    tail |= {"sides": "ConcatFromSequence<axis = 0>(a)", "maybe": "Optional(b)"}
    tail |= {"c": "OptionalGetElement(maybe)", "joined": "ConcatFromSequence<axis = 0>(c)"}
    return leaky(file, slope, tail | {"y": "Reshape(joined, sides)"})


def sparse_weight(file, slope):
    model = onnx.load(leaky(file, slope))
    model.graph.initializer.pop()
    parts = map(numpy_helper.from_array, (V.ravel(), np.argwhere(V)), ("v", "places"))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, V.shape))
    onnx.save(model, file)
    return Path(file)


def cast_and_clip_of_levels(file, slope):
    """As torch.onnx writes a quantiser with seven bits. The search goes past its range."""
    tail = {"q": "QuantizeLinear(r, scale, zero)", "c": "Cast<to = 2>(q)", "l": "Clip(c, , top)"}
    tail |= {"d": "DequantizeLinear(l, scale, zero)", "y": "MatMul(d, v)"}
    scale = np.float32((SEEDS @ W).max() / 107)
    return leaky(file, slope, tail, scale=scale, zero=np.uint8(20), top=np.uint8(127))


@pytest.mark.parametrize(
    "make",
    [
        shared_zero_point,
        cast_levels,
        dequantised_by_hand,
        quantised_after_a_product,
        external_data_in_a_branch,
        external_data_in_a_loop,
        rounding_in_branches,
        function_of_another_opset,
        sequences,
        sparse_weight,
        cast_and_clip_of_levels,
    ],
)
def test_a_sound_graph_passes_and_a_wrong_slope_is_named(make):
    source = leaky("source.onnx")
    assert against(source, make("sound.onnx", 0.1), executions=200).clean
    assert causes(against(source, make("broken.onnx", 0.08))) == [("defect", "R")]


@pytest.mark.parametrize(("width", "largest"), [(8, 3e5), (8, 1e5), (80, 3e5)])
def test_a_constant_that_float16_saturates_is_an_overflow(width, largest):
    scales = np.float32(np.where(np.arange(width) % 4, 5e3, largest))
    parts, signature = {"y": "Div(x, c)"}, f"(float[n,{width}] x) => (float[n,{width}] y)"
    source = exports.graph("source.onnx", signature, parts, c=scales)
    seeds = np.float32(np.random.default_rng(0).random((12, width)) * np.minimum(scales, 6e4))
    result = against(source, exports.half(source), seeds, inputs={"x": {"range": (0, 6e4)}})
    assert causes(result) == [("overflow", "Y")]
    assert f"the constant {largest:.3g} becomes" in result.findings[0].cause


def test_a_count_from_a_shape_that_overflows_float16_is_an_overflow():
    parts = {"total": "ReduceSum(x, axis)", "sides": "Shape<start = 1>(x)"}
    parts |= {"side": "Cast<to = 1>(sides)", "count": "Mul(side, side)", "y": "Div(total, count)"}
    signature = "(float[n,300] x) => (float[n,1] y)"
    source = exports.graph("source.onnx", signature, parts, axis=np.int64([1]))
    seeds = np.float32(np.random.default_rng(0).random((12, 300)))
    assert causes(against(source, exports.half(source), seeds)) == [("overflow", "COUNT")]
    assert causes(against(None, source, seeds, precision="float16")) == [("overflow", "COUNT")]


def test_a_float_table_is_not_clipped_to_the_quantiser_of_its_rows():
    table = np.float32(ROWS[:50] - 0.5) * np.float32(np.where(np.arange(50) < 40, 1, 4))[:, None]
    parts, signature = (
        {"e": "Gather(t, x)", "y": "MatMul(e, w)"},
        "(int64[n,3] x) => (float[n,3,16] y)",
    )
    source = exports.graph("source.onnx", signature, parts, t=table, w=W)
    ids = np.random.default_rng(0).integers(0, 40, (220, 3))
    model = exports.static(source, ids[20:], op_types_to_quantize=["MatMul"])
    assert against(source, model, ids[:20], inputs={"x": {"range": (0, 49)}}).clean


@pytest.mark.parametrize("last", ["Softmax", "Sigmoid", "Tanh"])
@pytest.mark.parametrize("gain", [1, 10])
def test_an_activation_that_saturates_is_not_taken_for_a_clip(last, gain):
    source = leaky("source.onnx", 0.0, {"g": "MatMul(r, v)", "y": f"{last}(g)"}, v=V * 3 * gain)
    model = exports.static(source, CALIBRATION / 4 / gain)
    assert {each.kind for each in against(source, model).findings} == {"calibration"}


def test_the_alpha_of_qgemm_scales_its_bias_too():
    parts = {"y": "Gemm<alpha = 0.5>(x, w, b)"}
    source = exports.graph(
        "source.onnx", SIGNATURE, parts, w=W[:, :4], b=np.float32([1, -1, 0.5, 2])
    )
    kinds = {each.kind for each in against(source, exports.operators(source, CALIBRATION)).findings}
    assert kinds & {"defect", "runtime"} == {"defect"}


@pytest.mark.parametrize(
    ("key", "labels"),
    [("string", 'strings = ["d", "b", "c", "a"]'), ("int64", "int64s = [7, 2, 9, 0]")],
)
def test_a_map_is_read_in_the_order_of_its_labels(key, labels):
    source = exports.graph("source.onnx", SIGNATURE, {"y": "MatMul(x, w)"}, w=W[:, :4])
    parts = {"p": "MatMul(x, w)", "y": f"ai.onnx.ml.ZipMap<classlabels_{labels}>(p)"}
    signature = f"(float[n,8] x) => (seq(map({key}, float)) y)"
    model = onnx.load(exports.graph("zipped.onnx", signature, parts, w=W[:, :4]))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, "zipped.onnx")
    assert against(source, "zipped.onnx").clean
    assert against(source, exports.dynamic("zipped.onnx")).clean
