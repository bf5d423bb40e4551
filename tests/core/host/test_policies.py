"""Another package replaces a policy, or adds a verb to the command."""

import sys
from importlib.metadata import entry_points

import pytest
from click.testing import CliRunner

import tensorfuzz
from support import breaks_above, fuzz, install, sound

SOURCE = """
from dataclasses import replace

import click
from tensorfuzz import Diagnosis, Plugin, Repair, hookimpl

class Mine(Plugin):
    @hookimpl
    def shrink(self, row, limits, failing):
        inputs, _ = limits.enforce({"x": row.inputs["x"] * 0 + 2}, row.seed_ids)
        return failing(replace(row, inputs=inputs)) or row

    @hookimpl
    def diagnose(self, inputs):
        return Diagnosis(cause=f"{inputs['x'].size} numbers")

def mend(shop):
    with shop.trial({}) as trial:
        return Repair(clean=trial.search().clean, searches=shop.rounds)

@click.command()
def greet():
    print("hello")

MINE = {"policies": {"shrink": "mine", "diagnose": "mine"}, "repair": mend}
LACKING = {"policies": {"pair": "mine"}}
"""
POINTS = """
[tensorfuzz.presets]
mine = outside:MINE
lacking = outside:LACKING
[tensorfuzz.policies]
mine = outside:Mine
[tensorfuzz.commands]
greet = outside:greet
broken = outside:missing
"""


@pytest.fixture(autouse=True)
def outside(monkeypatch):
    monkeypatch.delitem(sys.modules, "outside", raising=False)
    monkeypatch.syspath_prepend(install("outside", POINTS, SOURCE))


def test_a_policy_shrinks():
    (finding,) = fuzz(breaks_above(0.7), search="mine").findings
    assert finding.inputs["x"].tolist() == [1] * 6


def test_a_policy_diagnoses():
    result = fuzz(sound, reference=abs, search="mine", max_findings=1)
    assert result.findings[0].cause == "6 numbers"


def test_a_preset_s_function_repairs():
    fuzz(sound, reference=sound, search="mine", run_dir="run")
    done = tensorfuzz.repair("run", model=sound, reference=sound, rounds=3)
    assert (done.clean, done.searches) == (True, 3)


def test_a_policy_that_lacks_its_hook_is_refused():
    with pytest.raises(tensorfuzz.ConfigError, match=r"'mine' from outside does not .* pair\(\)"):
        fuzz(sound, search="lacking")


def test_a_package_adds_a_verb_and_a_broken_one_spoils_no_other():
    main, runner = entry_points(group="console_scripts")["tensorfuzz"].load(), CliRunner()
    assert runner.invoke(main, ["greet"]).output == "hello\n"
    listing = runner.invoke(main, ["--help"])
    assert (listing.exit_code, "greet" in listing.output) == (0, True)
    broken = runner.invoke(main, ["broken", "--flag"])
    assert (broken.exit_code, "could not be loaded" in broken.output) == (2, True)
