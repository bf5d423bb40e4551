"""Plugins from other distributions, found through entry points."""

from pathlib import Path

import pytest

from support import command, fuzz, sound
from tensorfuzz import ConfigError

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


def install(name, points, source=SOURCE):
    folder = Path("site", f"{name}-1.2.dist-info")
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
    (folder / "entry_points.txt").write_text(points)
    Path("site", f"{name}.py").write_text(source)
    return str(Path("site").absolute())


def test_a_pipeline_of_third_party_plugins_of_all_eight_kinds():
    site = install("extras", POINTS)
    Path("job").mkdir()
    Path("job/fuzz.toml").write_text(CONFIG)
    Path("job/seeds.lines").write_text("0\n")
    done = command("run", "job/fuzz.toml", PYTHONPATH=site)
    assert done.returncode == 1, done.stderr
    assert Path("job/found.txt").read_text() == "6 [5.]"


def test_plugins_lists_even_what_cannot_be_imported():
    rows = [
        line.split()
        for line in command("plugins", PYTHONPATH=install("extras", POINTS)).stdout.splitlines()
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
        install("rival", "[tensorfuzz.objectives]\nnonfinite = rival:Above")
    )
    with pytest.raises(ConfigError, match="rival and tensorfuzz both provide"):
        fuzz(sound)
