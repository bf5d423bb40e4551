"""When a comparison stops, and when it says FAIL. The clock moves only while the model runs."""

import time

import pytest

import tensorfuzz
from support import OFF, SEEDS, UNIT
from tensorfuzz import Plugin, hookimpl


@pytest.fixture
def compare(monkeypatch):
    """Compare a function with itself, but for the objectives. It runs 50 rows in a second."""
    rows = [0]
    monkeypatch.setattr(time, "monotonic", lambda: rows[0] / 50)

    def model(x):
        rows[0] += len(x)
        return x

    def run(objectives, verb=tensorfuzz.compare, **settings):
        usual = {"inputs": UNIT, "reference": lambda x: x}
        usual["reporters"] = {"console": OFF, "html": OFF}
        return verb(model, SEEDS, objectives=objectives, **usual | settings)

    return run


def is_seed(inputs):
    return (inputs["x"] == SEEDS[0]).all(axis=1)


def after(seconds_in):
    """Return an objective that every mutant fails, from that time on."""
    return lambda inputs, seeds: (
        (inputs["x"] != seeds["x"]).any(axis=1) & (time.monotonic() > seconds_in)
    )


def test_a_failed_comparison_stops_once_nothing_new_fails(compare):
    result = compare({"seed": is_seed}, run_dir="run", seconds=24)
    assert result.stop_reason == "settled"
    assert 4 < result.seconds < 8
    accepted = compare({"seed": is_seed}, baseline="run", seconds=3)
    assert (accepted.clean, accepted.stop_reason) == (True, "seconds")


def test_each_new_finding_earns_more_search(compare):
    result = compare({"seed": is_seed, "second": after(2), "third": after(4.6)}, seconds=18)
    assert {each.objective for each in result.findings} == {"seed", "second", "third"}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"executions": 400, "seconds": 20}, "executions"),
        ({"seconds": 6, "verb": tensorfuzz.fuzz}, "seconds"),
    ],
)
def test_other_runs_spend_their_budget(compare, settings, reason):
    assert compare({"seed": is_seed}, **settings).stop_reason == reason


@pytest.mark.parametrize("allow_flaky", [False, True])
def test_fail_is_shown_before_the_blame_unless_it_may_yet_pass(compare, capsys, allow_flaky):
    shown = []

    class Blamed(Plugin):
        @hookimpl
        def judge(self, inputs):
            return is_seed(inputs)

        @hookimpl
        def diagnose(self):
            shown.append(capsys.readouterr().err)
            return []

    compare({"seed": Blamed()}, reporters=None, executions=10, allow_flaky=allow_flaky)
    assert ("FAIL" in shown[0]) != allow_flaky
    assert "".join([*shown, capsys.readouterr().err]).count("FAIL") == 2
