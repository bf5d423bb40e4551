"""Runs that each release stored. `loaded.npz` holds what the release's own loaders returned.

Nothing in a release's folder is ever edited. 56bae0b writes an absolute path into `run.json` and
into a repair's config, so its runs were made under the neutral name in `MADE_IN`.
"""

import json
import runpy
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rapidfuzz.distance import Levenshtein

from compat.db91842 import SURFACE, command
from tensorfuzz import load_corpus, load_run, replay, resume

COMPAT = Path(__file__).parent
MADE_IN = "/tmp/project"
FIXED = {
    "db91842/tensorflow-run": "model.py:fixed",
    "db91842/torch-run": "model.py:fixed",
    "db91842/onnx-run": "reference.onnx",
    "db91842/text-run": "model.py:fixed",
    "56bae0b/defect-run": "fixed.onnx",
    "56bae0b/calibration-run": "fixed.onnx",
    "56bae0b/budget-run": "model.py:fixed",
    "56bae0b/overflow-run": "model.py:fixed",
    "56bae0b/sizes-run": "model.py:fixed",
    "56bae0b/large-run": "model.py:fixed",
}
REPAIRED = pytest.mark.parametrize("name", ["56bae0b/overflow-run"])


@pytest.fixture(params=FIXED)
def name(request):
    return request.param


@pytest.fixture(autouse=True)
def _work_in_a_copy(_work_in_a_scratch_folder, name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(COMPAT / name, tmp_path / Path(name).name))


@pytest.fixture
def summary(name):
    return json.loads((COMPAT / name / "run/summary.json").read_text(encoding="utf-8"))


@pytest.fixture
def stored(summary):
    return {finding["id"]: finding for finding in summary["findings"]}


def arrays_in(path, prefix):
    with np.load(path) as file:
        keys = [key for key in file if key.startswith(f"{prefix}/")]
        return {key.removeprefix(f"{prefix}/"): file[key] for key in keys}


def example(name, finding, part):
    return arrays_in(COMPAT / name / f"run/findings/{finding}.npz", part)


def stored_corpus():
    """Where sizes vary, each row was saved by itself."""
    if rows := arrays_in("loaded.npz", "rows/x"):
        return {"x": [rows[str(at)] for at in range(len(rows))]}
    return arrays_in("loaded.npz", "corpus")


def by_id(result):
    return {finding.id: finding for finding in result.findings}


def assert_same_arrays(actual, expected):
    assert set(actual) == set(expected)
    for key, array in expected.items():
        if isinstance(array, list):
            assert_same_arrays(dict(enumerate(actual[key])), dict(enumerate(array)))
        elif array.dtype.kind == "U":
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
    """From the seed: the edits of a text, or the size and the total change of numbers."""
    ((key, row),) = inputs.items()
    if row.dtype.kind in "TU":
        return Levenshtein.distance(row.tolist(), seed[key].tolist())
    return row.size, np.abs(row - np.resize(seed[key], row.shape)).sum()


def rows_of(corpus):
    (column,) = corpus.values()
    return [repr(np.asarray(row).tolist()) for row in column]


def test_the_result_loads_whole(summary):
    del summary["format_version"]
    assert set(summary) >= set(SURFACE["types"]["Result"]) - {"history"}
    assert summary["findings"]
    assert_holds(load_run("run"), summary, "result")


def test_each_finding_loads_with_its_arrays(name, stored):
    found = by_id(load_run("run"))
    assert list(found) == list(stored)
    for finding in found.values():
        for part in ("inputs", "seed", "outputs", "reference"):
            assert_same_arrays(getattr(finding, part) or {}, example(name, finding.id, part))


def test_the_corpus_and_the_history_load_whole():
    assert_same_arrays(load_corpus("run"), stored_corpus())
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
                    padding = np.subtract(exported[prefix + key].shape[1:], array.shape)
                    padded = np.pad(array, [(0, n) for n in padding]) if padding.any() else array
                    assert_array_equal(exported[prefix + key][row], padded)


@pytest.mark.quick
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
    before, after = rows_of(stored_corpus()), rows_of(load_corpus("run"))
    assert len(after) == result.corpus_size
    assert after[: len(before)] == before
    assert set(stored) <= set(by_id(replay("run")))


@REPAIRED
def test_the_config_that_a_repair_wrote_still_runs_and_is_clean(name):
    config = Path("repaired.toml")
    text = config.read_text(encoding="utf-8").replace(MADE_IN, Path.cwd().parent.as_posix())
    config.write_text(text, encoding="utf-8")
    for verb in ("compare", "run"):
        command(verb, config, "--run-dir", verb + "-again")
        assert load_run(verb + "-again").executions == 500
    command("compare", config, "--set", "model.keep_float32=[]", status=1)


@REPAIRED
def test_the_plain_file_that_a_repair_wrote_mends_the_finding(name):
    import torch

    (finding,) = load_run("run").findings
    source = runpy.run_path("model.py")["model"]
    mended = runpy.run_path("repaired_plain.py")["convert"](source)
    output = mended(torch.tensor(finding.inputs["x"][None]).half())[0].detach()
    assert not finding.outputs["output"].any()
    assert_allclose(output, finding.reference["output"], rtol=0.01)


@REPAIRED
def test_the_run_is_repaired_as_the_release_repaired_it(name):
    printed = json.loads(command("repair", "run", "--output", "again.toml", "--json"))
    assert printed["keep_float32"] == ["1"]
