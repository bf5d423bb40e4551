"""Findings shrink to round numbers."""

import numpy as np
import pytest

from support import SEEDS, fuzz

WIDE = {"range": (-100, 100), "shape": []}


def failing_where(test):
    return lambda **columns: np.where(test(**columns), np.nan, 0)


def shrunk(test, **inputs):
    (finding,) = fuzz(failing_where(test), None, inputs=inputs).findings
    return {name: [*map(str, row.ravel())] for name, row in finding.inputs.items()}


@pytest.mark.parametrize(
    ("test", "a", "b"),
    [
        (lambda a, b: a > 16.7, "20.0", "0.0"),
        (lambda a, b: (a < -41.2) & (a > -44.9), "-42.0", "0.0"),
        (lambda a, b: (a == b) & (a > 2.5), "3.0", "3.0"),
        (lambda a, b: (abs(a) < 0.0345) & (a != 0) & (b < -0.5), "0.03", "-1.0"),
    ],
)
def test_drawn_numbers_shrink_to_the_roundest(test, a, b):
    found = shrunk(test, a=WIDE, b=WIDE)
    assert found["b"] == [b]
    assert found["a"] == [a] or (a == "-42.0" and found["a"][0] in ("-43.0", "-44.0"))


def test_they_stay_in_their_range():
    limits = {"range": (2.5, 7.5), "shape": [3]}
    assert shrunk(lambda x: x[:, 1] > 6.1, x=limits) == {"x": ["3.0", "7.0", "3.0"]}


def test_they_stay_in_their_domain():
    found = shrunk(
        lambda p: (p[:, 0] > 0.25) & (p[:, 1] > 0.55), p={"domain": "simplex", "shape": [4]}
    )
    assert found["p"] in (["0.3", "0.7", "0.0", "0.0"], ["0.4", "0.6", "0.0", "0.0"])


def test_a_drawn_seed_that_fails_is_shrunk_too():
    result = fuzz(
        failing_where(lambda x: x[:, 0] != 0), None, inputs={"x": WIDE | {"shape": [200]}}
    )
    (finding,) = result.findings
    assert finding.inputs["x"].tolist() == [1] + [0] * 199
    assert not finding.is_seed


def test_an_unstable_value_is_not_rounded_onto_a_pole():
    def log_of_square(x):
        return np.log(x * x)

    inputs = {"x": {"range": (0, 1e-30), "shape": []}}
    (finding,) = fuzz(log_of_square, None, inputs=inputs, executions=100).findings
    assert finding.kind == "unstable"
    assert finding.inputs["x"] > 0


def test_a_users_own_seed_is_kept_and_only_its_change_is_rounded():
    (finding,) = fuzz(failing_where(lambda x: x[:, 2] > 0.876543)).findings
    row, seed = finding.inputs["x"], SEEDS[finding.seed_id]
    assert np.flatnonzero(row != seed).tolist() == [2]
    assert row[2] == np.float32(0.877)
