"""Weights that are quantised in blocks, or to float8, by ONNX Runtime's own tools."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

import exports
import tensorfuzz
from exports import causes, compare

_rng = np.random.default_rng(0)
# No block size divides 72 or 40.
_SHAPES = {"table": (30, 72), "w": (72, 40), "v": (40, 24), "b": (40,)}
WEIGHTS = {n: np.float32(_rng.normal(size=s) / np.sqrt(s[0])) for n, s in _SHAPES.items()}
WEIGHTS["table"] *= 5
SEEDS = _rng.integers(0, 30, (12, 3))
_PARTS = {
    "e": "Gather(table, x)",
    "m": "MatMul(e, w)",
    "h": "Add(m, b)",
    "r": "LeakyRelu<alpha = 0.1>(h)",
    "y": "MatMul(r, v)",
}


def network(file="source.onnx", **changes):
    parts, weights = ({n: changes.get(n, v) for n, v in d.items()} for d in (_PARTS, WEIGHTS))
    return exports.graph(file, "(int64[n,3] x) => (float[n,3,24] y)", parts, **weights)


def saved(quantiser):
    quantiser.process()
    quantiser.model.save_model_to_file("blocks.onnx")
    return Path("blocks.onnx")


def in_blocks(bits=4, **options):
    config = nbits.DefaultWeightOnlyQuantConfig(block_size=32, bits=bits, **options)
    return lambda f: saved(nbits.MatMulNBitsQuantizer(onnx.load(f), bits, algo_config=config))


def by_hqq(file):
    config = nbits.HQQWeightOnlyQuantConfig(block_size=32)
    return saved(nbits.MatMulNBitsQuantizer(onnx.load(file), algo_config=config))


def edited(change, **options):
    """No quantiser of ONNX Runtime's own writes these, but other tools do."""

    def convert(file):
        model = onnx.load(in_blocks(**options)(file))
        stored = {each.name: each for each in model.graph.initializer}
        values = {name: onnx.numpy_helper.to_array(each) for name, each in stored.items()}
        for name, new in change(model.graph, values).items():
            tensor = stored.get(name) or model.graph.initializer.add()
            tensor.CopyFrom(onnx.numpy_helper.from_array(new, name))
        del model.graph.value_info[:]
        onnx.save(model, "edited.onnx")
        return Path("edited.onnx")

    return convert


def table_in_bytes(graph, values):
    def packed(levels):
        levels = np.pad(levels.astype(np.uint8), [(0, 0), (0, levels.shape[1] % 2)])
        return levels[:, ::2] | levels[:, 1::2] << 4

    return {name: packed(values[name]) for name in ("table_Q4", "table_zero_points")}


def groups_in_another_order(graph, values):
    next(node for node in graph.node if node.name == "Y_Q4").input.extend(["", "groups"])
    return {"v_scales": values["v_scales"][:, ::-1], "groups": np.int32(np.arange(64) < 32)}


def in_float8(file):
    onnx.save(onnx.version_converter.convert_version(onnx.load(file), 21), "newer.onnx")
    return exports.static(
        "newer.onnx",
        np.arange(30).reshape(-1, 3),
        activation_type=QuantType.QFLOAT8E4M3FN,
        weight_type=QuantType.QFLOAT8E4M3FN,
        calibrate_method=CalibrationMethod.Distribution,
        op_types_to_quantize=["MatMul"],
        reduce_range=False,
    )


CONVERTERS = {
    "symmetric": in_blocks(is_symmetric=True),
    "zero points": in_blocks(),
    "2 bits": in_blocks(2),
    "8 bits": in_blocks(8, is_symmetric=True),
    "int8 activations": in_blocks(8, accuracy_level=4),
    "fused bias": lambda file: exports.fused(in_blocks()(file)),
    "float16": lambda file: in_blocks(is_symmetric=True)(exports.half(file)),
    "float16 afterwards": lambda file: exports.half(in_blocks(8)(file)),
    "hqq": by_hqq,
    "int4": in_blocks(is_symmetric=True, quant_format=QuantFormat.QDQ),
    "uint4": in_blocks(quant_format=QuantFormat.QDQ),
    "gather": in_blocks(op_types_to_quantize=("Gather",)),
    "symmetric gather": in_blocks(is_symmetric=True, op_types_to_quantize=("Gather", "MatMul")),
    "packed gather": edited(table_in_bytes, op_types_to_quantize=("Gather",)),
    "groups": edited(groups_in_another_order, is_symmetric=True),
    "fp4": lambda file: saved(MatMulBnb4Quantizer(onnx.load(file), 0, 64)),
    "nf4": lambda file: saved(MatMulBnb4Quantizer(onnx.load(file), 1, 16)),
    "float8": in_float8,
}


def against_the_source(model, **more):
    limits = {"x": {"range": (0, 29)}}
    return compare(model, SEEDS, reference=network(), inputs=limits, executions=30, **more)


@pytest.mark.parametrize("name", CONVERTERS)
def test_a_sound_file_only_rounds(name):
    result = against_the_source(CONVERTERS[name](network("copy.onnx")))
    assert (causes(result), result.unchecked) == ([("budget",)] if name == "2 bits" else [], ())


@pytest.mark.parametrize("name", CONVERTERS)
def test_an_error_far_below_the_rounding_is_a_defect_of_its_node(name):
    broken = network("broken.onnx", r="LeakyRelu<alpha = 0.12>(h)")
    assert ("defect", "R") in causes(against_the_source(CONVERTERS[name](broken)))


@pytest.mark.parametrize("name", ["symmetric", "nf4"])
def test_a_weight_that_is_two_percent_too_large_is_a_defect(name):
    broken = network("broken.onnx", v=WEIGHTS["v"] * np.float32(1.02))
    ((kind, node),) = causes(against_the_source(CONVERTERS[name](broken)))
    assert (kind, node[0]) == ("defect", "Y")


@pytest.mark.parametrize("name", ["symmetric gather", "int8 activations", "float8"])
def test_repair_takes_nodes_back_to_float32_to_meet_a_budget(name):
    model, budget = CONVERTERS[name](network("copy.onnx")), {"budget": {"atol": 1e-4}}
    assert causes(against_the_source(model, objectives=budget, run_dir="run")) == [("budget",)]
    assert tensorfuzz.repair("run", "fixed.onnx", quiet=True).clean


def test_repair_widens_the_4_bit_weights_of_a_float16_graph():
    model, budget = CONVERTERS["float16"](network("copy.onnx")), {"budget": {"atol": 0.1}}
    assert causes(against_the_source(model, objectives=budget, run_dir="run")) == [("budget",)]
    done = tensorfuzz.repair("run", "fixed.onnx", quiet=True)
    assert (done.clean, done.keep_float32) == (True, ())
    assert any(what.startswith("now has 8-bit weights") for what in done.changes.values())


@pytest.mark.parametrize(
    ("bits", "gain", "kinds"), [(4, 4, []), (4, 9, ["budget"]), (8, 70, ["budget"])]
)
def test_4_bit_weights_have_a_wider_default_budget(bits, gain, kinds):
    """A large weight that no input uses makes its block's levels coarse."""
    weight = np.float32(np.random.default_rng(0).uniform(-1, 1, (32, 256)))
    weight[0] = gain * 1.55
    parts, signature = {"y": "MatMul(x, w)"}, "(float[n,32] x) => (float[n,256] y)"
    source = exports.graph("source.onnx", signature, parts, w=weight)
    seeds = np.float32(np.random.default_rng(1).normal(size=(12, 32)) * (np.arange(32) > 0))
    model = in_blocks(bits, is_symmetric=True)(source)
    ours, theirs = (exports.as_black_box(each)(seeds)["logits"] for each in (model, source))
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    assert error > 0.5 if gain == 9 else 0.35 < error < 0.5
    result = compare(model, seeds, reference=source, executions=30)
    assert [each.kind for each in result.findings] == kinds
