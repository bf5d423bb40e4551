"""Limits in the task's own terms, and an accepted run as the baseline."""

import itertools
import time

import numpy as np
import pytest

import exports
import tensorfuzz
from exports import CALIBRATION, FAULTS, SEEDS, causes, compare, network, static


@pytest.fixture
def model():
    return static(network("copy.onnx"))


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize(
    ("kept", "broken", "holds"),
    [
        ({"atol": 1000}, {"atol": 1e-3}, lambda a, b: np.abs(a - b).max() > 1e-3),
        ({"min_cosine": -1}, {"min_cosine": 0.9999}, lambda a, b: cosine(a, b) < 0.9999),
        ({"confidence": 1}, {"confidence": 0.3}, lambda a, b: a.argmax() != b.argmax()),
        ({"atol": 1000, "rtol": 0.1}, {"rtol": 0.01}, lambda a, b: not np.allclose(a, b, 0.01)),
    ],
)
def test_a_budget_is_searched(model, kept, broken, holds):
    assert compare(model, objectives={"budget": kept}).clean
    (finding,) = compare(model, objectives={"budget": broken}, executions=2000).findings
    row = finding.inputs["x"][None]
    assert finding.kind == "budget"
    assert holds(*(exports.as_black_box(each)(row)["logits"][0] for each in (model, network())))


def test_a_budget_may_hold_for_the_seeds_alone(model):
    worst = compare(model).measurements["budget"]["errors"]["logits"]["seed_worst"]
    budget = {"atol": 1.01 * worst}
    assert not compare(model, objectives={"budget": budget}).clean
    assert compare(model, objectives={"budget": budget | {"seeds_only": True}}).clean


def test_agreement_is_the_share_of_seeds_with_the_same_label():
    def source(x):
        return {"logits": np.c_[x[:, 0], np.full(len(x), 0.5)]}

    def coarse(x):
        return source(np.floor(x * 4) / 4 - 0.01)

    seeds = np.linspace(0.025, 0.975, 20)[:, None]  # Five lie between 0.5 and 0.75.
    for least, expected in ((0.75, []), (0.8, [("budget",)])):
        budget = {"budget": {"min_agreement": least}}
        result = compare(coarse, seeds, reference=source, objectives=budget)
        assert causes(result) == expected
    assert result.findings[0].seeds_reached == 5
    assert result.measurements["budget"]["label_agreement"] == 0.75


def test_a_generous_budget_excuses_no_defect():
    broken = static(network("broken.onnx", **FAULTS["leaky"]))
    assert causes(compare(broken, objectives={"budget": {"atol": 1000}})) == [("defect", "LEAKY")]


def test_what_the_baseline_had_is_accepted_until_it_grows_worse():
    source = network("copy.onnx")
    accepted, worse = (static(source, CALIBRATION * k, f"{k}.onnx") for k in (0.5, 0.2))
    assert not compare(accepted, run_dir="first").clean
    again = compare(accepted, baseline="first", random_seed=1)
    assert again.clean
    assert [each.accepted for each in again.findings] == [True]
    assert compare(static(source), baseline="first").clean
    assert not compare(worse, baseline="first").clean


def test_more_rounding_than_the_baseline_s_fails(model):
    assert compare(exports.half(network("copy.onnx")), run_dir="first").clean
    assert causes(compare(model, baseline="first")) == [("budget",)]


def test_a_baseline_on_other_seeds_is_refused(model):
    compare(model, run_dir="first")
    with pytest.raises(tensorfuzz.ConfigError, match="other seeds"):
        compare(model, SEEDS[:9], reference=network(), baseline="first")


def test_scores_that_rounding_wipes_out_fail_however_unsure_the_source_is():
    weights = {name: exports.WEIGHTS[name].copy() for name in ("w3", "b3", "w4")}
    weights["w4"][0, 0], weights["w3"][:, 0], weights["b3"][0] = 400, 0, 0
    source = network("outlier.onnx", **weights)
    assert [each.kind for each in compare(static(source), reference=source).findings] == ["budget"]


@pytest.mark.parametrize("seconds", [20, 180])
def test_a_survey_that_is_cut_short_gives_no_verdict(monkeypatch, seconds):
    """Each look at the clock takes a second. It runs out among the ranges, or in the survey."""
    settings = {"reference": network(), "inputs": {"x": {"range": (0, 1)}}, "executions": None}
    model = static(network("copy.onnx"))
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)
    result = compare(model, CALIBRATION[:128], seconds=seconds, **settings)
    assert not result.findings
    assert "The time ran out before every seed was checked. Raise `seconds`." in result.unchecked
    assert result.extra_executions < 200 + 3 * seconds
