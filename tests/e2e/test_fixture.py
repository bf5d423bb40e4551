"""The pytest fixture `fuzz`, in a project of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

TESTS = """
import os
import numpy as np
import pytest

HIGH, SIZE = float(os.environ.get("HIGH", 1)), int(os.environ.get("SIZE", 3))
INPUTS = {"x": {"range": (0, HIGH), "shape": [SIZE]}}
BUDGET = {"executions": int(os.environ.get("EXECUTIONS", 600))}


def band(low):
    return lambda x: np.log(abs(x[:, 0] - low - 0.002) - 0.002)


@pytest.mark.parametrize("low", [0.7312, 0.8551])
def test_band(fuzz, low):
    assert fuzz(np.tanh, inputs=INPUTS, **BUDGET).clean
    fuzz(band(low), inputs=INPUTS, **BUDGET)
"""


def pytest_run(*options, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *options]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(command, capture_output=True, text=True, env=variables).stdout


def pasted(output):
    lines = re.findall(r"^E +x = (np\..*)$", output, re.MULTILINE)
    return sorted((eval(line) for line in set(lines)), key=np.max)


def test_a_failure_is_shown_kept_and_tried_first_for_as_long_as_it_fits():
    Path("test_it.py").write_text(TESTS)
    first = pytest_run("-n", "2")
    assert "2 failed" in first
    assert "Captured" not in first
    found = pasted(first)
    assert [each.dtype for each in found] == [np.float32] * 2
    assert np.allclose(found, [[[0.733, 0, 0]], [[0.857, 0, 0]]], atol=0.0021)
    saved = sorted(Path(".tensorfuzz").glob("*/call-2/*.npz"))
    assert all(map(np.array_equal, found, sorted((np.load(p)["x"] for p in saved), key=np.max)))

    (saved[0].parent / "damaged.npz").write_bytes(b"PK")
    # The budget is the 20 drawn rows and corners and one mutant, too little to find them again.
    # One of the two inputs is now out of range.
    again = pytest_run(EXECUTIONS=21, HIGH=0.8)
    assert "1 failed, 1 passed" in again
    assert np.array_equal(pasted(again), found[:1])
    assert "2 passed" in pytest_run(EXECUTIONS=21, SIZE=2)


def test_it_costs_nothing_until_it_is_used():
    Path("test_it.py").write_text(
        "import sys\n"
        "def test_other():\n"
        "    assert 'pytest_tensorfuzz' in sys.modules\n"
        "    assert not {'tensorfuzz', 'tensorfuzz_core', 'pydantic', 'numpy'} & {*sys.modules}\n"
        "def test_no_verdict(fuzz):\n"
        "    import tensorfuzz\n"
        "    class Unsure(tensorfuzz.Plugin):\n"
        "        @tensorfuzz.hookimpl\n"
        "        def judge(self, seed_ids): return seed_ids < 0\n"
        "        @tensorfuzz.hookimpl\n"
        "        def unchecked(self): return ['the moon']\n"
        "    fuzz(lambda x: x, [[0.0], [1.0]], objectives=[Unsure()])\n"
    )
    output = pytest_run("--disable-plugin-autoload", "-p", "tensorfuzz")
    assert "1 failed, 1 passed" in output
    assert "No verdict in 2,000 executions" in output
    assert "the moon" in output
