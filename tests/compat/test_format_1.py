"""What the first release stored, and what was written against it. `format-1` is never edited."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import command
from tensorfuzz import load_corpus, load_run, replay, resume


@pytest.fixture(autouse=True)
def _a_copy(_work_in_a_scratch_folder):
    shutil.copytree(Path(__file__).with_name("format-1"), "project")


def test_the_run_opens_whole():
    result, stored = (
        load_run("project/run"),
        json.loads(Path("project/run/summary.json").read_text()),
    )
    for name in ("executions", "seconds", "corpus_size", "stop_reason", "extra_executions"):
        assert getattr(result, name) == stored[name]
    assert len(result.findings) == 3
    for finding, scalars in zip(result.findings, stored["findings"], strict=True):
        for name in ("id", "objective", "group", "execution", "hits", "severity", "cause"):
            assert getattr(finding, name) == scalars[name]
        np.testing.assert_array_equal(finding.inputs["x"], np.load(finding.path)["inputs/x"])
    corpus = load_corpus("project/run")
    assert (len(corpus["x"]), corpus["name"][1]) == (stored["corpus_size"], "zwölf")
    for verb in ("report", "export", "shrink"):
        assert command(verb, "project/run").returncode == 0


def test_the_run_replays_and_goes_on():
    found = {finding.id for finding in load_run("project/run").findings}
    assert {finding.id for finding in replay("project/run").findings} == found
    assert replay("project/run", "project/model.py:fixed").clean
    result = resume("project/run", executions=1500)
    assert (result.executions, {finding.id for finding in result.findings}) == (1500, found)


def test_the_config_and_its_plugins_still_run():
    assert command("run", "project/fuzz.toml", "--run-dir", "new").returncode == 1
    assert {each.objective for each in load_run("new").findings} == {"nonfinite", "above"}
    assert Path("new/junit.xml").exists()
