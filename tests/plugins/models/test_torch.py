import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from support import SEEDS, fuzz, only
from tensorfuzz import ConfigError

TARGET = torch.linspace(0.1, 0.9, 6)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 5))


def export(module, file="model.pt2"):
    shapes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(module.eval(), (torch.tensor(SEEDS),), dynamic_shapes=shapes)
    torch.export.save(program, file)
    return program


@pytest.mark.parametrize("options", [{}, {"training": True}, {"precision": "float16"}])
def test_a_live_module_is_left_as_it_was(options):
    module = (
        network()[::2] if "training" in options else network()
    )  # Batch norm cannot train on one row.
    module[1].eval()
    weights = {name: value.clone() for name, value in module.state_dict().items()}
    randomness = torch.get_rng_state()
    assert fuzz({"use": module, **options}).clean
    torch.testing.assert_close(dict(module.state_dict()), weights, rtol=0, atol=0)
    assert (module.training, module[0].training, module[1].training) == (True, True, False)
    assert all(weight.grad is None for weight in module.parameters())
    assert torch.equal(torch.get_rng_state(), randomness)


def test_a_module_runs_in_eval_mode_from_a_python_file():
    Path("net.py").write_text("from torch import nn\nmodel = nn.Sequential(nn.Dropout())\n")
    assert fuzz("net.py:model", reference=lambda x: x).clean


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_low_precision_copy_disagrees_on_rows_that_hold(precision):
    module = network().eval()
    labels = {"disagreement": {"mode": "labels"}}
    model = {"use": module, "precision": precision}
    result = fuzz(model, reference=module, objectives=labels, executions=10_000, max_findings=1)
    row, dtype = torch.tensor(result.findings[0].inputs["x"][None]), getattr(torch, precision)
    assert module(row).argmax() != network().eval().to(dtype)(row.to(dtype)).argmax()


@pytest.mark.parametrize("exported", [False, True])
def test_gradients_of_a_risky_operation_lead_to_its_edge(exported):
    module = Calls(lambda x: torch.sqrt(((x - TARGET) ** 2).sum(1) - 1e-3) * 0)
    model = export(module) if exported else module
    assert fuzz(model, mutators=only("gradient"), executions=10_000, max_findings=1).findings
    assert fuzz({"use": model, "risky_operations": False}, executions=10_000).clean


@pytest.mark.parametrize(
    ("function", "kind", "headroom"),
    [
        (lambda x: torch.log(x + 0.25), "log", 0.25),
        (lambda x: (x + 0.25).sqrt_(), "sqrt", 0.25),
        (lambda x: 1 / (x + 0.25), "reciprocal", 0.25),
        (lambda x: TARGET / (x + 0.25), "div", 0.25),
        (lambda x: (x + 0.25) ** -2, "pow", 0.25),
        (lambda x: x + TARGET.log() + (x * 6550.4).half() / 2, "cast", 1),
    ],
)
def test_a_risky_operation_is_named_by_its_line(function, kind, headroom):
    (approach,) = fuzz(Calls(function), executions=2000).approaches
    assert approach.operation == f"test_torch.py:{function.__code__.co_firstlineno} ({kind})"
    assert approach.headroom == pytest.approx(headroom, abs=1e-3)


def test_a_fault_of_the_backward_pass_is_found_when_watched():
    module = Calls(lambda x: x.square().sum(1).sqrt())
    assert fuzz(module, executions=3000).clean
    (finding,) = fuzz({"use": module, "watch_gradients": True}, executions=3000).findings
    assert not np.isfinite(finding.outputs["gradient/x"]).all()


def test_a_mean_loss_runs_a_row_at_a_time():
    result = fuzz(Calls(lambda x: x.log().mean()), max_findings=1)
    assert result.findings[0].inputs["x"].min() == 0


def test_an_exported_program_matches_its_module():
    module = network()
    export(module)
    assert fuzz("model.pt2", reference=module).clean


class Marks:
    """Unpickling it makes a file, which shows that code ran."""

    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_pickle_loads_only_when_allowed():
    torch.save(network(), "whole.pt")
    torch.save(Marks(), "marks.pt")
    torch.save(network().state_dict(), "weights.pth")
    for file in ("whole.pt", "marks.pt"):
        with pytest.raises(ConfigError, match="allow_code"):
            fuzz(file)
    assert not Path("ran").exists()
    assert fuzz({"path": "whole.pt", "allow_code": True}).clean
    with pytest.raises(ConfigError, match="not a model"):
        fuzz({"path": "weights.pth", "allow_code": True})


def edit_archive(ending, change):
    export(network(), "clean.pt2")
    with zipfile.ZipFile("clean.pt2") as source, zipfile.ZipFile("model.pt2", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, change(content) if name.endswith(ending) else content)


@pytest.mark.parametrize(
    ("ending", "old", "new"),
    [
        ("weights_config.json", b'"use_pickle": false', b'"use_pickle": true'),
        ("model.json", b"Symbol(", b"open('ran', 'w') and Symbol("),
        ("model.json", b"torch.ops.aten.linear.default", b"torch.save"),
        ("model.json", b'"0.weight"', b'"0.weight\\")"'),
    ],
)
def test_an_exported_program_that_holds_code_is_refused(ending, old, new):
    edit_archive(ending, lambda content: content.replace(old, new))
    with pytest.raises(ConfigError, match="allow_code"):
        fuzz("model.pt2")
    assert not Path("ran").exists()


def test_the_sample_inputs_and_guards_of_an_exported_program_are_not_run():
    def with_guard(content):
        return json.dumps(json.loads(content) | {"guards_code": ["open('ran', 'w')"]})

    for ending, change in (
        ("model.pt", lambda _: pickle.dumps(Marks())),
        ("model.json", with_guard),
    ):
        edit_archive(ending, change)
        assert fuzz("model.pt2", executions=20).clean
    assert not Path("ran").exists()
