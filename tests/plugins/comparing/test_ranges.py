"""Outlying seeds, and the range that the user stated."""

import numpy as np
import pytest

import exports
from exports import causes, compare

WEIGHTS = np.float32(np.random.default_rng(1).normal(size=(4, 32)))
ROWS = np.float32(np.random.default_rng(0).uniform(0.1, 0.8, (400, 4)))
SIGNATURE = "(float[n,4] x) => (float[n,32] y)"


def against_float(top, seeds=ROWS[:20], before="Identity(x)", **settings):
    """The export's one quantiser covers 0 to `top`."""
    constants = {"w": WEIGHTS, "two": np.float32(2), "s": np.float32(top / 255), "z": np.uint8(0)}
    quantiser = {"q": "QuantizeLinear(a, s, z)", "d": "DequantizeLinear(q, s, z)"}
    parts = {"a": before, **quantiser, "y": "MatMul(d, w)"}
    model = exports.graph("int8.onnx", SIGNATURE, parts, **constants)
    source = exports.graph(
        "source.onnx", SIGNATURE, {"a": before, "y": "MatMul(a, w)"}, **constants
    )
    return compare(model, seeds, reference=source, executions=len(seeds) + 400, **settings)


def within(low, high, **limits):
    return {"x": {"range": (low, high), **limits}}


@pytest.mark.parametrize("outliers", [[7], range(5, 400, 20)])
def test_a_ruined_seed_is_never_excused_as_stray(outliers):
    seeds = ROWS.copy()
    seeds[list(outliers)] *= 20
    (finding,) = against_float(1, seeds).findings
    assert (finding.kind, finding.seeds_reached) == ("calibration", len(outliers))


def test_a_stray_seed_is_excused_for_mild_harm():
    seeds = ROWS[:40].copy()
    seeds[7] = 1.1
    result = against_float(1, seeds)
    assert result.clean
    assert "1 of 40 seeds, and mildly" in result.measurements["calibration"]["warnings"][0]


def test_a_seed_that_rounding_ruins_is_never_excused():
    def graph(file, read, **parts):
        parts |= {"y": f"Reciprocal({read})"}
        signature = "(float[n,4] x) => (float[n,4] y)"
        return exports.graph(file, signature, parts, s=np.float32(1 / 255), z=np.uint8(0))

    model = graph("int8.onnx", "d", q="QuantizeLinear(x, s, z)", d="DequantizeLinear(q, s, z)")
    seeds = ROWS[:40].copy()
    seeds[7] = 0.51 / 255
    (finding,) = compare(model, seeds, reference=graph("source.onnx", "x"), executions=41).findings
    assert (finding.kind, finding.seed_id) == ("budget", 7)


@pytest.mark.parametrize(
    ("top", "stated", "before"),
    [
        (0.8, (0, 100), "Identity(x)"),
        (0.8, (0, 1), "Identity(x)"),
        (1, (-1, 1), "Identity(x)"),
        (1.6, (0, 1), "Mul(x, two)"),
    ],
)
def test_an_input_quantiser_must_cover_the_stated_range(top, stated, before):
    result = against_float(top, before=before, inputs=within(*stated))
    assert (causes(result), result.unchecked) == ([("calibration", "Q")], ())
    assert f"Q covers [0, {top}]" in result.findings[0].cause


def test_an_input_quantiser_may_miss_the_very_end_or_a_range_that_nobody_stated():
    assert against_float(0.98, inputs=within(0, 1)).clean
    assert against_float(0.8).clean


def test_a_stated_range_that_the_search_cannot_reach_is_no_pass():
    result = against_float(0.8, inputs=within(0, 100, max_change=0.01))
    assert (result.findings, result.clean) == ((), False)
    assert "Q covers [0, 0.8] and is given [0, 100]" in result.unchecked[0]


@pytest.mark.parametrize("convert", [exports.static, exports.operators])
@pytest.mark.parametrize("least", [-1e4, np.finfo("f").min])
def test_a_range_that_is_stretched_over_a_mask_is_too_wide(convert, least):
    parts = {"flat": "Flatten(x)", "scores": "MatMul(flat, w)", "masked": "Add(scores, mask)"}
    parts |= {"shares": "Softmax(masked)", "y": "MatMul(shares, v)"}
    rng, mask = np.random.default_rng(0), np.where(np.arange(8) < 7, 0, least)
    weights = {"w": rng.normal(size=(64, 8)) / 2, "v": rng.normal(size=(8, 20)), "mask": mask}
    constants = {name: np.float32(each) for name, each in weights.items()}
    source = exports.graph("s.onnx", "(float[n,1,8,8] x) => (float[n,20] y)", parts, **constants)
    result = exports.compare(convert(source), reference=source, executions=60)
    assert [(each.kind, each.group) for each in result.findings] == [
        ("calibration", "ranges too wide")
    ]


def test_a_range_that_ends_near_a_round_number_by_chance_is_no_clip():
    parts = {"h": "MatMul(x, w)", "clipped": "Clip(h, low, high)", "y": "MatMul(clipped, v)"}
    weights = {"w": 4 * np.eye(2, dtype="f"), "v": np.float32([[3, 1], [3, -0.7]])}
    ends = {"low": np.float32(-1), "high": np.float32(1)}
    source = exports.graph("s.onnx", "(float[n,2] x) => (float[n,2] y)", parts, **weights, **ends)
    rows = np.float32(np.random.default_rng(0).uniform(-1, 1, (200, 2)))
    rows = np.float32([*rows[rows.max(axis=1) > 0.25][:60], [-1, 0], [1, 1], [0, -1]])  # y >= -3.
    export = exports.static(source, rows)
    assert exports.compare(export, rows, reference=source, executions=400).clean


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_weight_that_is_zeroed_is_not_taken_for_a_coarsely_rounded_one(per_channel):
    def graph(file, gains):
        parts = {"flat": "Flatten(x)", "h": "MatMul(flat, w)", "y": "Add(h, b)"}
        rng = np.random.default_rng(0)
        w, b = np.float32(rng.normal(size=(64, 20)) / 8), np.float32(rng.normal(size=20) / 20)
        own = {"w": w * gains, "b": b} if per_channel else {"w": w, "b": b * gains.min()}
        return exports.graph(file, "(float[n,1,8,8] x) => (float[n,20] y)", parts, **own)

    source, broken = (
        graph("s.onnx", np.ones(20, "f")),
        graph("b.onnx", np.float32(np.arange(20) > 0)),
    )
    result = exports.compare(exports.static(broken, per_channel=per_channel), reference=source)
    assert [each.kind for each in result.findings] == ["defect"]


def test_an_infinite_constant_is_not_taken_for_a_rounded_weight():
    parts = {"flat": "Flatten(x)", "h": "MatMul(flat, w)", "g": "Mul(h, gain)"}
    parts |= {"masked": "Where(is_real, g, least)", "y": "Softmax(masked)"}
    own = {"w": np.float32(np.random.default_rng(0).normal(size=(64, 4))), "gain": np.float32(0.3)}
    own |= {"is_real": np.arange(4) > 0}
    signature = "(float[n,1,8,8] x) => (float[n,4] y)"
    masked = exports.graph("m.onnx", signature, parts, least=np.float32(-np.inf), **own)
    parts |= {"masked": "Add(g, mask)"}
    source = exports.graph("s.onnx", signature, parts, mask=np.float32([-np.inf, 0, 0, 0]), **own)
    assert exports.compare(exports.half(masked), reference=source, executions=60).clean


@pytest.mark.parametrize(
    ("top", "looked_up", "unchecked"),
    [(0.8, "d", "Q covers [0, 0.8] and is given [0, 2]"), (2, "d", ""), (2, "x", "raises")],
)
def test_a_range_is_checked_though_the_model_raises_at_its_ends(top, looked_up, unchecked):
    def graph(file, read, index_of, **quantiser):
        # The table has an entry only for values within 0.4 of the seeds' middle.
        lookup = {"c": f"Sub({index_of}, mid)", "e": "Abs(c)", "m": "Mul(e, gain)"}
        lookup |= {"i": "Cast<to=7>(m)", "g": "Gather(table, i)"}
        before, after = (lookup, {}) if index_of == "x" else ({}, lookup)
        parts = {**before, **quantiser, **after, "a": f"Add({read}, g)", "y": "MatMul(a, w)"}
        numbers = {"mid": np.float32(0.45), "gain": np.float32(2.5), "s": np.float32(top / 255)}
        constants = {"w": WEIGHTS, "table": np.zeros(1, np.float32), "z": np.uint8(0), **numbers}
        return exports.graph(file, SIGNATURE, parts, **constants)

    quantiser = {"q": "QuantizeLinear(x, s, z)", "d": "DequantizeLinear(q, s, z)"}
    model, source = graph("int8.onnx", "d", looked_up, **quantiser), graph("source.onnx", "x", "x")
    inputs = within(0, 2, max_change=0.001)
    seeds = ROWS[:20].clip(max=0.79)
    result = compare(model, seeds, reference=source, inputs=inputs, executions=200)
    assert not result.findings
    assert [unchecked in each for each in result.unchecked] == [True] * bool(unchecked)
