"""`tensorfuzz compare` from the command line, and the commands that take up its runs."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import tensorfuzz
from exports import FAULTS, SEEDS, causes, compare, network, static
from support import OFF, command

FLAGS = "--reference source.onnx --seeds seeds.npy --range 0 1 --executions 600 --run-dir run"


@pytest.fixture(autouse=True)
def _files():
    np.save("seeds.npy", SEEDS)
    static(network(), file="sound.onnx")
    static(network("float.onnx", **FAULTS["leaky"]), file="broken.onnx")


def run(model, *flags):
    return command("compare", model, *FLAGS.split(), "--set", "reporters.junit={}", *flags)


def test_a_pass_says_what_was_searched():
    done = run("sound.onnx")
    assert done.returncode == 0, done.stderr
    for text in (done.stdout + done.stderr, Path("run/report.html").read_text()):
        assert "PASS" in text
        assert "600 inputs from 20 seeds" in text
        assert "quantisers clip some seed" in text
    assert not ElementTree.parse("run/junit.xml").findall(".//failure")


def test_a_fail_gives_the_cause_in_every_form():
    done = run("broken.onnx", "--json")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["clean"]) == (1, False)
    assert [(f["kind"], f["culprits"]) for f in summary["findings"]] == [("defect", ["LEAKY"])]
    (failure,) = ElementTree.parse("run/junit.xml").findall(".//failure")
    for text in (done.stderr, Path("run/report.html").read_text(), failure.text):
        assert "parts from its source at LEAKY" in " ".join(text.split())
    assert done.stderr.index("FAIL") < done.stderr.rindex("LEAKY")


def test_replay_fails_until_the_export_is_mended():
    run("broken.onnx")
    assert command("replay", "run").returncode == 1
    assert command("replay", "run", "--model", "sound.onnx").returncode == 0
    assert causes(tensorfuzz.load_run("run")) == [("defect", "LEAKY")]


def test_a_dry_run_is_a_config_for_the_same_comparison():
    Path("same.toml").write_text(run("broken.onnx", "--dry-run").stdout)
    summary = json.loads(command("run", "same.toml", "--json").stdout)
    assert [each["culprits"] for each in summary["findings"]] == [["LEAKY"]]


@pytest.mark.parametrize("model", ["sound.onnx", "broken.onnx"])
def test_a_comparison_resumes(model):
    first = compare(model, run_dir="run")
    later = tensorfuzz.resume("run", executions=1500, reporters={"console": OFF})
    assert (later.executions, later.clean, causes(later)) == (1500, first.clean, causes(first))
    assert later.measurements.keys() == first.measurements.keys()
