"""A run that fails to start leaves no earlier pass in its JUnit file."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from support import OFF, SEEDS, command, fuzz, sound
from tensorfuzz import ConfigError, TensorFuzzError, compare, replay, resume

REPORTERS = {"console": OFF, "junit": {"path": "junit.xml"}}
CONFIG = """model = "model.py:f"
seeds = "seeds.npy"
executions = 100
reporters = [
    { use = "junit", path = "junit.xml" },
]
"""


def errors(path="junit.xml"):
    return [each.get("message") for each in ElementTree.parse(path).findall(".//testcase/error")]


@pytest.fixture(autouse=True)
def _a_pass(_work_in_a_scratch_folder):
    assert fuzz(sound, reporters=REPORTERS, run_dir="run", executions=100).clean
    assert errors() == []


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"execution": 5}, "Unknown key 'execution'"),
        ({"executions": -5}, "Bad value for 'executions'"),
        ({"seeds": "absent.npy"}, "absent.npy"),
        ({"model": "absent.py:f"}, "There is no file absent.py"),
        ({"model": lambda x: 1 / 0}, "ZeroDivisionError"),
        ({"run_dir": "run"}, "never overwritten"),
        ({"objectives": ["absent"]}, "No objective plugin is called 'absent'"),
        ({"baseline": "absent"}, "not a run directory"),
        ({"reporters": {"absent": {}, **REPORTERS}}, "No reporter plugin is called 'absent'"),
        ({"reporters": [{}, {"use": "junit", "path": "junit.xml"}]}, "needs `use`"),
        ({"reporters": {"junit": {"path": "junit.xml", "colour": 1}}}, "reporters.junit.colour"),
    ],
)
def test_the_file_gives_the_reason(settings, reason):
    with pytest.raises(TensorFuzzError):
        fuzz(**{"model": sound, "reporters": REPORTERS} | settings)
    (error,) = errors()
    assert reason in error


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        (lambda: compare(sound, SEEDS, reporters=REPORTERS), "nothing to compare"),
        (lambda: resume("run"), "Pass them again"),
        (lambda: resume("run", lambda x: -x), "The model has changed"),
        (lambda: resume("absent", reporters=REPORTERS), "not a run directory"),
        (lambda: replay("run", "absent.py:f", reporters=REPORTERS), "There is no file"),
    ],
)
def test_so_it_does_for_every_command(start, reason):
    with pytest.raises(ConfigError):
        start()
    assert reason in errors()[0]


def test_ctrl_c_while_loading_is_no_pass():
    Path("slow.py").write_text("raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        fuzz("slow.py:f", reporters=REPORTERS)
    assert errors() == ["The run did not start. KeyboardInterrupt"]


@pytest.mark.parametrize(
    ("broken", "flags", "reason"),
    [
        ("seconds = ten\n", (), "not valid TOML"),
        ("axes = [1,\n", (), "not valid TOML"),
        ("", ("--set", "seconds"), "--set takes key=value"),
        ("", ("--seconds", "ten"), "'ten' is not a valid float"),
        ("", (), "It was stopped as it loaded"),
    ],
)
def test_the_command_finds_the_file_in_a_config_that_it_cannot_run(broken, flags, reason):
    Path("fuzz.toml").write_text(broken + CONFIG)
    Path("model.py").write_text("import os; os._exit(2)")
    np.save("seeds.npy", SEEDS)
    command("run", "fuzz.toml", *flags, "--dry-run")
    assert errors() == []
    assert command("run", "fuzz.toml", *flags).returncode == 2
    assert reason in errors()[0]


def test_a_path_from_a_flag_counts_when_the_config_is_missing():
    assert command("compare", "absent.toml", "--set", "reporters.junit.path=junit.xml").returncode
    assert "Cannot read absent.toml" in errors()[0]


def test_a_reporter_that_is_off_or_not_given_to_a_replay_is_left_alone():
    with pytest.raises(ConfigError):
        fuzz("absent.py:f", reporters={"junit": {"path": "junit.xml", **OFF}})
    with pytest.raises(ConfigError):
        replay("run", "absent.py:f")
    assert errors() == []


@pytest.mark.parametrize("options", [{}, {"path": "own/junit.xml"}])
def test_a_run_s_folder_is_neither_made_nor_changed_by_a_failed_start(options):
    settings = {"reporters": {"console": OFF, "junit": options}, "run_dir": "own"}
    with pytest.raises(ConfigError):
        fuzz("absent.py:f", **settings)
    assert fuzz(sound, **settings).clean
    before = {path: path.read_bytes() for path in Path("own").glob("*.*")}
    with pytest.raises(ConfigError):
        resume("own", lambda x: -x)
    assert before == {path: path.read_bytes() for path in Path("own").glob("*.*")}
