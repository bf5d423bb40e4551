"""Plugins from other distributions, found through entry points."""

import json
from pathlib import Path

import pytest

from support import breaks_above, command, fuzz, install, sound
from tensorfuzz import ConfigError, load_corpus, resume

SOURCE = """
from pathlib import Path
import numpy as np
from tensorfuzz import Plugin, hookimpl

class Lines(Plugin):
    path: Path
    @hookimpl
    def load_seeds(self): return {"x": np.loadtxt(self.path, ndmin=2)}

class Doubler(Plugin):
    @hookimpl
    def predict(self, inputs): return {"y": 2 * inputs["x"]}

class Newest(Plugin):
    @hookimpl
    def sample(self, corpus, count): return np.full(count, len(corpus) - 1)

class Step(Plugin):
    size: float
    @hookimpl
    def mutate(self, inputs): return {"x": inputs["x"] + self.size}

def cover(outputs): return outputs["y"]

def admit(vectors): return np.ones(len(vectors), bool)

class Above(Plugin):
    limit: float = 0
    @hookimpl
    def judge(self, outputs): return outputs["y"][:, 0] > self.limit

class Log(Plugin):
    path: Path
    @hookimpl
    def on_finding(self, finding):
        self.path.write_text(f"{finding.execution} {finding.inputs['x']}")
"""
POINTS = """
[tensorfuzz.seeds]
.lines = extras:Lines
[tensorfuzz.models]
doubler = extras:Doubler
[tensorfuzz.samplers]
newest = extras:Newest
[tensorfuzz.mutators]
step = extras:Step
[tensorfuzz.coverage]
raw = extras:cover
[tensorfuzz.indexes]
all = extras:admit
[tensorfuzz.objectives]
above = extras:Above
broken = not_installed:Missing
[tensorfuzz.reporters]
log = extras:Log
"""
CONFIG = """
model = "doubler"
seeds = "seeds.lines"
search = "paper"
sampler = "newest"
coverage = "raw"
index = "all"
batch_size = 1
max_findings = 1
inputs.x.range = [0, 100]
objectives.above.limit = 9
reporters.log.path = "found.txt"
mutators = { step = { size = 1 }, noise = { enabled = false } }
"""


def test_a_pipeline_of_third_party_plugins_of_all_eight_kinds():
    site = install("extras", POINTS, SOURCE)
    Path("job").mkdir()
    Path("job/fuzz.toml").write_text(CONFIG)
    Path("job/seeds.lines").write_text("0\n")
    done = command("run", "job/fuzz.toml", PYTHONPATH=site)
    assert done.returncode == 1, done.stderr
    assert Path("job/found.txt").read_text() == "6 [5.]"


def test_plugins_lists_even_what_cannot_be_imported():
    rows = [
        line.split()
        for line in command(
            "plugins", PYTHONPATH=install("extras", POINTS, SOURCE)
        ).stdout.splitlines()
    ]
    assert ["objective", "broken", "extras", "1.2"] in rows
    assert ["seeds", "numpy", ".npy", ".npz", "tensorfuzz"] in [row[:5] for row in rows]


@pytest.mark.parametrize("source", ["import absent", "assert False", "raise SystemExit(0)"])
def test_a_broken_plugin_matters_only_when_chosen(source, monkeypatch):
    fuzz(sound, executions=5)  # A plugin installed after a first run must be seen all the same.
    monkeypatch.syspath_prepend(install("bad", "[tensorfuzz.objectives]\nbad = bad:X", source))
    fuzz(sound).assert_no_findings()
    with pytest.raises(ConfigError, match="objective 'bad' from bad could not be loaded"):
        fuzz(sound, objectives=["bad"])


def test_clashing_names_are_refused(monkeypatch):
    monkeypatch.syspath_prepend(
        install("rival", "[tensorfuzz.objectives]\nnonfinite = rival:Above", SOURCE)
    )
    with pytest.raises(ConfigError, match="rival and tensorfuzz both provide"):
        fuzz(sound)


def test_plugins_shows_the_options_of_one():
    site = install("extras", POINTS, SOURCE)
    shown = command("plugins", "objectives", "above", PYTHONPATH=site).stdout
    assert "objective above, from extras" in shown
    assert "limit: number; default 0" in shown
    assert "size: number; required" in command("plugins", "mutator", "step", PYTHONPATH=site).stdout
    assert (
        "Did you mean 'above'" in command("plugins", "objective", "abvoe", PYTHONPATH=site).stderr
    )


def test_check_reports_each_broken_plugin_and_the_schema_leaves_them_out():
    assert command("plugins", "--check").returncode == 0
    site = install("extras", POINTS.replace("all = extras:admit", "all = extras:Above"), SOURCE)
    done = command("plugins", "--check", PYTHONPATH=site)
    assert done.returncode == 2
    assert "'broken' from extras could not be loaded: ModuleNotFoundError" in done.stdout
    assert "index 'all' from extras has an unknown hook 'judge'" in done.stdout
    assert "Broken: 2." in done.stdout
    done = command("plugins", "--schema", PYTHONPATH=site)
    assert {"objective.above", "objective.broken"} & json.loads(done.stdout)["$defs"].keys() == {
        "objective.above"
    }
    assert "Left out: The objective 'broken'" in done.stderr


def faulty(hook, error="OSError('no luck')"):
    return f"""
from tensorfuzz import *
class Faulty(Plugin):
    @hookimpl
    def {hook}(self): raise {error}
"""


@pytest.mark.parametrize("hook", ["setup", "observe", "on_start", "on_finish", "close", "1"])
def test_a_broken_reporter_costs_only_a_warning(hook, monkeypatch):
    points = f"[tensorfuzz.reporters]\nfaulty = loud_{hook}:Faulty"
    monkeypatch.syspath_prepend(install(f"loud_{hook}", points, faulty(hook)))
    with pytest.warns(RuntimeWarning, match=f"'faulty' from loud_{hook} .*switched off"):
        assert fuzz(breaks_above(0.7), reporters=["faulty"]).findings


def test_a_plugin_that_refuses_is_named(monkeypatch):
    source = faulty("judge", "ConfigError('No labels.')")
    monkeypatch.syspath_prepend(
        install("picky", "[tensorfuzz.objectives]\nfussy = picky:Faulty", source)
    )
    with pytest.raises(
        ConfigError, match="objective 'fussy' from picky stopped the run: No labels"
    ):
        fuzz(sound, objectives=["fussy"])


def test_a_source_with_a_projection_of_its_own_can_be_resumed():
    Path("source.py").write_text(
        """
import numpy as np
from tensorfuzz import Plugin, hookimpl
class Whole(Plugin):
    @hookimpl
    def load_seeds(self): return {"x": np.ones((2, 3))}
    @hookimpl
    def limits(self): return {"x": {"range": (0, 9), "project": np.rint}}
"""
    )
    fuzz(sound, "source.py:Whole", run_dir="run")
    resume("run", sound, executions=1500)
    assert not (load_corpus("run")["x"] % 1).any()
