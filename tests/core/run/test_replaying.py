"""Checking a fix, and keeping findings as regression inputs."""

from pathlib import Path

import numpy as np
import pytest

from support import OFF, SEEDS, Spy, breaks_above, command, fuzz, seeds_of, sound
from tensorfuzz import ConfigError, replay


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_replay_returns_what_still_fails_and_writes_nothing():
    def model(x, fixed=()):
        return {n: np.log(x[:, at] + (n in fixed)) for at, n in enumerate("ab")}

    fuzz(model, run_dir="run", executions=3000)
    before = contents("run")
    assert {each.group for each in replay("run", model).findings} == {"a", "b"}
    assert [each.group for each in replay("run", lambda x: model(x, "a")).findings] == ["b"]
    replay("run", lambda x: model(x, "ab")).assert_no_findings()
    assert contents("run") == before


def test_a_fix_that_turns_a_nan_into_a_crash_is_no_fix():
    def raises(x):
        assert (x[:, 0] <= 0.7).all()
        return x[:, 0]

    fuzz(breaks_above(0.7), run_dir="run")
    assert [each.objective for each in replay("run", raises).findings] == ["crash"]


def test_a_failure_that_needs_its_batch_is_replayed_in_one():
    def model(x):
        return np.where((x[:, 0] > 0.7) & (len(x) > 1), np.nan, x[:, 0])

    fuzz(model, run_dir="run")
    assert len(replay("run", model).flaky) == 1


def test_a_new_model_keeps_the_options_of_the_old_one():
    Path("code.py").write_text(
        "import numpy as np\ndef log(x): return np.log(x)\ndef shift(x): return x - 0.25"
    )
    model = {"use": "code.py:log", "preprocess": "code.py:shift"}
    fuzz(model, inputs={"x": {"range": (0.1, 1)}}, run_dir="run")
    assert replay("run", "code.py:log").findings
    assert replay("run", {"use": "code.py:log"}).clean


def test_a_failure_that_is_no_longer_looked_for_is_not_called_fixed():
    fuzz(breaks_above(0.7), run_dir="run")
    with pytest.raises(ConfigError, match="needs the objective 'nonfinite'"):
        replay("run", sound, objectives={"nonfinite": OFF})


@pytest.mark.parametrize("source", ["run", "run/findings/*.npz", "run/findings.npz"])
def test_regression_inputs_are_tried_first(source):
    (finding,) = fuzz(breaks_above(0.99), run_dir="run").findings
    assert command("export", "run").returncode == 0
    (path,) = Path().glob(source)
    (again,) = fuzz(breaks_above(0.99), regressions=path, executions=5).findings
    assert (again.id, again.execution) == (finding.id, 5)
    spy = Spy()
    assert fuzz(spy, SEEDS + 0.01, regressions=[path], inputs={"x": {"range": (0, 1)}}).clean
    assert finding.inputs["x"].tolist() in spy.rows[:8].tolist()


def test_an_export_has_a_row_for_each_finding_and_serves_as_seeds():
    def model(x):
        return {"a": np.log(x[:, 0]), "b": np.log(1 - x[:, 1])}

    findings = fuzz(
        model,
        {"x": SEEDS, "file": [*"pqrs"]},
        inputs={"x": {"range": (0, 1)}},
        run_dir="run",
        executions=3000,
    ).findings
    assert command("export", "run", "-o", "hard.npz").stdout == "hard.npz\n"
    with np.load("hard.npz") as saved:
        np.testing.assert_array_equal(saved["x"], [each.inputs["x"] for each in findings])
        assert saved["file"].tolist() == ["pqrs"[each.seed_id] for each in findings]
        assert saved["finding/group"].tolist() == [each.group for each in findings]
    assert list(seeds_of("hard.npz")[0].seeds) == ["x", "file"]
    assert "already exists" in command("export", "run", "-o", "hard.npz").stderr


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: None, "Cannot read the regressions"),
        (lambda: Path("old.npz").write_text("text"), "Cannot read the regressions"),
        (lambda: np.savez("old.npz", x=np.zeros((2, 5))), r"shape \(5,\)"),
    ],
)
def test_unusable_regressions_are_refused(write, message):
    write()
    with pytest.raises(ConfigError, match=message):
        fuzz(sound, regressions="old.npz")
