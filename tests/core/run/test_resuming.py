"""Going on with a stored run."""

import itertools
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import OFF, SEEDS, UNIT, breaks_above, fuzz, sound
from tensorfuzz import (
    ConfigError,
    Plugin,
    TensorFuzzError,
    Verdict,
    hookimpl,
    load_corpus,
    load_run,
    resume,
)


def two_bugs(x):
    return {"a": np.log(x[:, 0]), "b": np.sqrt(5.9 - x.sum(axis=1)), "c": np.sin(9 * x)}


def high(outputs, seed_ids):
    peak = outputs["c"].sum(axis=1)
    return Verdict(peak > 5, closeness=peak, severity=peak, group=seed_ids)


def interrupting(step):
    """A reporter that asks the process to stop in the given step."""
    steps = itertools.count(1)

    class Impatient(Plugin):
        @hookimpl
        def observe(self, outcome):
            if next(steps) == step:
                signal.raise_signal(signal.SIGTERM)

    return {"reporters": {"console": OFF, "impatient": Impatient()}}


def outcome(result):
    findings = [(f.id, f.execution, f.hits, f.inputs["x"].tolist()) for f in result.findings]
    return result.executions, result.corpus_size, result.yields, result.extra_executions, findings


@pytest.mark.slow
@pytest.mark.parametrize("search", ["guided", "paper", "walk"])
@settings(max_examples=4)
@given(steps=st.tuples(st.integers(1, 20), st.integers(1, 15)))
def test_a_run_that_is_interrupted_twice_ends_as_one_left_alone(search, steps):
    shutil.rmtree("run", ignore_errors=True)
    run = {"objectives": [high], "search": search, "executions": 4000}
    with pytest.raises(KeyboardInterrupt):
        fuzz(two_bugs, run_dir="run", **run, **interrupting(steps[0]))
    assert load_run("run").stop_reason == "interrupted"
    with pytest.raises(KeyboardInterrupt):
        resume("run", two_bugs, objectives=[high], **interrupting(steps[1]))
    resumed = resume("run", two_bugs, objectives=[high])
    assert outcome(resumed) == outcome(fuzz(two_bugs, **run)) == outcome(load_run("run"))


def test_text_comes_back_exactly():
    def model(text):
        return np.array([[len(each), each.count("a")] for each in text.tolist()], float)

    seeds = ["a\0b", "naïve \U0001f600", ""]
    with pytest.raises(KeyboardInterrupt):
        fuzz(model, seeds, run_dir="run", **interrupting(5))
    resume("run", model)
    fuzz(model, seeds, run_dir="alone")
    assert load_corpus("run")["text"].tolist()[:3] == seeds
    assert load_corpus("run")["text"].tolist() == load_corpus("alone")["text"].tolist()


def test_a_finished_run_stays_as_it_is_until_it_is_given_more():
    model = breaks_above(0.7)
    first = fuzz(model, run_dir="run", max_findings=1)
    assert outcome(resume("run", model)) == outcome(first)
    longer = resume("run", model, executions=2000)
    assert (longer.executions, longer.stop_reason) == (2000, "executions")
    assert longer.findings[0].execution == first.findings[0].execution
    assert longer.findings[0].hits > first.findings[0].hits
    with pytest.raises(ConfigError, match="total for the whole run, which has reached 2,000"):
        resume("run", model, executions=1000)


def test_a_budget_that_ended_among_the_seeds_can_be_raised():
    fuzz(sound, run_dir="run", executions=2)
    assert outcome(resume("run", sound, executions=300)) == outcome(fuzz(sound, executions=300))


def test_a_finding_from_a_step_that_ended_in_an_error_is_kept():
    class Faulty(Plugin):
        @hookimpl
        def sample(self, count):
            return np.zeros(count, int)

        @hookimpl
        def observe(self, outcome):
            assert not (armed and outcome.failed.any())

    armed, model = True, breaks_above(0.7)
    with pytest.raises(TensorFuzzError, match="failed in observe"):
        fuzz(model, sampler=Faulty(), run_dir="run")
    armed, before = False, load_run("run")
    after = resume("run", model, sampler=Faulty())
    assert [f.id for f in before.findings] == [f.id for f in after.findings] != []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "Python objects in `model`"),
        ({"model": lambda x: x * 2.01}, "model has changed .* 'output' differs"),
        ({"model": sound, "seeds": SEEDS[::-1]}, "set of seeds has changed"),
        ({"model": sound, "random_seed": 1}, "`random_seed` has changed"),
        ({"model": sound, "inputs": {"x": {"range": (0, 2)}}}, "`inputs` has changed"),
        ({"model": sound, "reference": sound}, "reference has changed"),
        ({"model": sound, "executons": 5}, "Did you mean 'executions'"),
    ],
)
def test_a_change_is_refused_and_harms_nothing(changes, message):
    before = fuzz(sound, run_dir="run")
    with pytest.raises(ConfigError, match=message):
        resume("run", **changes)
    assert load_run("run").stop_reason == before.stop_reason
    assert resume("run", sound, SEEDS, inputs=UNIT, random_seed=0).clean


def test_a_fix_that_the_seeds_do_not_show_is_refused():
    fuzz(breaks_above(0.7), run_dir="run")
    with pytest.raises(ConfigError, match="no longer fails"):
        resume("run", breaks_above(2), executions=1000)


def test_a_changed_model_file_is_refused():
    Path("model.py").write_text("def f(x): return x")
    fuzz("model.py:f", run_dir="run")
    Path("model.py").write_text("def f(x): return x.clip(0, 0.9)")
    with pytest.raises(ConfigError, match="model has changed"):
        resume("run")


@pytest.mark.parametrize("moved", ["project", "project/run"])
def test_a_run_goes_on_after_a_move(moved, monkeypatch):
    Path("project").mkdir()
    Path("project/model.py").write_text("def f(x): return x")
    with monkeypatch.context() as inside:
        inside.chdir("project")
        fuzz("model.py:f", run_dir="run")
    shutil.move(moved, "elsewhere")
    (header,) = Path("elsewhere").rglob("run.json")
    assert resume(header.parent, executions=700).executions == 700


def test_a_run_in_use_is_refused_but_can_be_read():
    seen = []

    def meddle(finding):
        with pytest.raises(ConfigError, match="in use"):
            resume("run", breaks_above(0.7))
        seen.append(load_run("run"))

    fuzz(breaks_above(0.7), run_dir="run", reporters={"console": OFF, "meddle": meddle})
    assert (seen[0].stop_reason, len(seen[0].findings), seen[0].clean) == ("unfinished", 1, False)
