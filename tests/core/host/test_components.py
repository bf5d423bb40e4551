"""How plugins are named, configured and checked."""

from pathlib import Path

import numpy as np
import pytest

from support import NO_RERUNS, OFF, SEEDS, UNIT, breaks_above, fuzz, plan_of, sound
from tensorfuzz import ConfigError, ModelInfo, Plugin, TensorFuzzError, Verdict, hookimpl


class Explodes(Plugin):
    """Fails when an output grows past a limit."""

    limit: float = 1e4

    @hookimpl
    def judge(self, outputs):
        peak = abs(outputs["output"]).max(axis=1)
        return Verdict(failed=peak > self.limit, closeness=peak)


@pytest.mark.parametrize(
    "objectives",
    [
        Explodes(limit=1.9),
        [Explodes(limit=1.9)],
        [{"use": Explodes, "limit": 1.9}],
        {"Explodes": {"use": Explodes, "limit": 1.9}},
    ],
)
def test_a_component_can_be_given_in_several_forms(objectives):
    assert [each.objective for each in fuzz(sound, objectives=objectives).findings] == ["Explodes"]


def test_named_objectives_add_to_the_defaults_and_say_what_fails():
    assert plan_of(sound, objectives=[Explodes(), Explodes()]).objectives == {
        "nonfinite": "NaN or infinity in output",
        "crash": "the model raises an exception, crashes or hangs",
        "batch_dependence": "a row's result changes with the rest of its batch or with its padding",
        "Explodes": "Fails when an output grows past a limit.",
        "Explodes-2": "Fails when an output grows past a limit.",
    }


def test_a_function_with_a_defaults_name_does_not_displace_it():
    def nonfinite(seed_ids):
        return seed_ids < 0

    assert fuzz(breaks_above(0.7), objectives=[nonfinite]).findings


def test_a_table_replaces_the_presets_part():
    pipeline = plan_of(sound, search="paper", sampler="uniform", index={"radius": 2}).pipeline
    assert pipeline == {
        "sampler": ("uniform",),
        "mutator": ("noise",),
        "coverage": ("outputs",),
        "index": ("hnsw",),
    }
    assert plan_of(sound, coverage=OFF).pipeline["index"] == ()


def test_the_preset_leaves_out_mutators_that_do_not_apply():
    assert {"warp", "gradient"}.isdisjoint(plan_of(sound).pipeline["mutator"])
    with pytest.raises(ConfigError, match="'warp' cannot change any of the columns"):
        fuzz(sound, mutators=["warp"])


def test_what_a_hook_is_handed_is_read_only():
    def scribble(inputs):
        inputs["x"][:] = 0

    with pytest.raises(TensorFuzzError, match=r"mutator 'scribble' failed in mutate.*read-only"):
        fuzz(sound, search="random", mutators=[scribble])


@pytest.mark.parametrize(
    ("setting", "plugin", "message"),
    [
        ("objectives", lambda outputs: np.zeros(3, bool), r"shape \(3,\) for a batch of length 4"),
        ("objectives", lambda outputs: outputs["output"] > 5, "one value for each row"),
        ("objectives", lambda outputs: outputs["output"][:, 0], "must return booleans"),
        ("objectives", lambda outputs: None, "return statement missing"),
        ("objectives", lambda seed_ids: Verdict(seed_ids < 0, [1.0]), "closeness of shape"),
        ("objectives", lambda seed_ids: Verdict(seed_ids < 0, group=["a"]), "groups of shape"),
        ("objectives", lambda outptus: None, "Did you mean 'outputs'"),
        ("objectives", lambda outputs: outputs["logits"], "failed in judge.*KeyError: 'logits'"),
        ("objectives", lambda: exit(0), "failed in judge.*SystemExit"),
        ("mutators", lambda inputs: {"x": inputs["x"][1:]}, "one row for each row"),
        ("mutators", lambda inputs: {"x": inputs["x"][:, 1:]}, "turned 'x' from"),
        ("mutators", lambda inputs: inputs["x"], "must return a mapping"),
        ("mutators", lambda inputs: {**inputs, "y": inputs["x"]}, "returned 'y'"),
        ("sampler", lambda count: np.zeros(count + 1, int), "positions of shape"),
        ("sampler", lambda count: np.full(count, -1), r"integers in \[0, 4\)"),
        ("coverage", lambda outputs: outputs["output"][1:], "vectors of shape"),
        ("index", lambda vectors: [True], "mask of new rows of shape"),
    ],
)
def test_a_plugins_wrong_answer_stops_the_run_and_names_it(setting, plugin, message):
    with pytest.raises(TensorFuzzError, match=f"'lambda' .*{message}"):
        fuzz(sound, search="paper", **{setting: plugin})


def test_a_back_end_that_returns_the_wrong_length_is_an_error_and_not_a_crash():
    class Short(Plugin):
        @hookimpl
        def predict(self, inputs):
            return inputs["x"][:1]

    with pytest.raises(TensorFuzzError, match=r"'Short' returned the output 'output' of shape"):
        fuzz(Short())


def test_mistakes_in_a_plugin_class_are_named():
    class Misspelt(Plugin):
        @hookimpl
        def jugde(self, outputs): ...

    class Undecorated(Plugin):
        def judge(self, outputs): ...

    with pytest.raises(ConfigError, match=r"unknown hook 'jugde'\. Did you mean 'judge'"):
        fuzz(sound, objectives=[Misspelt()])
    with pytest.raises(ConfigError, match="without the @hookimpl decorator"):
        fuzz(sound, objectives=[Undecorated()])


def test_a_failing_reporter_costs_a_warning_and_no_finding():
    def broken(finding):
        raise OSError("no network")

    with pytest.warns(RuntimeWarning, match="reporter 'broken' failed.*no network"):
        assert fuzz(breaks_above(0.7), reporters={"console": OFF, "broken": broken}).findings


def test_a_fixed_batch_size_is_met_by_splitting_and_padding():
    closed = []

    class Eights(Plugin):
        @hookimpl
        def describe(self):
            return ModelInfo(batch_size=8)

        @hookimpl
        def predict(self, inputs):
            return breaks_above(0.8)(inputs["x"].reshape(8, 6))

        @hookimpl
        def close(self):
            closed.append(True)

    (finding,) = fuzz(Eights(), executions=301).findings
    assert (finding.objective, finding.inputs["x"][0] > 0.8, closed) == ("nonfinite", True, [True])


def never_loaded():
    Path("model.py").write_text("raise SystemExit('the model was loaded')")
    return "model.py:f"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"secnods": 1}, "Unknown key 'secnods'. Did you mean 'seconds'?"),
        ({"inputs": {"x": {"rnage": (0, 1)}}}, "'inputs.x.rnage'. Did you mean 'range'?"),
        ({"mutators": {"noise": {"sigam": 1}}}, "'mutators.noise.sigam'. Did you mean 'sigma'?"),
        ({"mutators": {"noise": {"sigma": -1}}}, "Bad value for 'mutators.noise.sigma'"),
        ({"objectives": ["nonfinit"]}, "called 'nonfinit'. Did you mean 'nonfinite'?"),
        ({"search": "papre"}, "Did you mean 'paper'?"),
        ({"executions": 0}, "Bad value for 'executions'"),
        ({"workers": 0}, "Bad value for 'workers'"),
        ({"inputs": {"x": {"range": (1, 0)}}}, "the low end must come first"),
        ({"inputs": {"x": {"range": (0, np.inf)}}}, "must be finite"),
        ({"inputs": {"x": {"range": 1}}}, "write it as [low, high]"),
        ({"inputs": {"x": {"range": (0, 0.5)}}}, "outside the range [0, 0.5]"),
        ({"inputs": {"*": {"range": (0, 0.5)}}}, "outside the range [0, 0.5]"),
        (
            {"objectives": {"nonfinite": OFF, "crash": OFF} | NO_RERUNS},
            "an objective that are enabled",
        ),
        ({"reference": sound, "objectives": {"disagreement": OFF}}, "no objective compares"),
        ({"seeds": "missing.npy"}, "There is no seeds file missing.npy"),
        ({"seeds": np.zeros((0, 3))}, "are empty"),
        ({"seeds": np.float32([[0, 1], [np.nan, 1]])}, "non-finite: 1 of 2"),
        ({"seeds": {"x": SEEDS, "y": SEEDS[1:]}}, "differ in length: 'x' has 4, 'y' has 3"),
        ({"seeds": {"xs": SEEDS}}, "no such column. Did you mean 'xs'?"),
        ({"seeds": [[1, 2], [[3]]]}, "are not an array"),
    ],
)
def test_bad_settings_are_refused_before_the_model_loads(settings, message):
    with pytest.raises(ConfigError) as raised:
        fuzz(never_loaded(), **{"inputs": UNIT, "run_dir": "run"} | settings)
    assert message in str(raised.value)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("model", "seeds", "message"),
    [
        (sound, np.ones((2, 3)), "suggest no range"),
        (lambda a, b: a, {"a": SEEDS, "c": SEEDS}, "takes ['a', 'b'], but the seeds have"),
        (lambda x: x @ np.ones((5, 2)), SEEDS, "raised an error on every seed"),
        (lambda x: None, SEEDS, "return statement missing"),
        (lambda x: x, np.array([["two", "texts"]]), "Text needs one string for each seed"),
        ("missing.keras", SEEDS, "There is no model file missing.keras"),
        ("missing.py:f", SEEDS, "There is no file missing.py"),
        ("model.py", SEEDS, "Write it as file.py:name"),
        ("kears", SEEDS, "Did you mean 'keras'?"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused(model, seeds, message):
    with pytest.raises(TensorFuzzError) as raised:
        fuzz(model, seeds)
    assert message in str(raised.value)
