"""A back end's traits bring other defaults, through the rules of a preset."""

import sys

import numpy as np
import pytest

from support import fuzz, install
from tensorfuzz import ConfigError, ModelInfo, Plugin, hookimpl, replay, resume

SOURCE = """
from pydantic import PositiveFloat
from tensorfuzz import Plugin, hookimpl

class Large(Plugin):
    '''An output is large.'''

    limit: PositiveFloat = 9

    @hookimpl
    def judge(self, outputs):
        return outputs["output"][:, 0] > self.limit

RULE = {"when": ["talker"], "more_objectives": {"nonfinite": {"use": "large"}}}
MINE = {"rules": {"talkers": RULE | {"coverage": "magnitude"}}}
"""
POINTS = "[tensorfuzz.presets]\ntalk = talk:MINE\n[tensorfuzz.objectives]\nlarge = talk:Large\n"


@pytest.fixture(autouse=True)
def preset(monkeypatch):
    monkeypatch.delitem(sys.modules, "talk", raising=False)
    monkeypatch.syspath_prepend(install("talk", POINTS, SOURCE))


class Model(Plugin):
    traits: tuple[str, ...] = ()

    @hookimpl
    def describe(self):
        return ModelInfo(traits=self.traits)

    @hookimpl
    def predict(self, inputs):
        return np.float32(inputs["x"])


class NeverLoads(Model):
    @hookimpl
    def setup(self):
        raise ConfigError("It was loaded.")


TALKER = Model(traits=("talker",))


def test_a_trait_replaces_a_plugin_which_then_takes_the_options():
    result = fuzz(TALKER, search="talk", objectives={"nonfinite": {"limit": 0.7}})
    assert result.plan.objectives["nonfinite"] == "An output is large."
    assert (result.plan.pipeline["coverage"], result.plan.traits) == (("magnitude",), ("talker",))
    assert result.findings[0].outputs["output"][0] > 0.7


def test_a_model_without_the_trait_keeps_the_usual_plugins():
    assert fuzz(Model(), search="talk").plan.pipeline["coverage"] == ("outputs",)
    with pytest.raises(ConfigError, match=r"Unknown key 'objectives\.nonfinite\.limit'"):
        fuzz(Model(), search="talk", objectives={"nonfinite": {"limit": 0.7}})


@pytest.mark.parametrize(
    ("options", "error"), [({"limit": -1}, "Bad value"), ({"other": 1}, "Unknown key")]
)
def test_options_that_suit_no_plugin_are_refused_before_the_model_loads(options, error):
    with pytest.raises(ConfigError, match=error):
        fuzz(NeverLoads(), search="talk", objectives={"nonfinite": options})


@pytest.mark.parametrize(("then", "now"), [(TALKER, Model()), (Model(), TALKER)])
def test_a_stored_run_keeps_the_plugins_that_it_had(then, now):
    before = fuzz(then, search="talk", run_dir="run").plan
    for after in (replay("run", now).plan, resume("run", now, executions=700).plan):
        assert (after.objectives, after.pipeline) == (before.objectives, before.pipeline)
