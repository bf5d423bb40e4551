"""Decision coverage and the scheduler are plugins, which another package can replace."""

import numpy as np
import pytest

import tensorfuzz
from support import OFF, fuzz, install
from tensorfuzz import ConfigError, Decision, Plugin, TensorFuzzError, Trace, hookimpl
from tensorfuzz.testing import check_plugin

NEAREST = '''
import numpy as np

from tensorfuzz import Exploration, Plugin, Reach, hookimpl


class Nearest(Plugin):
    """One signal for each branch that the seeds do not take."""

    @hookimpl
    def setup(self, context):
        self._open = [
            (name, branch)
            for name, decision in context.seed_decisions.items()
            for branch in np.flatnonzero(decision.distances.min(axis=0) > 0)
        ]
        self._taken = np.zeros(len(self._open), bool)

    @hookimpl
    def signal_names(self):
        return [f"{name} {branch}" for name, branch in self._open]

    @hookimpl
    def explore(self, decisions):
        distances = np.column_stack([decisions[n].distances[:, b] for n, b in self._open])
        novel = ((distances == 0) & ~self._taken).any(axis=1)
        self._taken |= (distances == 0).any(axis=0)
        return Exploration(novel, closeness=-distances)

    @hookimpl
    def report(self):
        left = tuple(name for name, taken in zip(self.signal_names(), self._taken) if not taken)
        return [Reach(decision="all", kind="choice", ways=len(self._open), untested=left)], None

    @hookimpl
    def save_state(self):
        return {"taken": self._taken.copy()}

    @hookimpl
    def load_state(self, state):
        self._taken = state["taken"].copy()
'''


class Gate(Plugin):
    """Gives NaN in a small box, and 0 everywhere else."""

    @hookimpl
    def predict(self, inputs):
        return self.trace(inputs).outputs

    @hookimpl
    def trace(self, inputs):
        gap = (np.abs(inputs["x"] - [0.83, 0.17, 0.71, 0.23, 0.91, 0.08]) - 0.03).clip(0).sum(1)
        distances = np.column_stack([gap, np.ones(len(gap))])
        decisions = {"box": Decision(distances=distances, names=("inside", "never"))}
        return Trace({"y": np.where(gap == 0, np.nan, 0.0)}, {}, decisions)


def test_a_package_outside_the_project_replaces_decision_coverage(monkeypatch):
    points = "[tensorfuzz.decisions]\nnearest = nearest:Nearest"
    monkeypatch.syspath_prepend(install("nearest", points, NEAREST))
    check_plugin("nearest")
    result = fuzz(Gate(), decisions="nearest", executions=20_000, max_findings=1, run_dir="run")
    assert len(result.findings) == 1
    assert [each.untested for each in result.decisions] == [("box 1",)]
    resumed = tensorfuzz.resume("run", Gate(), executions=result.executions + 1, max_findings=2)
    assert resumed.decisions == result.decisions
    assert "afresh" not in " ".join(resumed.notes)
    assert fuzz(Gate(), decisions=OFF, executions=result.executions).clean


def test_decision_coverage_needs_a_sampler_that_follows_closeness():
    assert fuzz(Gate(), sampler="uniform").decisions == ()
    with pytest.raises(ConfigError, match="follows closeness"):
        fuzz(Gate(), sampler="uniform", decisions="branches")


def test_a_scheduler_chooses_the_mutators():
    def only_fill(mutators, count):
        return np.full(count, mutators.index("fill"))

    yields = fuzz(Gate(), scheduler=only_fill).yields
    assert [each.mutator for each in yields if each.executions] == ["fill"]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"scheduler": lambda count: np.full(count, 99)}, "positions that are integers"),
        ({"decisions": lambda ids: ids}, "must return booleans"),
        (
            {"decisions": lambda ids: tensorfuzz.Exploration(ids < 0, closeness=ids[:, None])},
            "for 0 signals",
        ),
    ],
)
def test_a_wrong_answer_stops_the_run(settings, problem):
    with pytest.raises(TensorFuzzError, match=problem):
        fuzz(Gate(), **settings)
