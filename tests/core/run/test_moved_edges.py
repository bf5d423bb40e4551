"""To `replay`, moving an edge is no fix."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorfuzz
from support import OFF, SEEDS, Spy, breaks_above, command, fuzz, sound
from tensorfuzz import Verdict, load_run


def replay(model, **settings):
    return tensorfuzz.replay("run", model, reporters={"console": OFF}, **settings)


def forget_the_unshrunk_inputs():
    with closing(sqlite3.connect("run/state.sqlite")) as database, database:
        database.execute("DELETE FROM parts WHERE name = 'sample' OR name LIKE 'worst/%'")


@pytest.mark.slow
@settings(max_examples=15)
@given(at=st.integers(0, 199), moved=st.floats(0.8001, 0.9999), is_old=st.booleans())
def test_a_threshold_in_one_of_many_features_is_followed(at, moved, is_old):
    def model(edge):
        return lambda x: breaks_above(edge)(x[:, at:])

    shutil.rmtree("run", ignore_errors=True)
    limits = {"x": {"range": (0, 1)}}
    assert fuzz(model(0.8), np.full((2, 200), 0.5), inputs=limits, run_dir="run").findings
    if is_old:
        forget_the_unshrunk_inputs()
    (finding,) = replay(model(moved)).findings
    assert moved < finding.inputs["x"][at] <= 1
    assert replay(model(1)).clean


@pytest.mark.parametrize(
    ("model", "before", "moved", "fixed"),
    [
        (lambda x, k: np.log(k - x), 0.9, 0.901, 1.1),
        (lambda x, k: np.log(k - x), 0.9, 0.95, 1.1),
        (lambda x, k: np.log(k - x.sum(axis=1)), 3.5, 5.8, 6.1),
        (lambda x, k: np.log(k - x[:, 0]), 0.3, 0.97, 1.1),
        (lambda x, k: np.exp(np.float32(k) * x.sum(axis=1)), 25, 15.5, 14),
        (lambda x, k: np.sqrt(abs(x[:, 0] - k) - 0.002), 0.8, 0.2, 2),
    ],
)
def test_an_edge_is_found_again_however_far_it_has_moved(model, before, moved, fixed):
    assert fuzz(lambda x: model(x, before), run_dir="run", executions=2000).findings
    forget_the_unshrunk_inputs()
    assert [each.objective for each in replay(lambda x: model(x, moved)).findings] == ["nonfinite"]
    assert replay(lambda x: model(x, fixed)).clean


@pytest.mark.parametrize("is_text", [False, True])
def test_a_limit_on_the_size_that_has_moved_by_one(is_text):
    def model(most):
        def checked(x):
            assert max(map(len, x)) <= most
            return np.ones(len(x))

        return checked

    sized = {"inputs": {"x": {"range": (0, 1), "shape": ["n"]}}, "axes": {"n": (1, 500)}}
    own = {"seeds": ["abc"], "inputs": {"x": {"max_length": 500}}} if is_text else sized
    assert fuzz(model(16), run_dir="run", **own).findings
    forget_the_unshrunk_inputs()
    (finding,) = replay(model(17)).findings
    assert len(finding.inputs["x"].tolist()) > 17
    assert replay(model(500)).clean


def test_the_most_severe_input_is_tried_though_a_seed_is_the_finding():
    seen = []

    def large(inputs, outputs):
        seen.extend(inputs["x"].tolist())
        return Verdict(outputs["output"] > 0, severity=np.sin(99 * inputs["x"]).sum(axis=1))

    assert fuzz(lambda x: x[:, 0] + 1, objectives=[large], run_dir="run").findings[0].is_seed
    worst = max(np.float32(seen), key=lambda row: np.sin(99 * row).sum())
    (finding,) = replay(lambda x: 1.0 * (x == worst).all(axis=1), objectives=[large]).findings
    np.testing.assert_array_equal(finding.inputs["x"], worst)


def test_the_search_is_brief_repeats_and_keeps_to_the_limits():
    limits = {"x": {"range": (0, 1), "max_change": 0.2, "fixed": [5]}}
    fuzz(breaks_above(0.65), inputs=limits, run_dir="run")
    spies = Spy(), Spy()
    assert [2000 < replay(spy).executions < 2200 for spy in spies] == [True, True]
    np.testing.assert_array_equal(rows := spies[0].rows, spies[1].rows)
    seeds = SEEDS[(rows[:, 5, None] == SEEDS[:, 5]).argmax(axis=1)]
    assert (rows[:, 5] == seeds[:, 5]).all()
    assert abs(rows - seeds).max() <= 0.2 + 1e-6


def test_a_failure_that_is_still_there_needs_no_search():
    fuzz(breaks_above(0.7), run_dir="run")
    assert replay(breaks_above(0.7)).executions == len(SEEDS) + 1


def test_a_moved_disagreement_is_found():
    fuzz(lambda x: sound(x) + (x[:, :1] > 0.8), reference=sound, run_dir="run")
    assert replay(lambda x: sound(x) + (x[:, :1] > 0.99), reference=sound).findings


@pytest.mark.slow
def test_one_finding_is_replayed_without_the_others_though_all_lines_have_moved():
    def write(top, first, second):
        checks = (f"    assert (x[:, {at}] <= {k}).all()\n" for at, k in enumerate((first, second)))
        tail = "    return np.log(0.9 - x[:, 2])\n"
        Path("model.py").write_text(f"import numpy as np\n{top}def f(x):\n{''.join(checks)}{tail}")

    write("", 0.8, 0.8)
    fuzz("model.py:f", run_dir="run", reporters={})
    ids = {each.group: each.id for each in load_run("run").findings}
    assert len(ids) == 3
    flags = ("replay", "run", "--finding", ids["AssertionError at model.py:3"])
    for top in ("", "\n" * 5):
        write(top, 1, 0.8)
        assert command(*flags).returncode == 0
    write("\n" * 5, 0.9, 0.8)
    done = command(*flags)
    assert done.returncode == 1
    assert "Still failing: 1 finding" in done.stderr
    assert "model.py:8" in done.stderr
