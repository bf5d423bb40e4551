"""Where the models take most of the time, the engine asks less of them, and finds as much."""

import numpy as np
import pytest

from support import NO_RERUNS, fuzz
from tensorfuzz import ModelInfo, Plugin, Risk, Trace, hookimpl

LARGE, SMALL = 50_000_000, 1_000


class Weighed(Plugin):
    weight_count: int

    @hookimpl
    def describe(self):
        return ModelInfo(weight_count=self.weight_count)


def model(weights, distance, calls):
    """Its outputs hide how near it is to its edge, which is where `distance` ends."""

    class Declared(Weighed):
        @hookimpl
        def predict(self, inputs):
            calls.append(("predict", len(inputs["x"])))
            return {"y": np.where(distance(inputs["x"]) > 0, 1.0, np.nan)}

        @hookimpl
        def trace(self, inputs):
            calls.append(("trace", len(left := distance(inputs["x"]))))
            risk = Risk(headroom=np.where(left > 0, left, np.inf), reached=left <= 0, measure="")
            return Trace(outputs={"y": np.where(left > 0, 1.0, np.nan)}, risks={"log": risk})

    return Declared(weight_count=weights)


def rows(calls, hook):
    return sum(count for name, count in calls if name == hook)


@pytest.mark.parametrize(("weights", "least", "most"), [(LARGE, 100, 350), (SMALL, 2000, 2010)])
def test_a_risk_that_stays_far_away_is_seldom_watched(weights, least, most):
    calls = []
    far = model(weights, lambda x: 9 + x[:, 0], calls)
    assert fuzz(far, executions=2000, objectives=NO_RERUNS).clean
    assert least <= rows(calls, "trace") <= most


@pytest.mark.parametrize("random_seed", range(3))
def test_a_risk_that_comes_nearer_is_followed_to_its_edge(random_seed):
    spot = np.array([0.9, 0.1, 0.8, 0.2, 0.7, 0.3])
    near = model(LARGE, lambda x: np.square(x - spot).sum(axis=1) - 0.005, [])
    assert fuzz(near, executions=20_000, max_findings=1, random_seed=random_seed).findings


def test_findings_cost_a_large_model_a_small_share_of_the_run():
    def model_with_faults(weights):
        class Faulty(Weighed):
            @hookimpl
            def predict(self, inputs):
                x = inputs["x"]
                return {f"y{n}": np.where(x[:, n] > 0.9, np.nan, x[:, n]) for n in range(4)}

        return Faulty(weight_count=weights)

    large, small = (
        fuzz(model_with_faults(weights), executions=2000, objectives=NO_RERUNS)
        for weights in (LARGE, SMALL)
    )
    assert len(large.findings) == len(small.findings) == 4
    assert all(each.inputs["x"][int(each.group[1])] > 0.9 for each in large.findings)
    assert large.extra_executions < min(small.extra_executions, 0.06 * large.executions)


def test_luck_is_no_finding_in_a_large_model():
    rng = np.random.default_rng(0)
    result = fuzz(
        model(LARGE, lambda x: (x[:, 0] < 0.9) + rng.normal(0.2, 0.3, len(x)).clip(-0.9), [])
    )
    assert not result.findings
    assert result.flaky


def lengths_run(weights, **budget):
    lengths = []

    class Reader(Weighed):
        @hookimpl
        def predict(self, inputs):
            lengths.extend(own := np.strings.str_len(inputs["x"]))
            if len(lengths) >= 2000:  # So no clock ends the run.
                raise KeyboardInterrupt
            return own * 1.0

    limits = {"x": {"max_length": 2000}}
    with pytest.raises(KeyboardInterrupt):
        fuzz(Reader(weight_count=weights), ["a short text"], inputs=limits, **budget)
    return np.array(lengths)


def test_in_a_timed_run_long_texts_get_fewer_turns_in_a_large_model_and_are_still_reached():
    large, small = (lengths_run(each, executions=None, seconds=600) for each in (LARGE, SMALL))
    assert large.max() == 2000
    assert large.sum() < small.sum() / 3


def test_a_budget_of_executions_buys_a_large_model_as_many_long_texts():
    np.testing.assert_array_equal(*(lengths_run(each, executions=3000) for each in (LARGE, SMALL)))


@pytest.mark.parametrize("random_seed", range(3))
@pytest.mark.parametrize("offset", [0.005, 0.02])
def test_a_slow_approach_finds_a_large_model_s_fault_as_soon_as_a_small_one_s(offset, random_seed):
    def distance(x):
        return np.abs(x - np.array([0.95, 0.03, 0.9, 0.05, 0.8, 0.1])).max(axis=1) ** 0.25 - edge

    edge, own = offset**0.25, {"executions": 20_000, "max_findings": 1, "random_seed": random_seed}
    large, small = (fuzz(model(each, distance, []), **own).findings for each in (LARGE, SMALL))
    assert large[0].execution == small[0].execution
