"""Runs that are killed, stopped or starved of disk, and the commands that take them up."""

import json
import random
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import COMMAND, SEEDS, command
from tensorfuzz import load_corpus, load_run

MODELS = """
import os, signal, threading, time
import numpy as np
from tensorfuzz import Verdict

calls = 0

def buggy(x):
    global calls
    calls += 1
    if str(calls) == os.environ.get("AT_CALL"):
        number = getattr(signal, os.environ["SIGNAL"])
        # A little later, so that it may land anywhere: in a checkpoint too.
        command = os.getppid()
        threading.Timer(float(os.environ.get("DELAY", 0)), os.kill, (command, number)).start()
        time.sleep(float(os.environ.get("HANG", 0)))
    return {"a": np.log(x[:, 0]), "b": np.sqrt(5.9 - x.sum(axis=1)), "c": np.sin(9 * x)}

def of_any_width(x):
    return buggy(x[:, np.arange(6) % x.shape[1]]) | {"d": x.cumsum(axis=1)}

def fixed(x):
    return {"a": x[:, 0], "b": x[:, 1], "c": x / 10}

def high(outputs, inputs):
    peak = outputs["c"].sum(axis=1)
    return Verdict(peak > 5, closeness=peak, group=(inputs["x"][:, :4] > 0.5) @ [1, 2, 4, 8])
"""
CONFIG = """
model = "models.py:buggy"
seeds = "seeds.npy"
executions = 30_000
inputs.x.range = [0, 1]
objectives.high.use = "models.py:high"
"""


@pytest.fixture(autouse=True)
def _project(_work_in_a_scratch_folder):
    Path("models.py").write_text(MODELS)
    Path("fuzz.toml").write_text(CONFIG)
    np.save("seeds.npy", SEEDS)


def outcome(folder):
    result = load_run(folder)
    findings = [(f.id, f.hits, f.inputs["x"].tolist()) for f in result.findings]
    rows = [row.tolist() for row in load_corpus(folder)["x"]]
    return result.executions, result.corpus_size, findings, rows


@pytest.mark.parametrize(("seed", "varies"), [(0, False), (1, False), (2, True)])
def test_a_run_that_is_killed_again_and_again_ends_as_one_left_alone(seed, varies):
    if varies:
        sizes = 'inputs.x.shape = ["width"]\naxes.width = [4, 12]\n'
        Path("fuzz.toml").write_text(CONFIG.replace("buggy", "of_any_width") + sizes)
    assert command("run", "fuzz.toml", "--run-dir", "alone").returncode == 1
    chance, arguments = random.Random(seed), ("run", "fuzz.toml", "--run-dir", "run")
    for _ in range(4):
        moment = {"AT_CALL": str(chance.randint(5, 120)), "DELAY": str(chance.random() / 50)}
        done = command(*arguments, SIGNAL="SIGKILL", **moment)
        assert done.returncode == -signal.SIGKILL
        if Path("run/run.json").exists():
            arguments = ("resume", "run")
            assert len(load_run("run").findings) >= done.stderr.count("Found ")
    Path("seeds.npy").unlink()
    done = command(*arguments, "--json")
    assert (done.returncode, json.loads(done.stdout)["executions"]) == (1, 30_000)
    assert outcome("run") == outcome("alone")
    assert (len(set(map(len, outcome("run")[3]))) > 1) == varies


@pytest.mark.parametrize("hang", ["0", "600"])
def test_sigterm_ends_a_run_cleanly_even_if_the_model_hangs(hang):
    moment = {"SIGNAL": "SIGTERM", "AT_CALL": "100", "HANG": hang}
    done = command("run", "fuzz.toml", "--run-dir", "run", **moment)
    assert done.returncode == 130
    assert "tensorfuzz resume run" in done.stderr
    assert json.loads(Path("run/summary.json").read_text())["stop_reason"] == "interrupted"
    assert Path("run/report.html").exists()
    assert command("resume", "run").returncode == 1
    assert load_run("run").executions == 30_000


def test_a_full_disk_is_a_clear_error_and_harms_nothing_saved():
    command("run", "fuzz.toml", "--run-dir", "run", "--executions", 500)
    before, room = load_run("run"), Path("run/state.sqlite").stat().st_size + 4096
    done = subprocess.run(
        [COMMAND, "resume", "run", "--executions", "30000"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "Error: Cannot write to run" in done.stderr
    assert {f.id for f in load_run("run").findings} >= {f.id for f in before.findings} != set()
    assert command("resume", "run").returncode == 1
    assert load_run("run").executions == 30_000


def test_replay_exits_1_until_the_model_is_fixed():
    command("run", "fuzz.toml", "--run-dir", "run", "--executions", 2000)
    assert command("replay", "run").returncode == 1
    assert command("replay", "run", "--finding", load_run("run").findings[0].id).returncode == 1
    assert command("replay", "run", "--finding", "absent").returncode == 2
    done = command("replay", "run", "--model", "models.py:fixed")
    assert done.returncode == 0
    assert "Nothing fails any more" in done.stderr


def test_shrink_goes_further_than_the_run_did():
    Path("wide.py").write_text(
        "import numpy as np\ndef f(x): return np.where((x > 0.5).sum(axis=1) >= 900, np.nan, 0)"
    )
    np.save("seeds.npy", np.full((1, 3000), 0.5))
    flags = ("--seeds", "seeds.npy", "--range", 0, 1, "--executions", 50, "--search", "random")
    command("run", "wide.py:f", *flags, "--run-dir", "run")
    assert (load_run("run").findings[0].inputs["x"] != 0.5).sum() > 900
    assert command("shrink", "run").returncode == 0
    result = load_run("run")
    assert (result.stop_reason, result.executions) == ("executions", 50)
    assert (np.load(result.findings[0].path)["inputs/x"] != 0.5).sum() == 900
    assert "900 of 3,000 elements changed" in Path("run/report.html").read_text()


def test_reading_a_run_runs_none_of_its_code():
    command("run", "fuzz.toml", "--run-dir", "run", "--executions", 500)
    Path("models.py").write_text("open('ran', 'w')")
    Path("run/report.html").unlink()
    assert command("report", "run").stdout == "run/report.html\n"
    assert command("export", "run").returncode == 0
    assert load_run("run").findings[0].id in Path("run/report.html").read_text()
    assert not Path("ran").exists()
