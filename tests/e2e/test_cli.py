"""The command, run as a user runs it."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import COMMAND, SEEDS, command

MODELS = """
import numpy as np
def buggy(x):
    print("chatter")
    return np.log(x)
def fixed(x): return np.log1p(x)
def rude(x): return {"[bold]\\x1b[2J": np.log(x)}
def high(outputs): return outputs["output"][:, 0] > 0.6
"""
FLAGS = ("--seeds", "project/seeds.npy", "--range", 0, 1, "--executions", 500)
CONFIG = """
model = "models.py:fixed"
seeds = "seeds.npy"
executions = 500
run_dir = "out"

[inputs.x]
range = [0, 1]

[objectives.high]
use = "models.py:high"

[mutators.noise]
sigma = 0.05
"""


@pytest.fixture(autouse=True)
def _project(_work_in_a_scratch_folder):
    Path("project").mkdir()
    Path("project/models.py").write_text(MODELS)
    np.save("project/seeds.npy", SEEDS)


@pytest.mark.quick
def test_findings_exit_1_with_strict_json_alone_on_stdout():
    done = command("run", "project/models.py:buggy", *FLAGS, "--json")
    result = json.loads(done.stdout, parse_constant=pytest.fail)
    assert (done.returncode, result["executions"], result["stop_reason"]) == (1, 500, "executions")
    assert result == json.loads(Path(result["run_dir"], "summary.json").read_text())
    with np.load(result["findings"][0]["path"]) as finding:
        assert finding["inputs/x"].min() == 0


@pytest.mark.quick
def test_a_clean_run_exits_0_and_says_what_it_did_in_plain_lines():
    done = command("run", "project/models.py:fixed", *FLAGS, "--max-change", 0.25)
    assert (done.returncode, done.stdout) == (0, "")
    for text in (
        "x (6 float32) within [0, 1], at most 0.25 from its seed",
        "nonfinite: NaN or infinity in output",
        "0 findings | 0 left",
        "no findings in 500 executions",
    ):
        assert text in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_configs_paths_are_relative_to_it(encoding, newline):
    Path("project/fuzz.toml").write_text(CONFIG, encoding=encoding, newline=newline)
    done = command("run", "project/fuzz.toml", "--json")
    result = json.loads(done.stdout)
    assert (result["findings"][0]["objective"], result["run_dir"]) == ("high", "project/out")
    again = command("run", "project/fuzz.toml")
    assert (again.returncode, "never overwritten" in again.stderr) == (2, True)


def test_flags_override_a_config_and_are_relative_to_the_shell():
    Path("project/fuzz.toml").write_text(CONFIG)
    np.save("low.npy", SEEDS / 2)
    flags = ("--seeds", "low.npy", "--range", 0, 0.5, "--run-dir", "here", "--executions", 99)
    done = command("run", "project/fuzz.toml", *flags, "--json")
    assert (done.returncode, json.loads(done.stdout)["executions"]) == (0, 99)
    assert Path("here/summary.json").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"model = ", "is not valid TOML"),
        (CONFIG.encode("utf-16"), "is not UTF-8 text"),
        (b'modle = "x"', "Unknown key 'modle'. Did you mean 'model'?"),
        (b'seeds = "seeds.npy"', "The key 'model' is required."),
        (CONFIG.replace("mutators.noise", "mutators.nosie").encode(), "Did you mean 'noise'?"),
        (CONFIG.replace("[0, 1]", "[0, 0.5]").encode(), "outside the range"),
        (CONFIG.replace(":high", ":fixed").encode(), "not an argument of judge()"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(content, message):
    Path("project/fuzz.toml").write_bytes(content)
    done = command("run", "project/fuzz.toml")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert message in done.stderr


def test_a_model_file_that_exits_cannot_fake_a_clean_run():
    Path("quit.py").write_text("raise SystemExit(0)")
    assert command("run", "quit.py:f", *FLAGS).returncode == 2


def test_users_text_is_neither_markup_nor_escape_codes():
    done = command("run", "project/models.py:rude", *FLAGS)
    assert r"[bold]\x1b[2J" in done.stderr
    assert "\x1b" not in done.stderr


def test_a_terminal_gets_a_live_line():
    reader, terminal = pty.openpty()
    arguments = [COMMAND, "run", "project/models.py:fixed", *map(str, FLAGS[:5]), "--seconds", "1"]
    shown = b""
    with subprocess.Popen(arguments, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        while b"not a proof" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    assert b"\x1b[2K" in shown
    assert b"s left" in shown


def test_ctrl_c_exits_130_and_keeps_the_findings():
    arguments = [COMMAND, "run", "project/models.py:buggy", *map(str, FLAGS[:5]), "--json"]
    with subprocess.Popen(
        arguments,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs, such as CI, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.startswith("Found"))
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate()[0])
    assert (process.returncode, result["stop_reason"], len(result["findings"])) == (
        130,
        "interrupted",
        1,
    )


@pytest.mark.parametrize(
    "arguments", [["-c", "import tensorfuzz"], [COMMAND, "--help"], [COMMAND, "plugins"]]
)
def test_starting_up_imports_no_framework_and_no_plugin(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "tensorfuzz_core" in imported) == (0, True)
    assert imported.isdisjoint({"tensorflow", "keras", "hnswlib", "tensorfuzz.models"})
    if "--help" in arguments:
        assert imported.isdisjoint({"tensorfuzz", "numpy", "pydantic"})
