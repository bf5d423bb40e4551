import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import OFF, SEEDS, UNIT, breaks_above, fuzz, sound
from tensorfuzz import ConfigError, TensorFuzzError, Verdict, load_run, resume


def test_nothing_is_written_without_a_run_dir(tmp_path):
    assert fuzz(breaks_above(0.7)).run_dir is None
    assert not list(tmp_path.iterdir())


def test_a_finding_opens_with_numpy_alone_and_is_there_when_announced():
    def model(x, name):
        return {"y": breaks_above(0.7)(x), "text": name}

    announced = []

    def check(finding):
        announced.append(finding.path.exists())

    seeds = {"x": SEEDS, "name": ["a", "bb", "ünï", "d"]}
    reporters = {"console": OFF, "check": check}
    (finding,) = fuzz(model, seeds, inputs=UNIT, run_dir="run", reporters=reporters).findings
    with np.load(finding.path, allow_pickle=False) as saved:
        np.testing.assert_array_equal(saved["inputs/x"], finding.inputs["x"])
        np.testing.assert_array_equal(saved["seed/x"], SEEDS[finding.seed_id])
        assert np.isnan(saved["outputs/y"])
        assert saved["outputs/text"] == seeds["name"][finding.seed_id]
    assert announced == [True]
    assert json.loads(Path("run/run.json").read_text())["format_version"] == 3


def test_a_moved_run_loads_whole():
    def odd(outputs):
        failed = outputs["output"][:, 0] > 1.5
        return Verdict(failed, severity=np.full(len(failed), np.inf), group=["../a"] * len(failed))

    result = fuzz(sound, objectives={"../odd one": odd}, run_dir="run")
    json.loads(Path("run/summary.json").read_text(), parse_constant=pytest.fail)
    shutil.move("run", "moved")
    loaded = load_run("moved")
    for name in ("stop_reason", "executions", "seconds", "corpus_size", "dropped", "notes"):
        assert getattr(loaded, name) == getattr(result, name)
    (before,), (after,) = result.findings, loaded.findings
    for name in ("id", "objective", "group", "execution", "hits", "severity", "lineage"):
        assert getattr(after, name) == getattr(before, name)
    assert after.path.parent == Path("moved/findings")
    np.testing.assert_array_equal(after.inputs["x"], before.inputs["x"])
    assert (loaded.plan.columns, loaded.yields) == (result.plan.columns, result.yields)
    np.testing.assert_array_equal(loaded.history.coverage, result.history.coverage)


def test_an_existing_run_is_never_overwritten():
    fuzz(breaks_above(0.7), run_dir="run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    with pytest.raises(ConfigError, match="never overwritten"):
        fuzz(sound, run_dir="run")
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*.*")}


@pytest.mark.parametrize(
    ("raised", "expected", "reason"),
    [(KeyboardInterrupt, KeyboardInterrupt, "interrupted"), (ValueError, TensorFuzzError, "error")],
)
def test_a_run_that_is_cut_short_keeps_its_findings(raised, expected, reason):
    steps = iter(range(10))

    def sample(count):
        if next(steps, None) is None:
            raise raised
        return np.zeros(count, int)

    with pytest.raises(expected):
        fuzz(breaks_above(0.7), sampler=sample, run_dir="run")
    loaded = load_run("run")
    assert (loaded.stop_reason, len(loaded.findings), loaded.clean) == (reason, 1, False)


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("run.json", '{"format_version": 99}', "needs a newer TensorFuzz"),
        ("run.json", "{", "is damaged"),
        ("state.sqlite", "", "is damaged"),
        ("state.sqlite", "text" * 500, "is damaged"),
    ],
)
def test_an_unreadable_run_gets_a_clear_error(pattern, content, message):
    fuzz(breaks_above(0.7), run_dir="run")
    next(Path("run").glob(pattern)).write_text(content)
    with pytest.raises(TensorFuzzError, match=message):
        load_run("run")


@settings(max_examples=40)
@given(where=st.floats(0, 1, exclude_max=True), truncated=st.booleans())
def test_damage_is_reported_or_else_changes_nothing(where, truncated):
    model = breaks_above(0.7)
    if not Path("whole").exists():
        fuzz(model, run_dir="whole", executions=200)
    shutil.rmtree("run", ignore_errors=True)
    file = shutil.copytree("whole", Path("run")) / "state.sqlite"
    data, at = file.read_bytes(), int(where * file.stat().st_size)
    file.write_bytes(data[:at] + (b"" if truncated else bytes([data[at] ^ 255]) + data[at + 1 :]))
    try:
        outcome = resume("run", model).findings[0].inputs["x"].tolist()
    except TensorFuzzError as error:
        outcome = "damaged" if "damaged" in str(error) else error
    assert outcome in ("damaged", load_run("whole").findings[0].inputs["x"].tolist())


def test_a_lost_finding_file_is_written_again():
    path = fuzz(breaks_above(0.7), run_dir="run").findings[0].path
    path.unlink()
    resume("run", breaks_above(0.7))
    assert np.isnan(np.load(path)["outputs/output"])
