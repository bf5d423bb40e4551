"""Runs that the release db91842 stored. `loaded.npz` holds what its own loaders returned."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from rapidfuzz.distance import Levenshtein

from compat.db91842 import FOLDER, SURFACE, command, copy_of
from tensorfuzz import load_corpus, load_run, replay, resume

FIXED = {
    "tensorflow-run": "model.py:fixed",
    "torch-run": "model.py:fixed",
    "onnx-run": "reference.onnx",
    "text-run": "model.py:fixed",
}


@pytest.fixture(params=FIXED)
def name(request):
    return request.param


@pytest.fixture(autouse=True)
def _work_in_a_copy(_work_in_a_scratch_folder, name, tmp_path, monkeypatch):
    monkeypatch.chdir(copy_of(name, tmp_path))


@pytest.fixture
def summary(name):
    return json.loads((FOLDER / name / "run/summary.json").read_text(encoding="utf-8"))


@pytest.fixture
def stored(summary):
    return {finding["id"]: finding for finding in summary["findings"]}


def arrays_in(path, prefix):
    with np.load(path) as file:
        keys = [key for key in file if key.startswith(f"{prefix}/")]
        return {key.removeprefix(f"{prefix}/"): file[key] for key in keys}


def example(name, finding, part):
    return arrays_in(FOLDER / name / f"run/findings/{finding}.npz", part)


def by_id(result):
    return {finding.id: finding for finding in result.findings}


def assert_same_arrays(actual, expected):
    assert set(actual) == set(expected)
    for key, array in expected.items():
        if array.dtype.kind == "U":
            assert actual[key].tolist() == array.tolist(), key
        else:
            assert_array_equal(actual[key], array, err_msg=key, strict=True)


def assert_holds(actual, expected, where):
    """Whatever the JSON says is in the object, which may have gained fields since."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            part = actual[key] if isinstance(actual, Mapping) else getattr(actual, key)
            assert_holds(part, value, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), where
        for position, value in enumerate(expected):
            assert_holds(actual[position], value, f"{where}[{position}]")
    elif isinstance(actual, Path):
        assert actual.resolve() == Path(expected).resolve(), where
    elif isinstance(actual, np.dtype):
        assert ("text" if actual.kind == "T" else actual.name) == expected, where
    else:
        assert actual == expected, where


def distance(inputs, seed):
    """From the seed: the edits of a text, or the total change of numbers."""
    ((key, row),) = inputs.items()
    if row.dtype.kind in "TU":
        return Levenshtein.distance(row.tolist(), seed[key].tolist())
    return np.abs(row - seed[key]).sum()


def rows_of(corpus):
    (column,) = corpus.values()
    return [repr(row) for row in column.tolist()]


def test_the_result_loads_whole(summary):
    del summary["format_version"]
    assert set(summary) == set(SURFACE["types"]["Result"]) - {"history"}
    assert summary["findings"]
    assert_holds(load_run("run"), summary, "result")


def test_each_finding_loads_with_its_arrays(name, stored):
    found = by_id(load_run("run"))
    assert list(found) == list(stored)
    for finding in found.values():
        for part in ("inputs", "seed", "outputs", "reference"):
            assert_same_arrays(getattr(finding, part) or {}, example(name, finding.id, part))


def test_the_corpus_and_the_history_load_whole():
    assert_same_arrays(load_corpus("run"), arrays_in("loaded.npz", "corpus"))
    history = load_run("run").history
    series = {key: getattr(history, key) for key in SURFACE["types"]["History"]}
    assert_same_arrays(series.pop("closeness"), arrays_in("loaded.npz", "closeness"))
    assert_same_arrays(series, arrays_in("loaded.npz", "history"))


def test_the_report_shows_each_finding(stored):
    command("report", "run")
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert [each for each in stored if each not in page] == []


def test_the_export_has_a_row_for_each_finding(name, stored):
    command("export", "run", "-o", "exported.npz")
    with np.load("exported.npz") as exported:
        assert exported["finding/id"].tolist() == list(stored)
        for row, finding in enumerate(stored):
            for part, prefix in (("inputs", ""), ("seed", "finding/seed/")):
                for key, array in example(name, finding, part).items():
                    assert_array_equal(exported[prefix + key][row], array)


def test_the_same_findings_fail_again_on_the_same_model(stored):
    result = replay("run")
    assert (set(by_id(result)), result.flaky) == (set(stored), ())
    command("replay", "run", "--finding", next(iter(stored)), status=1)


def test_the_replay_is_clean_on_the_fixed_model(name):
    assert replay("run", FIXED[name]).clean
    command("replay", "run", "--model", FIXED[name])


def test_shrinking_keeps_each_finding_failing_and_no_further_from_its_seed(name, stored):
    command("shrink", "run", "--executions", 300)
    found = by_id(load_run("run"))
    assert set(found) == set(by_id(replay("run"))) == set(stored)
    for finding in found.values():
        seed = example(name, finding.id, "seed")
        assert_same_arrays(finding.seed, seed)
        assert distance(finding.inputs, seed) <= distance(example(name, finding.id, "inputs"), seed)


def test_the_run_goes_on_to_a_larger_budget_and_keeps_what_it_had(summary, stored):
    # So few more rows that no search can grow the corpus to where beaten rows are cleared out.
    result = resume("run", executions=600)
    assert (result.stop_reason, result.executions) == ("executions", 600)
    assert result.seconds > summary["seconds"]
    found = by_id(load_run("run"))
    assert set(stored) <= set(found) == set(by_id(result))
    for key, was in stored.items():
        for field in ("objective", "group", "execution"):
            assert getattr(found[key], field) == was[field]
        assert found[key].hits >= was["hits"]
    before, after = rows_of(arrays_in("loaded.npz", "corpus")), rows_of(load_corpus("run"))
    assert len(after) == result.corpus_size
    assert after[: len(before)] == before
    assert set(stored) <= set(by_id(replay("run")))
