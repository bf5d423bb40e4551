"""Several workers on Ray. Whatever starts Ray runs under .ci/isolated, with only loopback."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import exports
from support import COMMAND, ROOT, SEEDS, command
from tensorfuzz import load_corpus, load_run

ISOLATED = str(ROOT / ".ci/isolated")
MODELS = """
import ctypes, os, signal, time
import numpy as np
from tensorfuzz import Plugin, Verdict, hookimpl

calls = 0

def buggy(x):
    global calls
    calls += 1
    with open("pids", "a") as file:
        print(f"{os.getpid()}:{os.nice(0)}", file=file)
    # Each of these files is one death: some in a step, some while a finding is confirmed.
    if os.path.exists(f"die-{calls}"):
        os.remove(f"die-{calls}")
        os.kill(os.getpid(), signal.SIGKILL)
    if calls == 150 and "DRIVER" in os.environ:
        os.kill(int(os.environ["DRIVER"]), getattr(signal, os.environ["SIGNAL"]))
    if (x[:, 5] == 1).any():
        raise KeyError("five")
    return {"a": np.log(x[:, 0]), "b": np.sqrt(5.7 - x.sum(axis=1)), "c": np.sin(9 * x)}

def high(outputs):
    peak = outputs["c"].sum(axis=1)
    return Verdict(peak > 5.5, closeness=peak, severity=peak)

def fatal(act):
    def model(x):
        if (x[:, 0] == 1).any():
            act()
        return x
    return model

crashes, hangs = fatal(lambda: ctypes.string_at(0)), fatal(lambda: time.sleep(1000))

class Reader(Plugin):
    "Checks every row against its outputs, which fetches them all."
    @hookimpl
    def judge(self, inputs, outputs):
        return (np.sin(9 * inputs["x"]) != outputs["c"]).any(axis=1)
"""
CONFIG = """
model = "models.py:buggy"
seeds = "seeds.npy"
executions = 12_000
workers = 2
corpus_memory = "200 KiB"
inputs.x.range = [0, 1]
objectives.high.use = "models.py:high"
"""


@pytest.fixture(autouse=True)
def _project(_work_in_a_scratch_folder):
    if sys.platform != "linux" or subprocess.run([ISOLATED, "true"]).returncode:
        pytest.skip("Ray is only started in a network namespace, and none can be made here")
    Path("models.py").write_text(MODELS)
    Path("fuzz.toml").write_text(CONFIG)
    np.save("seeds.npy", SEEDS)


def isolated(*arguments, status):
    done = subprocess.run(
        [ISOLATED, *map(str, arguments)], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == status, done.stderr
    return done


def outcome(folder):
    result = load_run(folder)
    findings = [(f.id, f.hits, f.inputs["x"].tolist()) for f in result.findings]
    return result.executions, findings, load_corpus(folder)["x"].tolist()


@pytest.fixture(scope="module")
def undisturbed():
    return {}


@pytest.fixture
def expected(undisturbed):
    if not undisturbed:
        done = isolated(COMMAND, "run", "fuzz.toml", "--run-dir", "calm", "--json", status=1)
        undisturbed.update(outcome=outcome("calm"), json=json.loads(done.stdout))
        undisturbed["pids"] = set(Path("pids").read_text().split())
    return undisturbed


def test_these_tests_have_only_loopback():
    links = isolated("sh", "-c", "ip -brief link show up", status=0).stdout.splitlines()
    assert [line.split()[0] for line in links] == ["lo"]


def test_two_workers_find_what_one_does(expected):
    assert command("run", "fuzz.toml", "--workers", 1, "--run-dir", "one").returncode == 1
    groups = {each["group"] for each in expected["json"]["findings"]}
    assert groups == {finding.group for finding in load_run("one").findings}
    assert groups == {"a", "b", "", "KeyError at models.py:20"}
    assert (expected["json"]["executions"], len(expected["pids"])) == (12_000, 2)
    assert {each.partition(":")[2] for each in expected["pids"]} == {str(os.nice(0))}


def test_killed_workers_are_replaced_and_change_nothing(expected):
    for call in (9, 40, 90):
        Path(f"die-{call}").touch()
    done = isolated(COMMAND, "run", "fuzz.toml", "--run-dir", "run", status=1)
    assert "A worker died, and was replaced." in done.stderr
    assert not list(Path().glob("die-*"))
    assert outcome("run") == expected["outcome"]


@pytest.mark.parametrize(("signal", "status"), [("SIGTERM", 130), ("SIGKILL", -9)])
def test_a_stopped_run_resumes_on_new_workers_and_replays_on_none(signal, status, expected):
    line = f"DRIVER=$$ SIGNAL={signal} exec {COMMAND} run fuzz.toml --run-dir run"
    isolated("sh", "-c", line, status=status)
    isolated(COMMAND, "resume", "run", status=1)
    assert outcome("run") == expected["outcome"]
    Path("ray.py").write_text("raise ImportError")
    without_ray = ("env", "PYTHONPATH=.", COMMAND)
    isolated(*without_ray, "shrink", "run", "--executions", 50, status=0)
    isolated(*without_ray, "replay", "run", status=1)


@pytest.mark.parametrize(
    ("model", "group"), [("crashes", "Segmentation fault at models.py:34"), ("hangs", "hang")]
)
def test_an_input_that_takes_a_worker_down_is_a_finding(model, group):
    settings = (f"model=models.py:{model}", "worker_timeout=4", "objectives.high.enabled=false")
    flags = ("--run-dir", "run", "--max-findings", 1, *(f"--set={each}" for each in settings))
    isolated(COMMAND, "run", "fuzz.toml", *flags, status=1)
    result = load_run("run")
    assert ([each.group for each in result.findings], result.unchecked) == ([group], ())
    assert result.findings[0].inputs["x"][0] == 1


LIVE = """
import sys
import numpy as np, tensorflow as tf, tensorfuzz
from models import Reader

class Drift(tensorfuzz.Plugin):
    @tensorfuzz.hookimpl
    def mutate(self, inputs): return {"x": inputs["x"] + 0.01}
    @tensorfuzz.hookimpl
    def observe(self, outcome): assert len(outcome.inputs["x"]) == len(outcome.failed)

run = dict(seeds="seeds.npy", inputs={"x": {"range": (0, 1)}}, workers=2, executions=2000)
result = tensorfuzz.fuzz(tf.function(lambda x: tf.sqrt(5.5 - tf.reduce_sum(x, 1))), **run)
groups = [each.group for each in result.findings]
print(groups, result.executions, "gradient" in result.plan.pipeline["mutator"])
run["objectives"] = [Reader()]
for mutators in (None, [Drift()]):
    print(tensorfuzz.fuzz(lambda x: {"c": np.sin(9 * x)}, mutators=mutators, **run).clean)
"""


def test_live_objects_gradients_and_plugins_that_read_inputs_work_on_workers():
    printed = isolated(sys.executable, "-c", LIVE, status=0).stdout
    assert printed == "['Sqrt'] 2000 True\nTrue\nTrue\n"


IMPORTED_FIRST = """
import os, sys, tensorfuzz
from unittest.mock import Mock

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # Linux's default, for this import alone.
import ray
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
from ray._private import ray_constants, services
from ray._private.runtime_env import uv_runtime_env_hook as uv

# Ray's ways out: a socket towards a public address, and the upload under `uv run`.
ask = services.node_ip_address_from_perspective = Mock(return_value="127.0.0.1")
uv._get_uv_run_cmdline = lambda: ["uv", "run"]
upload = uv.hook = Mock(return_value={})

for name in sys.argv[1:]:
    delattr(ray_constants, name)
try:
    result = tensorfuzz.fuzz("models.py:buggy", "seeds.npy", workers=2, executions=300)
    print(result.executions, ask.call_count, upload.call_count)
    print(ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV)
except tensorfuzz.ConfigError as error:
    print(error, ray.is_initialized())
"""


def test_ray_imported_first_stays_on_this_machine_and_gets_its_settings_back():
    printed = isolated(sys.executable, "-c", IMPORTED_FIRST, status=0).stdout
    assert printed == "300 0 0\nTrue True\n"
    assert set(re.findall(":(.*)", Path("pids").read_text())) == {str(os.nice(0))}


def test_a_ray_whose_switch_is_out_of_reach_is_refused():
    switch = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
    done = isolated("env", "-u", switch, sys.executable, "-c", IMPORTED_FIRST, switch, status=0)
    assert f"has no constant {switch}" in done.stdout
    assert done.stdout.endswith(f"Set {switch}=0 before Python starts. False\n")
    assert not Path("pids").exists()


IMPORTED_BY_US = """
import tensorfuzz
tensorfuzz.fuzz("models.py:buggy", "seeds.npy", workers=2, executions=300)
from ray._private import ray_constants
print(ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV)
"""


def test_a_run_that_imports_ray_leaves_it_the_settings_of_the_user():
    program = ("RAY_ENABLE_UV_RUN_RUNTIME_ENV=1", sys.executable, "-c", IMPORTED_BY_US)
    assert isolated("env", *program, status=0).stdout == "True\n"


CLUSTER = """
import subprocess, sys, ray
address = ray.init(num_cpus=2, include_dashboard=False).address_info["gcs_address"]
for workers in (2, 3):
    flags = [f"--set=cluster='{address}'", f"--workers={workers}", "--executions=1500"]
    print(subprocess.run([sys.argv[1], "run", "fuzz.toml", *flags]).returncode)
"""


def test_workers_join_a_cluster_that_has_room_for_them():
    start = 'echo {} > ~/ray_bootstrap_config.yaml; exec "$@"'
    done = isolated("sh", "-c", start, "-", sys.executable, "-c", CLUSTER, COMMAND, status=0)
    assert done.stdout.split()[-2:] == ["1", "2"]
    assert "3 workers need a CPU each, and the Ray cluster has 2" in done.stderr


def test_one_worker_never_imports_ray():
    Path("ray.py").write_text("raise ImportError")
    assert command("run", "fuzz.toml", "--workers", 1, PYTHONPATH=".").returncode == 1
    done = isolated("env", "PYTHONPATH=.", COMMAND, "run", "fuzz.toml", status=2)
    assert "need the extra `ray`" in done.stderr


def test_rows_of_many_sizes_go_to_the_workers_and_back():
    Path("sized.py").write_text(
        "import numpy as np\ndef f(x): return np.sqrt(x + 1 - 2 * (x.shape[1] % 8 == 7))"
    )
    flags = ("--seeds", "seeds.npy", "--axis", "width", 2, 40, "--set", 'inputs.x.shape=["width"]')
    budget = ("--workers", 2, "--executions", 3000, "--run-dir", "run")
    isolated(COMMAND, "run", "sized.py:f", *flags, *budget, status=1)
    assert [each.inputs["x"].shape for each in load_run("run").findings] == [(7,)]
    assert len({len(row) for row in load_corpus("run")["x"]}) > 1


OVERLAP = """
import numpy as np, tensorfuzz

class Sampler(tensorfuzz.Plugin):
    overlap: bool
    @tensorfuzz.hookimpl
    def sample(self, count):
        events.append("s")
        zeros = np.zeros(count, int)
        return tensorfuzz.Parents(zeros, signals=zeros - 1, overlap=self.overlap)
    @tensorfuzz.hookimpl
    def observe(self): events.append("o")

for overlap in (False, True):
    events, run = [], dict(workers=2, executions=1000, sampler=Sampler(overlap=overlap))
    tensorfuzz.fuzz(lambda x: x, "seeds.npy", **run)
    print("".join(events))
"""


def test_workers_run_ahead_only_with_a_sampler_that_allows_it():
    printed = isolated(sys.executable, "-c", OVERLAP, status=0).stdout
    in_step, ahead = printed.split()
    assert in_step == "so" * (len(in_step) // 2)
    assert ahead.startswith("so" * 8 + "ssososoo")


def test_compare_and_repair_search_on_workers():
    exports.static(exports.network(), exports.CALIBRATION / 4, file="dim.onnx")
    np.save("images.npy", exports.SEEDS)
    pair = ("dim.onnx", "--reference", "source.onnx", "--seeds", "images.npy", "--range", 0, 1)
    budget = ("--executions", 1200, "--workers", 2, "--run-dir", "run")
    isolated(COMMAND, "compare", *pair, *budget, status=1)
    assert load_run("run").findings[0].kind == "calibration"
    repair = (COMMAND, "repair", "run", "--workers", 2, "-o")
    isolated(*repair, "fixed.onnx", status=0)
    Path("ray.py").write_text("raise ImportError")
    assert "extra `ray`" in isolated("env", "PYTHONPATH=.", *repair, "no.onnx", status=2).stderr


def test_each_model_imports_its_own_neighbours_on_a_worker():
    for folder, factor in (("old", 1), ("new", -100)):
        Path(folder).mkdir()
        Path(folder, "parts.py").write_text(f"def head(x): return x * {factor}")
        Path(folder, "model.py").write_text("def f(x):\n import parts\n return parts.head(x)")
    pair = ("new/model.py:f", "--reference", "old/model.py:f", "--seeds", "seeds.npy")
    flags = ("--workers", 2, "--executions", 200, "--run-dir", "run")
    isolated(COMMAND, "run", *pair, *flags, status=1)
    finding = load_run("run").findings[0]
    np.testing.assert_allclose(finding.outputs["output"], -100 * finding.reference["output"])
