"""Functions as people write them."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from support import NO_RERUNS, SEEDS, UNIT, fuzz
from tensorfuzz import ConfigError

ROW_AT_A_TIME = "has no batch axis, so the model runs a row at a time"


def runs_a_row_at_a_time(result):
    return any(ROW_AT_A_TIME in note for note in result.notes)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (lambda x: np.log(x).mean(), ()),
        (lambda x: float(np.log(x).mean()), ()),
        (lambda x: np.log(x).mean(axis=0), (6,)),
        (lambda x: np.log(x).mean(axis=0, keepdims=True), (6,)),
        (lambda x: {"copy": x, "output": np.log(x).mean()}, ()),
    ],
)
@pytest.mark.parametrize("seed_count", [1, 6])
def test_a_result_with_no_batch_axis_runs_a_row_at_a_time(model, shape, seed_count):
    result = fuzz(model, np.full((seed_count, 6), 0.5), inputs=UNIT, executions=300)
    (finding,) = result.findings
    assert (finding.inputs["x"].min(), finding.outputs["output"].shape) == (0, shape)
    assert runs_a_row_at_a_time(result)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (lambda x: np.log(x[:, :1]).squeeze(), ["output"]),
        (lambda x: [np.log(row).sum() for row in x], ["output"]),
        (lambda x: (x, np.log(x)), ["output_0", "output_1"]),
        (lambda x: [x, np.log(x)], ["output_0", "output_1"]),
        (lambda x: {"a": {"b": np.log(x)}, "unused": None}, ["a.b"]),
        (lambda x: np.log(x) * 1j, ["output"]),
        (lambda *xs: np.log(xs[0]), ["output"]),
        (lambda **columns: np.log(columns["x"]), ["output"]),
        (lambda whatever, scale=2: np.log(whatever * scale), ["output"]),
        (partial(lambda x, scale: np.log(x * scale), scale=2), ["output"]),
        (np.log, ["output"]),
    ],
)
def test_batched_functions_of_every_style(model, names):
    result = fuzz(model, max_findings=1)
    (finding,) = result.findings
    assert (finding.objective, list(finding.outputs)) == ("nonfinite", names)
    assert not runs_a_row_at_a_time(result)


def test_a_function_may_change_its_argument():
    def centre(x):
        x -= 10
        return x

    fuzz(centre).assert_no_findings()


def test_a_function_may_reuse_its_output_buffer():
    buffer = np.zeros((1000, 6), np.float32)

    def model(x):
        buffer[: len(x)] = x
        return buffer[: len(x)]

    def stale(seeds, seed_outputs):
        return (seeds["x"] != seed_outputs["output"]).any(axis=1)

    fuzz(model, objectives=[stale]).assert_no_findings()


def test_columns_are_passed_by_name_and_the_rest_are_held_back():
    seeds = {"label": np.arange(4), "b": SEEDS + 1, "a": SEEDS}
    result = fuzz(lambda a, b: np.log(b - a - 0.7), seeds, inputs={"a": {"range": (0, 1)}})
    assert sorted(result.findings[0].inputs) == ["a", "b", "label"]


def test_a_bare_array_takes_the_name_of_the_models_input():
    (finding,) = fuzz(lambda pixels: np.log(pixels), SEEDS, inputs={"*": UNIT["x"]}).findings
    assert list(finding.inputs) == ["pixels"]


@pytest.mark.parametrize(
    ("odd", "cause"),
    [(lambda x: np.stack([x, x], axis=2), "numbers of axes"), (lambda x: None, "nothing")],
)
def test_an_odd_result_is_a_finding_and_the_run_goes_on(odd, cause):
    result = fuzz(lambda x: odd(x) if x.max() > 0.9 else x, objectives=NO_RERUNS)
    (finding,) = result.findings
    assert (finding.objective, result.stop_reason) == ("crash", "executions")
    assert cause in finding.cause
    assert finding.inputs["x"].max() > 0.9


def test_a_file_is_read_afresh_and_can_import_its_neighbours(tmp_path):
    Path("code").mkdir()
    Path("code/neighbour_of_model.py").write_text("from numpy import log, abs")
    for function, findings in (("log", 1), ("abs", 0)):
        source = f"import neighbour_of_model as n\r\ndef f(x): return n.{function}(x)\r\n"
        Path("code/model.py").write_text(source, encoding="utf-8-sig")
        assert len(fuzz("code/model.py:f").findings) == findings
    assert not fuzz({"use": "python", "function": "code/model.py:f"}).findings
    with pytest.raises(ConfigError, match=r"does not define 'ff'\. Did you mean 'f'"):
        fuzz("code/model.py:ff")


def test_graph_options_are_refused_for_a_plain_function():
    with pytest.raises(ConfigError, match=r"tf\.function"):
        fuzz({"use": np.log, "watch_gradients": True})


def test_a_numpy_function_needs_no_framework():
    script = (
        "import sys, tensorfuzz; tensorfuzz.fuzz(lambda x: x, [[0.0, 1.0]], executions=50); "
        "print(sorted({'tensorflow', 'torch'} & set(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout == "[]\n"
