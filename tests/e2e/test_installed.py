"""The demo and other people's plugins, beside a wheel that is installed outside the checkout."""

import ast
import importlib
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorfuzz
from support import ROOT

CONTRIB = sorted(path.parent for path in ROOT.glob("contrib/*/pyproject.toml"))


def test_the_demo_and_its_advice_work(installed):
    done, run = installed.run("tensorfuzz", "demo"), installed.fork
    (path,) = Path("runs").glob("demo-*/findings/*.npz")
    with np.load(path) as finding:
        assert not np.isfinite(finding["outputs/loss"])
        assert finding["inputs/label"] == finding["seed/label"]
        assert np.abs(finding["inputs/image"]).max() <= 1
    assert "model.py:18" in done.stderr
    assert "<img" in Path(re.search(r"runs/\S*report.html", done.stdout)[0]).read_text()
    run(*shlex.split(re.search(r"tensorfuzz replay .*", done.stdout)[0]))
    advice = re.search(r"tensorfuzz run .*:stable.*", done.stdout)[0]
    assert "no findings" in run(*shlex.split(advice), "--executions", "2000").stderr
    assert "half.py:13" in done.stderr
    assert "float32   temperature" in done.stderr
    assert "PASS" in run(*shlex.split(re.search(r"tensorfuzz compare .*", done.stdout)[0])).stderr


@pytest.fixture(scope="module")
def contrib(installed):
    copies = [shutil.copytree(each, installed.folder / each.name) for each in CONTRIB]
    installed.run("pip", "install", *copies)
    return installed


@pytest.mark.parametrize("name", [each.name for each in CONTRIB])
def test_a_contrib_package_passes_its_own_tests(contrib, name):
    contrib.run("python", "-m", "pytest", contrib.folder / name)


def test_contrib_uses_only_public_names():
    for file in ROOT.glob("contrib/**/*.py"):
        for node in ast.walk(ast.parse(source := file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "tensorfuzz":
                public = importlib.import_module(node.module).__all__
                assert {each.name for each in node.names} <= set(public)
        assert "tensorfuzz_core" not in source


def test_neuron_coverage_and_the_template_run_from_the_command_line(contrib):
    demo = ROOT / "plugins/tensorfuzz/demo"
    settings = ("coverage=k-multisection", "index=cells", "objectives.explodes.limit=30")
    done = contrib.run(
        *("tensorfuzz", "run", demo / "classifier.keras", "--seeds", demo / "digits.npz"),
        *("--executions", 2000, "--json", *(f"--set={each}" for each in settings)),
        status=1,
    )
    result = json.loads(done.stdout)
    assert result["plan"]["pipeline"]["index"] == ["cells"]
    assert sum(each["novel"] for each in result["yields"]) > 100
    assert [each["objective"] for each in result["findings"]] == ["explodes"]
    contrib.run("tensorfuzz", "plugins", "--check")


def test_the_spheres_have_errors_that_random_points_miss(contrib):
    sizes = ("--dimensions=50", "--training-points=2000000", "--test-points=1000000")
    assert contrib.run("train-spheres", "spheres.keras", *sizes).stdout.startswith("0 errors")
    shutil.copy(ROOT / "contrib/tensorfuzz-spheres/spheres.toml", ".")
    contrib.fork("tensorfuzz", "run", "spheres.toml", "--run-dir", "run", status=1)
    for finding in tensorfuzz.load_run("run").findings:
        radius = np.linalg.norm(finding.inputs["point"])
        assert radius == pytest.approx([1.3, 1][finding.outputs["logits"].argmax()], abs=1e-5)


# Each is the body of one class, whose one option is `size`.
KINDS = {
    "seeds": "load_seeds(self): return {'x': np.full((1, 1), self.size)}",
    "models": "predict(self, inputs): return {'y': self.size * inputs['x']}",
    "samplers": "sample(self, corpus, count): return np.full(count, len(corpus) - self.size)",
    "mutators": "mutate(self, inputs): return {'x': inputs['x'] + self.size}",
    "coverage": "cover(self, outputs): return self.size * outputs['y']",
    "indexes": "admit(self, vectors): return vectors[:, 0] > self.size",
    "objectives": "judge(self, outputs): return outputs['y'][:, 0] > self.size",
    "reporters": "on_finding(self, finding): print('found', self.size * finding.execution)",
}
CLASS = """
import numpy as np
from pydantic import PositiveInt
from tensorfuzz import Plugin, hookimpl
class Mine(Plugin):
    size: PositiveInt
    @hookimpl
    def {hook}
"""
PROJECT = """
build-system = {{requires = ["hatchling"], build-backend = "hatchling.build"}}
project.name = "my_{kind}"
project.version = "1"
project.entry-points."tensorfuzz.{kind}".mine = "my_{kind}:Mine"
"""
CONFIG = """
search = "paper"
batch_size = 1
max_findings = 1
inputs.x.range = [0, 100]
seeds = {use = "mine", size = 1}
model = {use = "mine", size = 2}
sampler = {use = "mine", size = 1}
mutators = {mine.size = 3, noise.enabled = false}
coverage = {use = "mine", size = 2}
index = {use = "mine", size = 15}
objectives.mine.size = 30
reporters.mine.size = 100
"""


def test_a_package_of_one_class_works_for_each_of_the_eight_kinds(installed):
    for kind, hook in KINDS.items():
        Path(kind).mkdir()
        Path(kind, f"my_{kind}.py").write_text(CLASS.format(hook=hook))
        Path(kind, "pyproject.toml").write_text(PROJECT.format(kind=kind))
    installed.run("pip", "install", *(f"./{kind}" for kind in KINDS))
    Path("fuzz.toml").write_text(CONFIG)
    # x runs 1, 4, 7, 10, 13, 16, and twice the last is the first above 30.
    assert "found 600" in installed.run("tensorfuzz", "run", "fuzz.toml", status=1).stderr
    for key in re.findall(r"^(\w+) = {use", CONFIG, re.M) + [
        f"{k}s.mine" for k in ("mutator", "objective", "reporter")
    ]:
        done = installed.run("tensorfuzz", "run", "fuzz.toml", f"--set={key}.size=0", status=2)
        assert f"Bad value for '{key}.size': Input should be greater than 0" in done.stderr
