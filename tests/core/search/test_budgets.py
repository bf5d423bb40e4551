"""The clock here moves only while the model runs, so nothing is timed."""

import pickle
import time
import tracemalloc

import numpy as np
import pytest

import tensorfuzz
from support import breaks_above, fuzz

LIMITS = {"x": {"range": (0, 1)}}


@pytest.fixture
def slow(monkeypatch):
    """Make a function take a tenth of a second for each row."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def slowed(function):
        def model(x):
            now[0] += 0.1 * len(x)
            return function(x)

        return model

    return slowed


def test_seconds_cover_the_seeds(slow):
    seeds = np.random.default_rng(0).random((1000, 6))
    result = fuzz(slow(abs), seeds, executions=None, seconds=5)
    assert 4 < time.monotonic() < 5.5
    assert not result.clean


@pytest.mark.parametrize("seconds", [10, 40])
def test_seconds_cover_confirming_and_shrinking(slow, seconds):
    seeds = np.random.default_rng(0).uniform(0.3, 0.6, (3, 200))
    model = slow(lambda x: np.log(1.3 - 2 * x.mean(axis=1)))
    result = fuzz(model, seeds, inputs=LIMITS, executions=None, seconds=seconds)
    assert result.findings[0].inputs["x"].mean() >= 0.65
    assert time.monotonic() < seconds + 2.5


def test_a_failure_that_there_was_no_time_to_confirm_is_not_clean(slow):
    model = slow(slow(slow(slow(slow(lambda x: np.log(x - 2))))))
    result = fuzz(model, executions=None, seconds=2, allow_flaky=True)
    assert not result.clean
    assert any("before a failure could be confirmed" in text for text in result.unchecked)


@pytest.mark.slow
def test_wide_outputs_fit_in_the_memory_that_was_allowed():
    weights, allowed = np.ones((6, 50_000), np.float32), 64 * 2**20
    tracemalloc.start()
    try:
        result = fuzz(lambda x: x @ weights, executions=4000, corpus_memory=allowed)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.clean
    assert peak < 1.5 * allowed


def test_seconds_cover_judging_the_seeds_and_resuming_judges_the_rest(slow):
    seeds = np.random.default_rng(0).uniform(0, 0.5, (1000, 6))
    seeds[-1] = 0.75
    is_last = slow(lambda x: (x == 0.75).all(axis=1))
    given = {"objectives": {"last": lambda inputs: is_last(inputs["x"])}}
    result = fuzz(lambda x: x, seeds, executions=None, seconds=5, run_dir="run", **given)
    assert time.monotonic() == result.seconds < 10
    assert not result.findings
    assert result.unchecked == ("The time ran out before every seed was checked. Raise `seconds`.",)
    (finding,) = tensorfuzz.resume(
        "run", lambda x: x, seconds=200, max_findings=1, **given
    ).findings
    assert (finding.is_seed, finding.seed_id) == (True, 999)


@pytest.mark.parametrize("models", [1, 2])
def test_the_seeds_wide_outputs_are_held_at_most_twice(models):
    def model(x):
        return np.repeat(x[:, :1], 30_000, axis=1)

    seeds = np.random.default_rng(0).random((300, 6), np.float32)
    reference = model if models == 2 else None
    tracemalloc.start()
    try:
        result = fuzz(model, seeds, reference=reference, executions=304, corpus_memory="32 MiB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.clean
    assert peak < 2.5 * models * model(seeds).nbytes


def test_a_result_can_be_pickled():
    result = fuzz(breaks_above(0.7), reference=breaks_above(2), run_dir="run", max_findings=1)
    for original in (result, tensorfuzz.load_run("run")):
        copy = pickle.loads(pickle.dumps(original))
        assert (repr(copy), copy.plan) == (repr(original), original.plan)
        inputs = copy.findings[0].inputs
        assert np.array_equal(inputs["x"], original.findings[0].inputs["x"])
