"""A program, plugins and a config that were written against the release db91842.

Of a result, only what the docs show is checked.
"""

import json
import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest
from jsonschema import Draft202012Validator
from numpy.testing import assert_array_equal

import tensorfuzz
from compat.db91842 import FOLDER, SURFACE, command, copy_of
from compat.db91842.program import program
from compat.db91842.program import released_plugins as plugins

OBJECTIVES = {"nonfinite", "crash", "above"}
REGRESSION = "nonfinite-f71fb8ca"


def ids_of(result):
    return {finding.id for finding in result.findings}


def listening_to(function, *arguments):
    """What the function returns, and what the plugins' hooks heard meanwhile."""
    plugins.HEARD.clear()
    return function(*arguments), dict(plugins.HEARD)


def assert_within_limits(x, seeds):
    assert ((x >= 0) & (x <= 1)).all()
    assert (np.abs(x - seeds) <= 0.5 + 1e-6).all()
    assert_array_equal(x[..., 5], seeds[..., 5])
    assert_array_equal(x[..., -1], x[..., 0])


def assert_each_finding_is_true(result):
    assert {finding.objective for finding in result.findings} == OBJECTIVES
    assert REGRESSION in ids_of(result)
    for finding in result.findings:
        x = finding.inputs["x"]
        assert_array_equal(finding.seed["x"], plugins.SEEDS[finding.seed_id])
        assert_within_limits(x, finding.seed["x"])
        fails = {"nonfinite": x[0] > 0.84, "crash": x[1] > 0.84, "above": x[:4].sum() > 2.47}
        assert fails[finding.objective], finding.id


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    return listening_to(program.search, tmp_path_factory.mktemp("program") / "run")


def test_the_program_finds_each_planted_fault(searched):
    result, _ = searched
    assert (result.stop_reason, result.executions, result.flaky) == ("executions", 2000, ())
    assert_each_finding_is_true(result)
    assert ids_of(tensorfuzz.load_run(result.run_dir)) == ids_of(result)
    with pytest.raises(AssertionError, match=REGRESSION):
        result.assert_no_findings()


def test_what_the_plugins_say_reaches_the_result(searched):
    result, _ = searched
    found = {finding.objective: finding for finding in result.findings}
    assert found["nonfinite"].group == "the root"
    assert "a negative radicand" in found["nonfinite"].cause
    assert "too bright" in found["crash"].cause
    above = found["above"]
    assert above.detail == f"seed {above.seed_id} gave {above.outputs['total']:.2f}"
    assert above.severity == pytest.approx(above.inputs["x"][:4].sum())
    errors = {each.layer: each.error for each in above.layers}
    assert errors["hidden"] == pytest.approx(1 / 3, abs=1e-3)
    assert result.plan.objectives["above"] == "a total above 2.47"


@pytest.mark.parametrize("kind", SURFACE["hooks"])
def test_a_search_calls_every_hook(searched, kind):
    _, heard = searched
    called = {hook for name, hook in heard if name == kind.title()}
    assert set(SURFACE["hooks"][kind]) - {"load_state"} <= called


def test_the_hooks_are_handed_what_they_were(searched):
    result, heard = searched
    (context,) = heard["Mutator", "setup"][-1]
    assert_array_equal(context.seeds["x"], plugins.SEEDS)
    assert_array_equal(context.seed_outputs["total"], plugins.total_of(plugins.SEEDS))
    assert_array_equal(context.seed_reference["total"], plugins.total_of(plugins.SEEDS))
    assert (context.model.mode, context.reference.mode) == ("by hand", "by hand")
    assert (context.columns["x"].mutated, context.columns["name"].mutated) == (True, False)
    assert "hidden" in context.layers
    assert "abba" in context.dictionary
    assert any(slope is not None and slope.any() for (slope,) in heard["Mutator", "mutate"])
    assert any("the root" in risks for _, risks, _ in heard["Objective", "judge"])
    assert any(ValueError in errors for _, _, errors in heard["Objective", "judge"])
    admitted, forgotten = (
        {int(each) for (ids,) in heard["Index", hook] for each in ids}
        for hook in ("admit", "forget")
    )
    assert forgotten & admitted
    assert {finding.id for (finding,) in heard["Reporter", "on_finding"]} == ids_of(result)
    assert ids_of(heard["Reporter", "on_finish"][-1][0]) == ids_of(result)
    assert ("Index is set up.",) in heard["Reporter", "on_note"]


def test_the_program_goes_on_with_each_plugins_state(tmp_path):
    first, before = listening_to(program.search, tmp_path / "run")
    result, after = listening_to(program.go_on, tmp_path / "run")
    assert (result.stop_reason, result.executions) == ("executions", 2500)
    assert ids_of(first) <= ids_of(result)
    assert_each_finding_is_true(result)
    for kind in set(SURFACE["hooks"]) - {"seeds"}:  # The run holds its seeds.
        saved = before[kind.title(), "save_state"][-1]
        assert after[kind.title(), "load_state"][-1] == saved != (0,), kind


def test_the_program_replays_its_failures_until_they_are_fixed(searched):
    result, _ = searched
    assert ids_of(program.try_again(result.run_dir, ceiling=0.84, limit=2.47)) == ids_of(result)
    assert program.try_again(result.run_dir, ceiling=2, limit=10).clean


@pytest.mark.parametrize("kind", SURFACE["hooks"])
def test_a_released_plugin_passes_the_conformance_check(kind):
    _, heard = listening_to(program.check, getattr(plugins, kind.title())(), kind)
    assert (kind.title(), "close") in heard


def test_the_config_fits_the_schema():
    config = tomllib.loads((FOLDER / "program/fuzz.toml").read_text(encoding="utf-8"))
    assert set(config) == set(SURFACE["config"]) - {"cluster"}
    validator = Draft202012Validator(json.loads(command("plugins", "--schema")))
    assert [error.message for error in validator.iter_errors(config)] == []


def test_the_config_runs_as_it_is_written(tmp_path):
    project = copy_of("program", tmp_path)
    printed = json.loads(command("run", project / "fuzz.toml", "--json", status=1))
    result = tensorfuzz.load_run(project / "run")
    assert {finding["id"] for finding in printed["findings"]} == ids_of(result)
    assert (result.stop_reason, result.executions, result.allow_flaky) == ("executions", 1500, True)
    assert_each_finding_is_true(result)
    corpus = tensorfuzz.load_corpus(project / "run")
    seeds = plugins.SEEDS[np.searchsorted(plugins.SEEDS[:, 5], corpus["x"][:, 5])]
    assert_within_limits(corpus["x"], seeds)
    assert not (corpus["x"] * 8 % 1).any()
    assert all(len(text) <= 4 and set(text) <= set("abcé") for text in corpus["name"])
    assert ElementTree.parse(project / "results.xml").findall(".//failure")
    assert (project / "run/report.html").is_file()
