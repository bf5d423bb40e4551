from pathlib import Path

import numpy as np
import pytest

import tensorfuzz
from support import OFF, SEEDS, command, fuzz, sound


def fussy(x):
    if (x[:, 0] > 0.8).any():
        raise ValueError("too large")
    return sound(x)


def test_a_run_that_tried_no_mutant_is_not_clean():
    reporters = {"console": OFF, "junit": {}}
    result = fuzz(sound, executions=len(SEEDS), run_dir="run", reporters=reporters)
    assert not result.clean
    assert tensorfuzz.load_run("run").unchecked == result.unchecked
    with pytest.raises(AssertionError, match="The budget ended before the search began"):
        result.assert_no_findings()
    assert "<error" in next(Path().rglob("*.xml")).read_text()
    assert "Not fully checked" in Path("run/report.html").read_text()


def test_the_command_exits_with_2_when_nothing_was_searched():
    np.save("seeds.npy", SEEDS)
    Path("model.py").write_text("def model(x): return x")
    done = command("run", "model.py:model", "--seeds", "seeds.npy", "--executions", 4)
    assert done.returncode == 2
    assert "nothing was searched" in " ".join(done.stderr.split())


def test_a_reference_that_raises_hides_no_nan_of_the_model():
    result = fuzz(lambda x: np.where(x[:, :1] > 0.8, np.nan, sound(x)), reference=fussy)
    found = {finding.objective: finding for finding in result.findings}
    assert found.keys() == {"nonfinite", "crash"}
    assert found["crash"].cause == "The reference raised ValueError: too large"


def test_a_comparison_that_was_skipped_is_not_clean():
    def tolerant(errors):
        return np.zeros(len(errors), bool)

    result = fuzz(sound, reference=fussy, objectives={"crash": OFF, "tolerant": tolerant})
    assert not result.findings
    assert not result.clean
    assert "A check was skipped on" in result.unchecked[0]


def test_a_model_that_returns_no_values_is_not_clean():
    result = fuzz(lambda x: x[:, :0])
    assert not result.clean
    assert "returned no values" in result.unchecked[0]


def test_what_a_plugin_could_not_check_keeps_a_run_from_being_clean():
    class Headless(tensorfuzz.Plugin):
        @tensorfuzz.hookimpl
        def describe(self):
            return tensorfuzz.ModelInfo(unchecked=("The head did not run.",))

        @tensorfuzz.hookimpl
        def predict(self, inputs):
            return sound(inputs["x"])

    class Blind(tensorfuzz.Plugin):
        @tensorfuzz.hookimpl
        def judge(self, seed_ids):
            return seed_ids < 0

        @tensorfuzz.hookimpl
        def unchecked(self):
            return ["There were no labels."]

    result = fuzz(Headless(), objectives=[Blind()])
    assert (result.findings, result.clean) == ((), False)
    assert result.unchecked == ("There were no labels.", "The head did not run.")
