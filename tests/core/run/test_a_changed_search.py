"""A stored run goes on when the search has changed around it."""

import numpy as np
import pytest

from support import fuzz, install
from tensorfuzz import Plugin, Risk, TensorFuzzError, Trace, hookimpl, load_corpus, resume


class Watching(Plugin):
    """Stands for a back end that watches other operations in a later release."""

    columns: tuple[int, ...]

    @hookimpl
    def predict(self, inputs):
        return np.sqrt(0.9 - inputs["x"][:, :1])

    @hookimpl
    def trace(self, inputs):
        risks = {
            f"edge {c}": Risk(headroom=x + c + 1, reached=x < 0, measure="size")
            for c in self.columns
            for x in [inputs["x"][:, c]]
        }
        return Trace({"output": self.predict(inputs)}, risks)


@pytest.mark.parametrize("later", [(3, 1, 2), (2,), (2, 1), ()])
def test_other_signals_keep_the_corpus_the_findings_and_what_has_the_same_name(later):
    before = fuzz(Watching(columns=(1, 2)), run_dir="run")
    rows = load_corpus("run")["x"]
    after = resume("run", Watching(columns=later), executions=601)
    assert [f.id for f in after.findings] == [f.id for f in before.findings] != []
    np.testing.assert_array_equal(load_corpus("run")["x"][: len(rows)], rows)
    nearest = {each.operation: each.headroom for each in after.approaches}
    assert all(nearest[f"edge {c}"] == c + 1 for c in {1, 2} & set(later))
    assert "start afresh: the sampler 'promising'" in " ".join(after.notes)
    assert resume("run", Watching(columns=later), executions=2000).executions == 2000


def test_a_preset_that_has_changed_goes_on_with_its_new_plugins(monkeypatch):
    source = 'MINE = {"sampler": "promising", "mutators": {"jitter": {}, "fill": {}}}'
    monkeypatch.syspath_prepend(install("mine", "[tensorfuzz.presets]\nmine = mine:MINE", source))
    before = fuzz(Watching(columns=(1,)), search="mine", run_dir="run")
    __import__("mine").MINE |= {"sampler": "recent", "mutators": {"push": {}, "jitter": {}}}
    after = resume("run", Watching(columns=(1,)), executions=601)
    jitter = [next(y for y in run.yields if y.mutator == "jitter") for run in (before, after)]
    assert jitter[1].executions - jitter[0].executions in (0, 1)
    assert after.corpus_size >= before.corpus_size
    assert "The search has changed" in " ".join(after.notes)


class Forgetful(Plugin):
    @hookimpl
    def save_state(self):
        return {"old": np.zeros(1)}

    @hookimpl
    def load_state(self, state):
        assert state["new"]


def test_a_plugin_that_cannot_read_its_state_starts_afresh_unless_it_judges():
    class Sampler(Forgetful):
        @hookimpl
        def sample(self, count):
            return np.zeros(count, int)

    class Objective(Forgetful):
        @hookimpl
        def judge(self, seed_ids):
            return seed_ids < 0

    model = Watching(columns=())
    fuzz(model, sampler=Sampler(), run_dir="steered")
    notes = resume("steered", model, sampler=Sampler(), executions=700).notes
    assert "start afresh: the sampler 'Sampler'" in " ".join(notes)
    fuzz(model, objectives=[Objective()], run_dir="judged")
    with pytest.raises(TensorFuzzError, match="failed in load_state"):
        resume("judged", model, objectives=[Objective()], executions=700)
