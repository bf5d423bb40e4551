"""Another distribution claims live objects, a scheme and a folder, and adds a search."""

import sys
from pathlib import Path

import numpy as np
import pytest

from support import SEEDS, command, fuzz, install, sound
from tensorfuzz import ConfigError, replay

LIBRARY = """
class Tree:
    def __init__(self, limit): self.limit = limit
    def __call__(self, x): raise TypeError("a tree is not called")
class Frame:
    rows = [[0.25, 0.5]]
"""
SOURCE = """
from pathlib import Path
from typing import Any
import numpy as np
from tensorfuzz import Plugin, hookimpl

class Trees(Plugin):
    tree: Any = None
    name: str | None = None
    path: Path | None = None
    @hookimpl
    def predict(self, inputs):
        written = self.path and (self.path / "limit.tree").read_text()
        limit = self.tree.limit if self.tree else self.name or written
        return np.sqrt(float(limit) - inputs["x"])

class Frames(Plugin):
    frame: Any
    @hookimpl
    def load_seeds(self): return {"x": self.frame.rows}

CORNERS = {"sampler": "uniform", "mutators": {"push": {}}, "batch_size": 7}
"""
POINTS = """
[tensorfuzz.models]
trees = grove:Trees
<woods.Tree> as tree = grove:Trees
tree:// = grove:Trees
*/*.tree = grove:Trees
[tensorfuzz.seeds]
<woods.Frame> as frame = grove:Frames
[tensorfuzz.presets]
corners = grove:CORNERS
"""


@pytest.fixture
def woods(monkeypatch):
    site = install("grove", POINTS, SOURCE)
    Path(site, "woods.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(site)
    yield __import__("woods")
    for name in ("woods", "grove"):
        sys.modules.pop(name, None)


def test_nothing_is_imported_until_a_claim_fits(woods):
    assert fuzz(sound).clean
    assert "grove" not in sys.modules


def test_a_live_object_goes_to_the_plugin_that_claims_its_class_or_a_base(woods):
    class Oak(woods.Tree):
        pass

    (finding,) = fuzz(Oak(0.8), run_dir="run").findings
    assert (finding.objective, finding.inputs["x"].max() > 0.8) == ("nonfinite", True)
    assert replay("run", woods.Tree(2)).clean
    assert fuzz(sound, woods.Frame(), executions=50).plan.columns["x"].shape == (2,)


def test_a_scheme_works_from_the_command_line(woods):
    np.savez("seeds.npz", x=SEEDS)
    words = ["--seeds", "seeds.npz", "--range", 0, 1, "--executions", 300]
    assert command("run", "tree://0.8", *words, PYTHONPATH="site").returncode == 1
    assert command("run", "tree://2", *words, PYTHONPATH="site").returncode == 0
    listed = command("plugins", PYTHONPATH="site").stdout.split()
    assert {"tree://", "<woods.Tree>", "corners"} <= set(listed)


def test_a_folder_goes_to_the_highest_claim_that_fits(woods):
    Path("model").mkdir()
    Path("model/limit.tree").write_text("0.8")
    Path("model/config.json").write_text("{}")
    assert fuzz("model").findings


def test_two_equal_claims_are_refused(woods, monkeypatch):
    monkeypatch.syspath_prepend(install("copse", "[tensorfuzz.models]\n*/limit.* = copse:X", ""))
    Path("model").mkdir()
    Path("model/limit.tree").write_text("0.8")
    with pytest.raises(ConfigError, match="Two plugins claim the model"):
        fuzz("model")


def test_a_preset_takes_what_it_leaves_out_from_the_defaults(woods):
    plan = fuzz(sound, search="corners").plan
    assert (plan.pipeline["sampler"], plan.pipeline["mutator"]) == (("uniform",), ("push",))
    assert (plan.pipeline["index"], list(plan.objectives)) == (("hnsw",), ["nonfinite", "crash"])
    with pytest.raises(ConfigError, match="Did you mean 'corners'"):
        fuzz(sound, search="corner")
