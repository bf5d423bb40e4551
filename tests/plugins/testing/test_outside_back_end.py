"""The back end of docs/back-ends.md as a package of its own, and with each rule broken."""

import ast
import importlib
import json
import os
import re
import runpy
import sys
from pathlib import Path

import pytest

import tensorfuzz
from support import ROOT, command, install
from tensorfuzz.testing import check_plugin

PAGE = (ROOT / "docs/back-ends.md").read_text()
FILES = dict(re.findall(r"^```python\n# (\w+)\.py\n(.*?)^```$", PAGE, re.M | re.S))
POINTS = "[tensorfuzz.models]\n.tiny = tiny_twin:TinyWithTwin\n"


@pytest.fixture
def site(monkeypatch):
    folder = Path(install("tiny_twin", POINTS, FILES["tiny_twin"]))
    for name, source in FILES.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    runpy.run_path(folder / "make_models.py")
    yield folder
    for name in FILES:
        sys.modules.pop(name, None)


def test_it_uses_only_public_names():
    nodes = [node for source in FILES.values() for node in ast.walk(ast.parse(source))]
    for node in (each for each in nodes if isinstance(each, ast.ImportFrom)):
        if node.module.startswith("tensorfuzz"):
            assert node.module == "tensorfuzz"
            assert {each.name for each in node.names} <= set(tensorfuzz.__all__)


@pytest.mark.parametrize(("file", "culprits"), [("sound.tiny", []), ("faulty.tiny", [["act2"]])])
def test_it_gets_a_verdict_and_a_culprit_from_its_own_walk(site, file, culprits):
    settings = ("--seeds", "rows.npy", "--executions", 500, "--json")
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    done = command("compare", file, "--reference", "source.tiny", *settings, PYTHONPATH=path)
    assert done.returncode == bool(culprits), done.stderr
    findings = json.loads(done.stdout)["findings"]
    assert [(each["kind"], each["culprits"]) for each in findings] == [
        ("defect", each) for each in culprits
    ]


@pytest.mark.parametrize("file", ["source.tiny", "sound.tiny"])
def test_it_keeps_the_rules(site, file):
    check_plugin(file, "model", seeds="rows.npy", executions=100)


BEGIN = "visit = visit or (lambda step, value: value)"
GO_ON = "tensors[name] = visit(step, value)"
MERGE = "tensors = {**self._model.weights, **(weights or {})}"
END = 'return {"scores": tensors[name]}'
NEXT = "\n" + 12 * " "
FAULTS = [
    (BEGIN, "raise NotImplementedError('not yet')", "not yet. Check it on a model that"),
    (BEGIN, "raise RuntimeError('no kernel')", "failed in walk(): RuntimeError: no kernel"),
    (BEGIN, "pass", "failed in walk(): TypeError"),
    (BEGIN, "visit = lambda step, value: value", "never called visit()"),
    (END, 'return {"logits": tensors[name]}', "gave no output 'scores' of shape (1, 4)"),
    (END, 'return {"scores": tensors[name][:1]}', "gave no output 'scores' of shape"),
    (END, 'return {"scores": 1.5 * tensors[name]}', "% off what predict() gives"),
    (", **rounding(node)", "", "declare all of the model's rounding"),
    (END, 'return {"scores": value}', "what visit() returns for the step 'dense3'"),
    (GO_ON, f"visit(step, value){NEXT}tensors[name] = value", "ignores what visit() returns"),
    (
        GO_ON,
        f"{GO_ON}{NEXT}tensors[name] = value if name == 'act1' else tensors[name]",
        "what visit() returns for the step 'act1'",
    ),
    (GO_ON, "tensors[name] = visit(step, value.tolist())", "a Step and a NumPy array"),
    (
        GO_ON,
        f"{GO_ON}{NEXT}if name == 'dense2': tensors['dense1'][:] = 0",
        "wrote over the value of the step 'dense1'",
    ),
    (GO_ON, "tensors[name] = visit(step, np.float16(value))", "is float16. Give it as float32"),
    (MERGE, "tensors = dict(self._model.weights)", "ignores the weight 'w1'"),
    (MERGE, MERGE + " | {'b1': self._model.weights['b1']}", "ignores the weight 'b1'"),
    (MERGE, "tensors = dict(weights or self._model.weights)", "failed in walk(): KeyError"),
    (
        MERGE,
        "self._model.weights.update(weights or {}); tensors = dict(self._model.weights)",
        "kept the weights that walk() was handed",
    ),
    ("name=name,", "name=node['op'],", "gave the name 'MatMul' to 3 of its steps"),
    (
        'name=name, node=name, operation=node["op"], reads=reads',
        "name=name + str(np.random.rand()), node=name, operation='Add', reads=('x',)",
        "named its steps otherwise on a second walk()",
    ),
    ("reads=reads", "reads=(node['op'], *reads[1:])", "reads 'MatMul'. That is neither an earlier"),
    ("reads=reads", "reads=(*reads, 'dense3')", "reads 'dense3' before that is visited"),
    ("reads=reads, ", "", "gave no step that `reads` another"),
    ('"spacing": spacing, ', "", "has a `range` and no `spacing`"),
    ('"spacing": spacing', '"spacing": np.full(3, spacing)', "spacing of shape (3,)"),
    ("**rounding(node)", "format='half'", "has the format 'half'"),
    ("Weight(values=values, spacing=scales.get(name))", "values", "from names to `Weight`s"),
    ("values=values", "values=np.int8(values / scales[name])", "the weight 'w1' as int8"),
    ("values=values", "values=values / scales[name]", "Report each weight dequantised"),
]


@pytest.mark.parametrize(("right", "wrong", "message"), FAULTS, ids=[each[2] for each in FAULTS])
def test_a_broken_rule_is_refused_with_what_to_change(site, right, wrong, message):
    assert FILES["tiny_twin"].count(right) == 1
    (site / "tiny_twin.py").write_text(FILES["tiny_twin"].replace(right, wrong))
    back_end = importlib.import_module("tiny_twin").TinyWithTwin
    with pytest.raises(AssertionError, match=re.escape(message)):
        check_plugin({"use": back_end, "path": "sound.tiny"}, seeds="rows.npy", executions=40)
