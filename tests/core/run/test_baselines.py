"""A baseline accepts only the same fault, and only if it is no worse and no more common."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exports
import tensorfuzz
from support import OFF, ROOT, SEEDS, UNIT, Recorder, breaks_above, command, fuzz, sound
from tensorfuzz import ConfigError, Verdict, load_run

MORE_COMMON = "It is more common: inputs that passed in the baseline now fail."
WORSE = "It is worse: inputs that failed in the baseline now fail more severely."


def objections(result):
    assert result.findings
    assert all(each.accepted or not result.clean for each in result.findings)
    return {each.objection or ("accepted" if each.accepted else "new") for each in result.findings}


def as_an_earlier_release_stored_it(folder):
    with closing(sqlite3.connect(Path(folder, "state.sqlite"))) as database, database:
        database.execute("DELETE FROM parts WHERE name = 'sample' OR name LIKE 'worst/%'")


def nan_where(bad):
    return lambda x: np.where(bad(x), np.nan, 1.0)


def crash_where(bad):
    def model(x):
        if bad(x).any():
            raise ValueError
        return x

    return model


def off_where(bad, by=5):
    return lambda x: sound(x) + np.where(bad(x), by, 0)[:, None].astype(np.float32)


def high_where(bad):
    return lambda x: x + 9 * bad(x)[:, None]


def high(outputs):
    return outputs["output"][:, 0] > 5


KINDS = {
    "nan": (nan_where, {}),
    "crash": (crash_where, {}),
    "disagreement": (off_where, {"reference": sound}),
    "defect": (off_where, {"reference": sound, "compare": True}),
    "own": (high_where, {"objectives": [high]}),
}


def above(edge, at=0):
    return lambda x: x[:, at] > edge


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_same_fault_is_accepted_and_only_if_it_is_no_more_common(kind):
    make, own = KINDS[kind]
    assert not fuzz(make(above(0.9)), run_dir="base", **own).clean

    def against(bad, **settings):
        return objections(fuzz(make(bad), baseline="base", **own, **settings))

    assert against(above(0.9), random_seed=1, executions=2000) == {"accepted"}
    assert against(above(0.99)) == {"accepted"}
    assert MORE_COMMON in against(above(0.7))
    assert against(lambda x: (x[:, 0] > 0.9) | (x == SEEDS[0]).all(axis=1)) != {"accepted"}
    assert against(above(0.99, at=1)) == {MORE_COMMON}
    assert MORE_COMMON in against(lambda x: (x[:, 0] > 0.9) | (x[:, 1] > 0.99))


@pytest.mark.slow
@settings(max_examples=15)
@given(
    edge=st.floats(0.45, 0.95),
    at=st.integers(0, 5),
    seeds=st.tuples(st.integers(0, 99), st.integers(0, 99)),
    is_old=st.booleans(),
)
def test_the_verdict_owes_nothing_to_the_random_seed(edge, at, seeds, is_old):
    shutil.rmtree("base", ignore_errors=True)
    assert fuzz(nan_where(above(edge, at)), run_dir="base", random_seed=seeds[0]).findings
    if is_old:
        as_an_earlier_release_stored_it("base")
    same, more = (
        fuzz(nan_where(above(each, at)), baseline="base", random_seed=seeds[1])
        for each in (edge, edge - 0.2)
    )
    assert (same.clean, more.clean) == (True, False)


def test_one_rare_nan_does_not_accept_nan_on_every_input():
    fuzz(nan_where(above(0.99)), run_dir="base")
    assert objections(fuzz(nan_where(above(-1)), baseline="base")) == {MORE_COMMON}


def test_seeds_that_are_drawn_anew_do_not_make_a_fault_more_common():
    own = {"seeds": {"use": "drawn", "shape": [6]}, "inputs": UNIT}
    assert fuzz(breaks_above(0.7), run_dir="base", **own).findings[0].execution <= 16  # A seed.
    for n in range(1, 5):
        assert fuzz(breaks_above(0.7), baseline="base", random_seed=n, **own).clean


def test_a_fault_on_more_of_the_seeds_is_more_common():
    def on_seeds(count):
        return nan_where(lambda x: (x[:, None] == SEEDS[:count]).all(axis=2).any(axis=1))

    own = {"search": "random", "executions": 200}
    fuzz(on_seeds(2), run_dir="base", **own)
    assert fuzz(on_seeds(1), baseline="base", **own).clean
    assert objections(fuzz(on_seeds(3), baseline="base", **own)) == {
        "It is more common: 3 of the seeds fail as they are, against 2."
    }


@pytest.mark.parametrize(
    ("before", "now", "is_accepted"),
    [
        *[(4, 4.5, True), (4, 1, True), (4, 6, False), (4, np.inf, False), (4, np.nan, False)],
        *[(-4, -4, True), (-4, -9, True), (-4, -1, False), (0, 0, True), (0, 0.1, False)],
        *[(np.inf, np.inf, True), (np.nan, np.nan, True), (-np.inf, -np.inf, True)],
        (-np.inf, 1, False),
    ],
)
def test_severities_of_any_sign_and_size_are_compared(before, now, is_accepted):
    def run(severity, **settings):
        def graded(inputs):
            return Verdict(inputs["x"][:, 0] > 0.7, severity=np.full(len(inputs["x"]), severity))

        return fuzz(sound, objectives=[graded], executions=200, **settings)

    run(before, run_dir="base")
    assert objections(run(now, baseline="base")) == {"accepted" if is_accepted else WORSE}


@pytest.mark.parametrize("by", [8, np.nan])
def test_a_seed_s_finding_does_not_hide_what_its_mutants_do(by):
    own = {"reference": sound}
    everywhere = off_where(above(-1), by=1e-3)
    fuzz(everywhere, run_dir="base", **own)
    assert fuzz(everywhere, baseline="base", random_seed=1, **own).clean
    worse = off_where(above(0.9), by)
    assert not fuzz(lambda x: worse(x) + 1e-3, baseline="base", **own).clean


def logs(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    Path("model.py").write_text(f"import torch\n\ndef f(x):\n{body}")
    return {"use": "torch", "module": "model.py:f"}


FIRST, SECOND = "y = torch.log(0.9 - x[:, 0])", "y = y + torch.log(0.9 - x[:, {}])"


def test_a_fault_may_move_to_another_line_but_not_to_two():
    (before,) = fuzz(logs(FIRST, "return y"), run_dir="base").findings
    (moved,) = fuzz(logs("# A comment.", FIRST, "return y"), baseline="base").findings
    assert (moved.accepted, moved.id == before.id) == (True, False)
    both = fuzz(logs("", FIRST, SECOND.format(1), "return y"), baseline="base")
    assert {"model.py:5" in each.group: each.objection for each in both.findings} == {
        True: None,
        False: MORE_COMMON,
    }
    twice = fuzz(logs(FIRST, SECOND.format(0), "return y"), baseline="base")
    assert objections(twice) == {"accepted", "The baseline has this fault in fewer places."}


def test_a_crash_may_move_to_another_line():
    for blank, folder in (("", "run_dir"), ("\n", "baseline")):
        Path("model.py").write_text(f"{blank}def f(x):\n    assert x.max() < 0.9\n    return x")
        result = fuzz("model.py:f", **{folder: "base"})
    assert objections(result) == {"accepted"}


def test_a_new_culprit_is_another_fault():
    def run(*culprits, **settings):
        class Blaming(tensorfuzz.Plugin):
            @tensorfuzz.hookimpl
            def judge(self, inputs):
                return inputs["x"][:, 0] > 0.7

            @tensorfuzz.hookimpl
            def diagnose(self):
                return [tensorfuzz.Diagnosis(kind="overflow", culprits=culprits)]

        return fuzz(sound, objectives=[Blaming()], executions=200, **settings)

    run("a", "b", run_dir="base")
    assert run("b", baseline="base").clean
    assert objections(run("a", "c", baseline="base")) == {"The baseline does not blame c."}


def test_an_export_s_defect_may_get_milder_but_not_worse():
    def leaky(alpha):
        return exports.network("export.onnx", leaky=f"LeakyRelu<alpha = {alpha}>(dense)")

    exports.compare(leaky(0.05), run_dir="base", executions=200)
    # A worse one raises the seeds' mean error too, which is a finding of its own.
    for alpha, expected in ((0.05, {"accepted"}), (0.08, {"accepted"}), (0.01, {WORSE, "new"})):
        result = exports.compare(leaky(alpha), baseline="base", executions=200, random_seed=1)
        assert objections(result) == expected


def test_a_failure_that_needs_other_rows_can_be_accepted():
    def mixing(x):
        return x - x.mean(axis=0)

    fuzz(mixing, run_dir="base")
    assert objections(fuzz(mixing, baseline="base", random_seed=1)) == {"accepted"}


def two_outputs(edge):
    return lambda x: {"a": breaks_above(0.5)(x), "b": breaks_above(edge)(x[:, 1:])}


def test_an_accepted_finding_does_not_end_the_search():
    fuzz(two_outputs(2), run_dir="base")
    same, new = (fuzz(two_outputs(n), baseline="base", max_findings=1) for n in (2, 0.9))
    assert (same.clean, same.executions) == (True, 600)
    assert (new.stop_reason, objections(new)) == ("max_findings", {"accepted", "new"})


def test_nothing_is_accepted_before_the_search_has_ended():
    fuzz(breaks_above(0.7), run_dir="base")
    recorder, saved = Recorder(events=[]), []
    reporters = {"console": OFF, "a": recorder, "b": lambda: saved.append(load_run("run"))}
    result = fuzz(breaks_above(0.7), baseline="base", run_dir="run", reporters=reporters)
    early, late = (recorder.events[1], *saved[0].findings), load_run("run").findings
    assert [each.accepted for each in (*early, *late)] == [False, False, True]
    assert result.clean
    assert tensorfuzz.resume("run", breaks_above(0.7), executions=900).clean
    assert tensorfuzz.replay("run", breaks_above(0.7)).clean
    assert not tensorfuzz.replay("run", breaks_above(0.62)).clean


def test_a_baseline_that_was_resumed_keeps_its_rows():
    assert fuzz(nan_where(above(0.9)), run_dir="base", executions=1500).findings
    tensorfuzz.resume("base", nan_where(above(0.9)), executions=1501)
    assert objections(fuzz(nan_where(above(0.8)), baseline="base")) == {MORE_COMMON}


def test_rows_outside_today_s_limits_do_not_count():
    fuzz(breaks_above(0.9), run_dir="base")
    assert fuzz(breaks_above(0.8), baseline="base", inputs={"x": {"range": (0, 0.7)}}).clean


def test_a_baseline_on_inputs_of_another_form_is_refused():
    fuzz(breaks_above(0.7), run_dir="base")
    with pytest.raises(ConfigError, match="The baseline was run on other inputs"):
        fuzz(breaks_above(0.7), SEEDS[:, :3], inputs=UNIT, baseline="base")


@pytest.mark.parametrize("name", ["format-1", *(f"db91842/{n}-run" for n in ("onnx", "text"))])
def test_a_release_s_run_serves_as_a_baseline(name):
    shutil.copytree(ROOT / "tests/compat" / name, "project")
    flags = ("--set", "baseline=run", "--run-dir", "new")
    assert command("run", "project/fuzz.toml", *flags).returncode in (0, 1)
    before, now = load_run("project/run"), load_run("new")
    found = {each.id: each for each in now.findings}
    for old in before.findings:
        # Where a default check has changed since, so has the unit of its severity.
        is_alike = before.plan.objectives[old.objective] == now.plan.objectives[old.objective]
        assert found[old.id].accepted or (not is_alike and "worse" in found[old.id].objection)
