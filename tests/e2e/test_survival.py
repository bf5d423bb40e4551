"""Models that crash, exit or hang, and commands that are killed or interrupted."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from support import COMMAND, SEEDS, command
from tensorfuzz import load_corpus, load_run

MODELS = """import ctypes, os, signal, subprocess, time
import numpy as np

def fatal(act):
    def model(x):
        if ((x[:, 0] == 1) & (x[:, 1] > 0.7)).any():
            act()
        return np.log(x[:, 2])
    return model

segfaults = fatal(lambda: ctypes.string_at(0))
exits = fatal(lambda: os._exit(0))
hangs = fatal(lambda: time.sleep(1000))
runs_out_of_memory = fatal(lambda: os.kill(os.getpid(), signal.SIGKILL))

def sound(x):
    return x

def once(act):
    def model(x):
        if len(x) == 32 and os.path.exists("armed"):
            os.remove("armed")
            act()
        return x
    return model

is_killed_once = once(lambda: os.kill(os.getpid(), signal.SIGKILL))

def is_slow(x):
    "Its first call compiles, and so does the first at a larger size."
    if len(x) in (1, 32) and len(x) not in compiled:
        compiled.add(len(x))
        time.sleep(0.4 if len(x) == 1 else 2)
    return x

compiled = set()

def waits(x):
    if len(x) == 32 and not os.path.exists("mended"):
        if os.path.exists("armed"):
            os.remove("armed")
            subprocess.Popen(["sleep", "1000"], stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT)
            os.abort()
        open("waiting", "w")
        time.sleep(1000)
    return x

def is_stuck_in_native_code(x):
    if len(x) == 32:
        open("waiting", "w")
        ctypes.PyDLL(None).system(b"exec sleep 1000")  # It holds the GIL.
    return x
"""
FLAGS = ("--seeds", "seeds.npy", "--range", "0", "1", "--run-dir", "run", "--executions", "400")


@pytest.fixture(autouse=True)
def _project(_work_in_a_scratch_folder):
    Path("models.py").write_text(MODELS)
    np.save("seeds.npy", SEEDS)


def run(model, *flags):
    return command("run", f"models.py:{model}", *FLAGS, *flags)


def crash_in(folder="run"):
    (crash,) = [each for each in load_run(folder).findings if each.objective == "crash"]
    return crash


def assert_is_shrunk(crash):
    assert crash.inputs["x"][0] == 1
    assert 0.7 < crash.inputs["x"][1] < 0.71
    assert crash.inputs["x"][2:].tolist() == crash.seed["x"][2:].tolist()


@pytest.mark.quick
def test_a_segfault_is_a_finding_beside_the_others_and_the_later_commands_survive_it():
    done = run("segfaults", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["executions"], result["unchecked"]) == (1, 400, [])
    groups = {each["group"] for each in result["findings"]}
    assert groups == {"output", "Segmentation fault at models.py:11"}
    assert crash_in().cause == "The model's process crashed with SIGSEGV."
    assert_is_shrunk(crash_in())
    assert command("resume", "run", "--executions", 500).returncode == 1
    assert command("shrink", "run", "--executions", 100).returncode == 0
    assert (load_run("run").executions, load_run("run").unchecked) == (500, ())
    only = ("replay", "run", "--finding", crash_in().id)
    assert command(*only).returncode == 1
    assert command(*only, "--model", "models.py:sound").returncode == 0


def test_an_exit_with_status_0_is_a_finding():
    only_crashes = ("--set", "objectives.nonfinite.enabled=false", "--max-findings", 1)
    assert run("exits", *only_crashes).returncode == 1
    assert crash_in().group == "process ended"
    assert crash_in().cause == "The model's process exited with status 0."


def test_a_hang_is_a_finding():
    assert run("hangs", "--timeout", 1).returncode == 1
    result, crash = load_run("run"), crash_in()
    assert (result.executions, len(result.findings), result.unchecked) == (400, 2, ())
    assert (crash.group, crash.detail.split()[-1]) == ("hang", "models.py:13")
    assert_is_shrunk(crash)


def test_a_model_that_compiles_is_not_hung():
    done = run("is_slow", "--timeout", 0.1)
    assert (done.returncode, "process" in done.stderr) == (0, False)


def test_a_fatal_seed_is_a_finding():
    np.save("seeds.npy", np.vstack([np.ones((1, 6), np.float32), SEEDS]))
    assert run("runs_out_of_memory", "--max-findings", 1).returncode == 1
    assert (crash_in().is_seed, crash_in().seed_id) == (True, 0)
    assert crash_in().cause == "The model's process was killed, as when memory runs out."


def test_a_death_that_does_not_repeat_changes_no_row_and_is_never_clean():
    assert run("is_killed_once", "--run-dir", "alone").returncode == 0
    Path("armed").touch()
    assert run("is_killed_once").returncode == 2
    assert np.load("run/fatal.npz")["x"].shape == (32, 6)
    np.testing.assert_array_equal(load_corpus("run")["x"], load_corpus("alone")["x"])
    assert command("resume", "run", "--executions", 450).returncode == 2
    (caveat,) = load_run("run").unchecked
    assert "was killed, as when memory runs out, and no finding accounts for that" in caveat


def test_a_model_that_exits_as_it_loads_is_an_error():
    Path("models.py").write_text("import os\nos._exit(0)")
    done = run("sound")
    assert (done.returncode, "process exited with status 0" in done.stderr) == (2, True)


@pytest.mark.parametrize("width", [6, 4096])
def test_from_python_the_batch_under_way_is_kept(width):
    script = f"""
import ctypes, numpy as np, tensorfuzz
def model(x):
    if (x == 1).any():
        np.save("given.npy", x)
        ctypes.string_at(0)
    return x[:, 0]
seeds, inputs = np.full((2, {width}), 0.5), {{"x": {{"range": (0, 1)}}}}
tensorfuzz.fuzz(model, seeds, inputs=inputs, run_dir="run", executions=1000)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGSEGV
    assert "of 32 rows, which is saved as run/fatal.npz" in load_run("run").notes[0]
    np.testing.assert_array_equal(np.load("run/fatal.npz")["x"], np.load("given.npy"))


def started(model):
    """Return a command whose model is in a call that never ends, and its other processes."""
    process = subprocess.Popen(
        [COMMAND, "run", f"models.py:{model}", *FLAGS],
        process_group=0,
        # A shell starts background jobs, such as CI, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not Path("waiting").exists():
        assert process.poll() is None
        time.sleep(0.05)
    return process, psutil.Process(process.pid).children(recursive=True)


def assert_all_end(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    for _ in range(600):
        if not any(map(is_alive, processes)):
            return
        time.sleep(0.05)
    pytest.fail(f"left behind: {[*filter(is_alive, processes)]}")


@pytest.mark.parametrize(
    ("target", "number", "status"),
    [("command", signal.SIGKILL, -9), ("child", signal.SIGKILL, 2), ("group", signal.SIGINT, 130)],
)
def test_no_process_is_left_behind(target, number, status):
    Path("armed").touch()
    process, others = started("waits")
    (child,) = [each for each in others if each.ppid() == process.pid and each.children()]
    assert [each.name() for each in others].count("sleep") == 0
    os.kill({"command": process.pid, "child": child.pid, "group": -process.pid}[target], number)
    assert process.wait() == status
    assert_all_end(others)
    assert load_run("run").stop_reason == ("interrupted" if status == 130 else "unfinished")
    if target == "child":  # Neither loss had been saved by the process itself.
        Path("mended").touch()
        assert command("resume", "run").returncode == 2
        assert len(load_run("run").unchecked) == 2


def test_an_interrupt_ends_a_model_that_is_stuck_in_native_code():
    process, others = started("is_stuck_in_native_code")
    process.terminate()
    assert process.wait() == 130
    assert_all_end(others)
    assert "run/fatal.npz" in load_run("run").notes[0]
