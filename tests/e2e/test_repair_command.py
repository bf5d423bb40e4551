"""`tensorfuzz repair` from the command line."""

import json
from pathlib import Path

import numpy as np
import pytest

from exports import CALIBRATION, FAULTS, SEEDS, network, static
from support import command, forked_command

FLAGS = ("--seeds", "seeds.npy", "--range", 0, 1, "--executions", 600)
MODEL = """
import torch

class Squares(torch.nn.Module):
    def forward(self, x):
        wide = 300 * x.flatten(1)
        return wide * torch.rsqrt((wide * wide).mean(1, keepdim=True) + 1)

torch.manual_seed(0)
model = torch.nn.Sequential(Squares(), torch.nn.Linear(64, 4))
"""


@pytest.fixture(autouse=True)
def _seeds():
    np.save("seeds.npy", SEEDS)


def compare(model, *flags):
    return command("compare", model, "--reference", "source.onnx", *FLAGS, *flags)


def test_a_repaired_file_passes_and_is_not_written_twice():
    static(network(), CALIBRATION / 4, file="dim.onnx")
    assert compare("dim.onnx", "--run-dir", "run").returncode == 1
    done = command("repair", "run", "--output", "fixed.onnx", "--json")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["clean"], summary["keep_float32"]) == (0, True, [])
    assert "PASS" in done.stderr
    assert compare("fixed.onnx").returncode == 0
    before, again = Path("fixed.onnx").read_bytes(), command("repair", "run", "-o", "fixed.onnx")
    assert (again.returncode, Path("fixed.onnx").read_bytes()) == (2, before)
    assert "already exists" in again.stderr


def test_a_defect_is_named_and_nothing_is_written():
    network()
    static(network("float.onnx", **FAULTS["leaky"]), file="broken.onnx")
    compare("broken.onnx", "--run-dir", "run")
    done = command("repair", "run", "--output", "fixed.onnx", "--json")
    assert (done.returncode, json.loads(done.stdout)["clean"]) == (1, False)
    assert "defect at LEAKY" in done.stderr
    assert not list(Path().glob("*fixed*"))


def test_the_config_of_a_repaired_copy_is_taken_by_compare_and_run():
    Path("model.py").write_text(MODEL)
    first = command(
        "compare", "model.py:model", "--precision", "float16", *FLAGS, "--run-dir", "run"
    )
    assert first.returncode == 1, first.stderr
    done = forked_command("repair", "run", "--output", "fixed.toml", "--json")
    assert (done.returncode, json.loads(done.stdout)["keep_float32"]) == (0, ["0"])
    for name in ("compare", "run"):
        assert forked_command(name, "fixed.toml").returncode == 0
