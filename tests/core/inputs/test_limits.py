"""Whatever a mutator does, the model sees only valid rows."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from support import (
    GUIDED_MUTATORS,
    NO_RERUNS,
    NUMERIC_MUTATORS,
    OFF,
    Spy,
    fuzz,
    only,
    plan_of,
    sound,
)
from tensorfuzz import ConfigError, TensorFuzzError

DTYPES = ["float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"]
IMAGE_MUTATORS = ("warp", "tone", "blur", "patch")


@st.composite
def limited_columns(draw, dtypes, shapes):
    dtype, shape = np.dtype(draw(st.sampled_from(dtypes))), draw(st.sampled_from(shapes))
    if dtype.kind == "f":
        low, high = draw(st.sampled_from([(0, 1), (-1, 1), (0.01, 0.3), (-1000, 3), (0, 255)]))
        levels = draw(st.sampled_from([None, 4, 256]))
    else:
        low, high = {"b": (0, 1), "u": (3, 255), "i": (-120, 120)}[dtype.kind]
        levels = None if dtype.kind == "b" else draw(st.sampled_from([None, 7]))
    share = draw(st.sampled_from([None, 0.4] if levels or dtype.kind != "f" else [None, 0.4, 0.01]))
    assume(share is None or dtype.kind != "b")
    limits = {"range": (low, high), "levels": levels, "max_change": share and share * (high - low)}
    seeds = np.random.default_rng(draw(st.integers(0, 9))).uniform(low, high, (3, *shape))
    seeds = (seeds if dtype.kind == "f" else seeds.round()).astype(dtype)
    if draw(st.booleans()) and shape:
        seeds[..., 0] = seeds[..., -1]
        limits["project"] = tie_ends
    return seeds, limits


def tie_ends(x):
    x[..., 0] = x[..., -1]
    return x


def assert_valid(rows, seeds, limits):
    assert rows.dtype == seeds.dtype
    (low, high), values = limits["range"], rows.astype(float)
    assert low <= values.min() <= values.max() <= high
    if limits["max_change"]:
        slack = 1e-6 * (high - low) if limits["levels"] else 1e-12
        assert np.abs(values - seeds.astype(float)).max() <= limits["max_change"] + slack
    if limits["levels"]:
        grid = np.linspace(low, high, limits["levels"])
        nearest = grid[np.rint((values - low) / (grid[1] - low)).astype(int)]
        rounding = 2 * np.finfo(rows.dtype).eps if rows.dtype.kind == "f" else 0
        assert np.abs(values - nearest).max() <= rounding * max(abs(low), abs(high))
    if "project" in limits:
        np.testing.assert_array_equal(rows[..., 0], rows[..., -1])


def check_mutator(mutators, column, random_seed, model=None):
    seeds, limits = column
    judged = []

    def far_from_seed(inputs, seeds, seed_ids):
        judged.append((inputs["x"], seeds["x"]))
        moved = (inputs["x"] != seeds["x"]).reshape(len(seed_ids), -1)
        return moved.any(axis=1) & (seed_ids == 0)

    result = fuzz(
        model or Spy(),
        seeds,
        inputs={"x": limits},
        mutators=mutators,
        objectives=[far_from_seed],
        executions=200,
        random_seed=random_seed,
    )
    assert result.executions == 200
    if "project" not in limits:
        assert result.dropped == 0
    for rows, own_seeds in judged:
        assert_valid(rows, own_seeds, limits)
    for finding in result.findings:
        assert_valid(finding.inputs["x"], finding.seed["x"], limits)


@pytest.mark.parametrize("mutator", ["noise", *(m for m in NUMERIC_MUTATORS if m != "gradient")])
@settings(max_examples=16)
@given(data=st.data(), random_seed=st.integers(0, 99))
def test_every_row_and_shrunk_finding_is_within_the_limits(mutator, data, random_seed):
    shapes = [(12, 13), (12, 12, 3), (1, 12, 14)]
    if mutator not in IMAGE_MUTATORS:
        shapes = [(), (1,), (7,), (3, 4), (2, 1, 3, 2)]
    check_mutator(only(mutator), data.draw(limited_columns(DTYPES, shapes)), random_seed)


@settings(max_examples=8)
@given(column=limited_columns(DTYPES[:3], [(5,), (3, 4)]), random_seed=st.integers(0, 99))
def test_the_gradient_mutator_is_held_to_the_limits_too(column, random_seed):
    import tensorflow as tf

    model = tf.function(lambda x: tf.sin(tf.reshape(x, (tf.shape(x)[0], -1))))
    check_mutator(only("gradient", restarts=0.5, steps=2), column, random_seed, model)


@pytest.mark.slow
@settings(max_examples=40)
@given(column=limited_columns(DTYPES, [(), (5,)]))
def test_a_wild_mutator_is_held_to_the_limits(column):
    def wild(inputs, rng):
        return {"x": rng.choice([-np.inf, -1e300, -0.37, 0.2, 77.7, np.inf], inputs["x"].shape)}

    check_mutator(dict.fromkeys(GUIDED_MUTATORS, OFF) | {"wild": wild}, column, 0)


def test_max_change_reaches_a_whole_number_of_levels():
    spy, seeds = Spy(), (np.arange(8, 248, dtype=np.float32) / 255)[None]
    limits = {"x": {"range": (0, 1), "levels": 256, "max_change": 8 / 255}}
    fuzz(spy, seeds, inputs=limits, search="random")
    steps = np.rint((spy.rows - seeds) * 255)
    assert (steps.min(axis=0) == -8).all()
    assert (steps.max(axis=0) == 8).all()


def test_a_range_may_differ_by_element():
    spy, low, high = Spy(), [0, -5, 7], [1, 500, 7]
    fuzz(spy, np.float32([[0.5, 3, 7]]), inputs={"x": {"range": (low, high)}}, executions=2000)
    assert (spy.rows.min(axis=0).tolist(), spy.rows.max(axis=0).tolist()) == (low, high)


def test_a_range_as_wide_as_the_dtype_drops_nothing():
    result = fuzz(
        Spy(), np.float32([[1, 2]]), inputs={"x": {"range": (-3e38, 3e38)}}, executions=3000
    )
    assert (result.dropped, result.findings) == (0, ())


def test_rows_that_project_takes_outside_the_limits_are_dropped_and_counted():
    spy = Spy()
    limits = {"range": (0, 1), "project": lambda x: np.where(x > 0.7, 5, x)}
    result = fuzz(spy, inputs={"x": limits}, objectives=NO_RERUNS)
    assert result.dropped > 0
    assert (len(spy.rows), spy.rows.max() <= 0.7) == (600, True)


def test_project_can_read_other_columns():
    def masked(x, mask):
        return x * mask

    def leaks(inputs):
        return inputs["x"][:, 1] != 0

    seeds = {"x": np.float32([[0.5, 0]]), "mask": np.array([[1, 0]])}
    limits = {"x": {"range": (0, 1), "project": masked}}
    fuzz(sound, seeds, inputs=limits, objectives=[leaks]).assert_no_findings()


def test_a_project_of_the_wrong_shape_is_named():
    with pytest.raises(TensorFuzzError, match=r"inputs.x.project returned .* shape \(4,\)"):
        fuzz(sound, inputs={"x": {"project": lambda x: x.sum(axis=1)}})


def test_the_range_defaults_to_the_seeds_own():
    column = plan_of(sound, np.float32([[2, 3], [-1, 5]])).columns["x"]
    assert (column.range, column.range_from_seeds) == ((-1, 5), True)


def test_limits_that_leave_no_room_are_refused():
    with pytest.raises(ConfigError, match="no int64 values to move between"):
        fuzz(sound, np.array([[1, 5]]), inputs={"x": {"max_change": 0.5}})


@pytest.mark.parametrize(
    ("model", "inputs", "mutated"),
    [
        (lambda x, label: x, None, ["x"]),
        (lambda label: label * 1.0, None, ["label"]),
        (lambda x, weight, label: x, None, ["x", "weight"]),
        (lambda x, weight, label: x, {"weight": {}}, ["weight"]),
        (
            lambda x, weight, label: x,
            {"*": {"range": (0, 9)}, "label": {}},
            ["x", "weight", "label"],
        ),
        (lambda anything: anything, {"weight": {}}, ["weight"]),
    ],
)
def test_which_columns_are_mutated(model, inputs, mutated):
    seeds = {"x": np.float32([[1], [2]]), "weight": np.float32([3, 4]), "label": np.array([0, 7])}
    columns = plan_of(model, seeds, inputs=inputs, executions=50).columns
    assert [name for name, column in columns.items() if column.mutated] == mutated


def test_a_mutator_cannot_change_a_label():
    def changed(inputs, seeds):
        return inputs["label"] != seeds["label"]

    def meddle(inputs):
        return {name: column + 1 for name, column in inputs.items()}

    seeds = {"x": np.float32([1, 2]), "label": np.array([0, 7])}
    fuzz(lambda x, label: x, seeds, mutators=[meddle], objectives=[changed]).assert_no_findings()
