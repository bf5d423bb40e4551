import jax.numpy as jnp
import numpy as np
import onnx
import pytest
import tensorflow as tf
import torch

from support import fuzz

SMALL = np.random.default_rng(0).integers(0, 8, (4, 4), np.uint8)


def check(model, high=200, **options):
    settings = {"inputs": {"x": {"range": (0, high)}}, "executions": 400, "max_findings": 1}
    return fuzz(model, SMALL, objectives={"integer_overflow": options}, **settings)


def in_numpy(x):
    return np.asarray(x) * 3


def one_by_one(x):
    total = x[0]
    for each in x[1:]:
        total += each
    return total


@pytest.mark.parametrize(
    ("model", "operation", "limit"),
    [
        (in_numpy, "multiply", lambda x: 3 * x.max()),
        ({"use": one_by_one, "batched": False}, "add", np.sum),
        ({"use": "torch", "module": lambda x: x.sum(1).to(torch.uint8)}, "a conversion", np.sum),
        (
            {"use": "torch", "module": lambda x: x.mul_(3), "batched": False},
            "mul",
            lambda x: 3 * x.max(),
        ),
        (
            {"use": "jax", "function": lambda x: jnp.dot(x, x), "batched": False},
            "dot_general",
            lambda x: x @ x,
        ),
        (tf.function(lambda x: tf.reduce_sum(x, 1)), "Sum", np.sum),
    ],
)
def test_the_operation_and_its_line_are_named(model, operation, limit):
    (finding,) = check(model).findings
    assert limit(finding.inputs["x"].astype(int)) > 255
    assert finding.cause.startswith(f"uint8 overflows in {operation}, at test_integer_overflow.py:")
    assert "uint8 holds 0 to 255" in finding.detail


def test_a_node_of_an_onnx_graph_is_named():
    text = """<ir_version: 8, opset_import: ["": 17]>
    area (uint8[N, 4] x) => (int32[N, 4] y) <int32 scale = {20000000}> {
        wide = Cast<to = 6>(x)
        [scaling] y = Mul(wide, scale)
    }"""
    onnx.save(onnx.parser.parse_model(text), "area.onnx")
    (finding,) = check("area.onnx").findings
    assert finding.inputs["x"].max() > 107
    assert finding.cause == "int32 overflows in Mul in the node 'scaling'."


def test_a_wrap_that_nothing_reads_is_no_finding():
    def distance(x):
        a, b = x[:, :2], x[:, 2:]
        return torch.where(a > b, a - b, b - a)

    assert check({"use": "torch", "module": distance}).clean


def test_arithmetic_that_reaches_the_end_of_its_type_is_clean():
    assert check(in_numpy, high=85).clean
    (finding,) = check(in_numpy, high=86).findings
    assert finding.detail.startswith("for 86 * 3, the result is 2 instead of 258")


def test_a_line_that_is_meant_to_wrap_can_be_ignored():
    line = in_numpy.__code__.co_firstlineno + 1
    assert check(in_numpy, ignore=f"test_integer_overflow.py:{line}").clean
    assert check(in_numpy, ignore=f"test_integer_overflow.py:{line // 10}").findings
