"""Columns that take only some values, or that may be missing."""

import numpy as np
import pytest

from support import SEEDS, Spy, fuzz
from tensorfuzz import ConfigError


@pytest.mark.parametrize("search", ["guided", "paper"])
def test_a_row_of_one_choice_throughout_is_found(search):
    def mean_of_counted(x):
        return np.where(x == -100, 0, x).sum(axis=1) / (x != -100).sum(axis=1)

    seeds, limits = np.arange(48).reshape(3, 16) % 3, {"x": {"choices": [-100, 0, 1, 2]}}
    (finding,) = fuzz(
        mean_of_counted, seeds, inputs=limits, search=search, executions=4000
    ).findings
    assert finding.inputs["x"].tolist() == [-100] * 16


def test_a_category_that_no_seed_has_is_tried():
    def price(region, area):
        return np.array([{"north": 1, "south": 2}[name] for name in region]) * area

    seeds = {"region": ["north", "south"], "area": np.array([1.0, 2.0])}
    limits = {"region": {"choices": ["north", "south", "west"]}, "area": {}}
    (finding,) = fuzz(price, seeds, inputs=limits).findings
    assert finding.inputs["region"] == "west"
    assert finding.inputs["area"] == finding.seed["area"]


def test_a_missing_value_is_found_and_shrunk_to_the_one_that_matters():
    def imputing(x):
        return np.nan_to_num(x[:, :5]).sum(axis=1) + x[:, 5]

    assert fuzz(imputing, inputs={"x": {"missing": [0, 1, 2]}}).clean
    (finding,) = fuzz(imputing, inputs={"x": {"missing": True}}).findings
    np.testing.assert_array_equal(finding.inputs["x"], [*finding.seed["x"][:5], np.nan])


def test_a_missing_seed_may_take_any_value_and_a_fixed_one_stays_missing():
    spy, seeds = Spy(), np.array([[np.nan, np.nan, 0.5]])
    limits = {"range": (0, 1), "missing": True, "fixed": [1], "max_change": 0.01}
    fuzz(spy, seeds, inputs={"x": limits}, objectives={"nonfinite": {"enabled": False}})
    assert np.nanmax(spy.rows[:, 0]) - np.nanmin(spy.rows[:, 0]) > 0.8
    assert np.isnan(spy.rows[:, 1]).all()


def test_whole_numbers_stay_whole():
    spy = Spy()
    fuzz(spy, np.array([[3.0, 0.5]]), inputs={"x": {"range": (0, 9.5), "whole": [0]}})
    assert set(spy.rows[:, 0]) == set(range(10))
    assert (spy.rows[:, 1] % 1).any()


@pytest.mark.parametrize(
    ("seeds", "limits", "message"),
    [
        (np.array([1, 5]), {"choices": [1, 2]}, "Seed 1 for 'x' holds 5, which is not among"),
        (np.array([1, 2]), {"choices": ["1", "2"]}, "must be numbers"),
        (np.array([1, 2]), {"choices": [1, 2, 2.5]}, "do not all fit"),
        (np.array([1, 2]), {"missing": True}, "int64 has no NaN"),
        (np.array([1, np.nan]), {}, "set inputs.x.missing = true"),
        (SEEDS, {"whole": True}, "is not whole"),
        (["a"], {"choices": ["a", "b"], "max_length": 3}, "does not go with `choices`"),
    ],
)
def test_limits_that_the_seeds_break_are_refused(seeds, limits, message):
    with pytest.raises(ConfigError, match=message):
        fuzz(lambda x: np.zeros(len(x)), seeds, inputs={"x": limits})
