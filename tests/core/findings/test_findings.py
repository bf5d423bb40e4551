"""Grouping, confirmation and shrinking."""

import numpy as np
import pytest

from support import GUIDED_MUTATORS, NO_RERUNS, OFF, SEEDS, UNIT, breaks_above, fuzz, sound
from tensorfuzz import Plugin, Verdict, hookimpl


def test_a_finding_holds_the_row_its_seed_and_its_outputs():
    (finding,) = fuzz(breaks_above(0.9), max_findings=1).findings
    assert (finding.objective, finding.group, finding.is_seed) == ("nonfinite", "output", False)
    assert finding.inputs["x"].shape == (6,)
    assert finding.inputs["x"][0] > 0.9
    np.testing.assert_array_equal(finding.seed["x"], SEEDS[finding.seed_id])
    assert np.isnan(finding.outputs["output"])
    assert finding.reference is None
    assert finding.lineage


def test_execution_is_the_count_at_the_first_hit():
    rows = []

    def model(x):
        rows.extend(x[:, 0])
        return breaks_above(0.8)(x)

    (finding,) = fuzz(model, objectives=NO_RERUNS).findings
    assert finding.execution == 1 + np.argmax(np.array(rows) > 0.8)


def test_two_bugs_are_two_findings_and_max_findings_caps_them():
    def model(x):
        return {"a": np.log(x[:, 0]), "b": np.log(1 - x[:, 1])}

    assert {each.group for each in fuzz(model, executions=3000).findings} == {"a", "b"}
    capped = fuzz(model, executions=3000, max_findings=1)
    assert (len(capped.findings), capped.stop_reason) == (1, "max_findings")


def test_a_row_that_raises_does_not_blur_the_groups_beside_it():
    def model(x):
        if (x[:, 2] == 1).any():
            raise KeyError
        return {"a": np.log(x[:, 0]), "b": np.log(x[:, 1])}

    result = fuzz(model, np.float32([[1, 1, 1], [0, 1, 0], [1, 0, 0]]), executions=3)
    groups = [each.group for each in result.findings if each.objective == "nonfinite"]
    assert (groups, result.flaky) == (["a", "b"], ())


def test_a_failing_seed_is_a_finding_and_the_search_goes_on():
    result = fuzz(breaks_above(0.1), executions=500)
    (finding,) = result.findings
    assert (finding.is_seed, finding.execution, result.executions) == (True, 1, 500)
    np.testing.assert_array_equal(finding.inputs["x"], SEEDS[0])


def test_a_failure_that_needs_its_batch_is_flaky_and_not_clean():
    def model(x):
        return np.where((x[:, 0] > 0.7) & (len(x) > 1), np.nan, x[:, 0])

    result = fuzz(model)
    assert (len(result.findings), len(result.flaky), result.clean) == (0, 1, False)
    with pytest.raises(AssertionError, match="flaky nonfinite-"):
        result.assert_no_findings()
    fuzz(model, allow_flaky=True).assert_no_findings()


@pytest.mark.parametrize("rate", [0.05, 0.5])
def test_a_random_failure_is_never_a_finding(rate):
    rng = np.random.default_rng(0)
    result = fuzz(lambda x: np.where(rng.random(len(x)) < rate, np.nan, 0.0), executions=5000)
    assert (len(result.findings), len(result.flaky)) == (0, 1)


def test_flaky_rows_do_not_hide_a_real_failure_in_their_group():
    def model(x):
        return np.where(x[:, 0] > (0.65 if len(x) > 1 else 0.99), np.nan, x[:, 0])

    result = fuzz(model, executions=3000)
    assert (len(result.findings), len(result.flaky)) == (1, 0)


def test_a_row_that_fails_by_its_batchs_rounding_leads_to_one_that_fails_alone():
    def model(x):
        return np.where(x[:, 0] > 0.75 - 1e-6 * (len(x) > 1), np.nan, x[:, 0])

    def to_the_edge(inputs):
        return {"x": np.full_like(inputs["x"], 0.75)}

    result = fuzz(model, search="random", mutators={"noise": OFF, "edge": to_the_edge})
    assert (len(result.findings), len(result.flaky)) == (1, 0)
    assert 0.75 < result.findings[0].inputs["x"][0] <= np.float32(0.7501)


def test_a_group_keeps_its_most_severe_row_through_shrinking():
    highest = []

    def too_low(outputs):
        value = outputs["output"][:, 0]
        highest.append(value.max())
        return Verdict(value > 1.3, severity=value - 10)

    (finding,) = fuzz(sound, search="random", objectives=[too_low], executions=2000).findings
    assert finding.severity == pytest.approx(max(highest) - 10)


def test_shrinking_keeps_only_what_the_failure_needs():
    def model(x):
        return np.where((x[:, [3, 40, 77]] > 0.55).all(axis=1), np.nan, 0.0)

    result = fuzz(model, np.full((1, 784), 0.5), inputs=UNIT, search="random")
    (finding,) = result.findings
    assert np.flatnonzero(finding.inputs["x"] != 0.5).tolist() == [3, 40, 77]
    assert finding.inputs["x"][[3, 40, 77]].min() == pytest.approx(0.55, abs=0.002)
    assert 0 < result.extra_executions < 400


def test_an_objective_can_compare_with_a_reference():
    def differs(outputs, reference):
        return (outputs["y"] != reference["y"]).any(axis=1)

    def model(x):
        return {"y": np.minimum(x, 0.9)}

    finding = fuzz(model, reference=lambda other: other, objectives=[differs]).findings[-1]
    assert finding.objective == "differs"
    np.testing.assert_array_equal(finding.reference["y"], finding.inputs["x"])
    assert finding.inputs["x"].max() > 0.9


def test_an_objective_sees_each_rows_own_seed():
    def check(seeds, seed_outputs, seed_ids):
        wrong_seed = (seeds["x"] != SEEDS[seed_ids]).any(axis=1)
        return wrong_seed | (seed_outputs["output"] != 2 * SEEDS[seed_ids]).any(axis=1)

    fuzz(sound, objectives=[check]).assert_no_findings()


def test_a_back_end_can_explain_a_failure():
    class Explains(Plugin):
        @hookimpl
        def predict(self, inputs):
            return np.log(inputs["x"][:, 0])

        @hookimpl
        def explain(self, inputs):
            return {"the log": f"log of {inputs['x'][0, 0]:g}"}

    (finding,) = fuzz(Explains()).findings
    assert (finding.group, finding.cause) == ("the log", "log of 0")


def test_a_mutator_can_shrink_its_findings_along_its_own_way():
    class Lift(Plugin):
        @hookimpl
        def mutate(self, inputs):
            return {"x": inputs["x"] + 0.35}

        @hookimpl
        def shrink(self, inputs, seeds, share):
            return {"x": seeds["x"] + share * (inputs["x"] - seeds["x"])}

    mutators = dict.fromkeys(GUIDED_MUTATORS, OFF) | {"lift": Lift()}
    (finding,) = fuzz(breaks_above(0.7), mutators=mutators, executions=40).findings
    change = finding.inputs["x"] - finding.seed["x"]
    np.testing.assert_allclose(change, 0.7 - finding.seed["x"][0], atol=1e-3)


def test_rows_that_a_projection_spoils_count_against_shrinking():
    calls = []

    def project(rows):
        calls.append(len(rows))
        return np.full_like(rows, 0.9) if len(calls) > 1 else rows

    seeds = np.zeros((1, 5000), np.float32)
    fuzz(
        breaks_above(0.7), seeds, inputs={"*": {"range": (0, 1), "project": project}}, executions=40
    )
    assert 500 <= len(calls) < 600
