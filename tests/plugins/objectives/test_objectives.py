import weakref

import numpy as np
import pytest

from support import OFF, SEEDS, UNIT, fuzz, plan_of
from tensorfuzz import ConfigError, TensorFuzzError


def masked(x):
    return {"logits": np.where(np.arange(6) == 0, -np.inf, x), "loss": np.log(x[:, 1])}


@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ({}, {"logits", "loss"}),
        ({"outputs": "loss"}, {"loss"}),
        ({"allow_negative_infinity": ["logits"]}, {"loss"}),
        ({"allow_negative_infinity": True}, set()),
    ],
)
def test_nonfinite_options(options, groups):
    result = fuzz(masked, objectives={"nonfinite": options})
    assert {finding.group for finding in result.findings} == groups


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_allowing_minus_infinity_allows_nothing_else(bad):
    objectives = {"nonfinite": {"allow_negative_infinity": True}}
    (finding,) = fuzz(lambda x: np.where(x > 0.9, bad, -np.inf), objectives=objectives).findings
    assert not finding.is_seed


def test_a_misspelt_output_is_an_error_and_not_a_clean_run():
    with pytest.raises(ConfigError, match=r"no output or layer 'los'\. Did you mean 'loss'"):
        fuzz(masked, objectives={"nonfinite": {"outputs": ["los"]}})


def raises_twice(x):
    if (x[:, 0] > 0.9).any():
        raise ValueError(f"too high: {x[:, 0].max()}")
    if (x[:, 1] < 0.1).any():
        raise ValueError("too low")
    return np.log(x[:, 2])


def test_a_crash_is_isolated_grouped_by_its_place_and_hides_nothing():
    result = fuzz(raises_twice, executions=2000)
    high, low = sorted(
        (f for f in result.findings if f.objective == "crash"), key=lambda f: f.group
    )
    assert high.inputs["x"][0] > 0.9
    assert high.cause.startswith("ValueError: too high")
    assert high.group.startswith("ValueError at test_objectives.py:")
    assert (low.inputs["x"][1] < 0.1, low.cause, dict(low.outputs)) == (
        True,
        "ValueError: too low",
        {},
    )
    assert (len(result.findings), result.executions) == (3, 2000)


def test_without_crash_an_exception_stops_the_run():
    with pytest.raises(TensorFuzzError, match="raised ValueError: too"):
        fuzz(raises_twice, objectives={"crash": OFF})


def test_a_seed_that_crashes_is_a_finding():
    seeds = np.float32([[0.95, 0.5, 0.5], [0.5, 0.5, 0.5]])
    (finding,) = fuzz(raises_twice, seeds, inputs=UNIT, max_findings=1).findings
    assert (finding.objective, finding.is_seed, finding.seed_id) == ("crash", True, 0)


def test_an_exception_that_needs_a_whole_batch_is_reported_as_flaky():
    def model(x):
        if len(x) > 20:
            raise MemoryError
        return x

    result = fuzz(model)
    assert ([each.cause for each in result.flaky], result.findings) == (["MemoryError"], ())


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("place", ["model", "preprocess", "postprocess"])
def test_what_a_failed_call_took_is_free_for_the_next_one(place, is_wrapped):
    """Otherwise one row that runs out of memory leaves none for the others, or for the engine."""
    taken, held = weakref.WeakValueDictionary(), []

    def greedy(x):
        held.append(len(taken))
        room = taken[len(held)] = np.ones(8)
        locals()  # Watching a model reads its frames, which leaves a copy of their variables.
        if (x[:, 0] > 0.9).any():
            raise MemoryError
        return x * room[0]

    def wrapped(x):
        try:
            return greedy(x)
        except MemoryError as error:
            raise RuntimeError("out of memory") from error

    act = wrapped if is_wrapped else greedy
    models = {
        "model": {"use": act},
        "preprocess": {"use": lambda x: x, "preprocess": lambda x: {"x": act(x)}},
        "postprocess": {"use": lambda x: x, "postprocess": lambda given: act(given["output"])},
    }
    (finding,) = fuzz(models[place]).findings
    assert (finding.objective, finding.inputs["x"][0] > 0.9) == ("crash", True)
    assert max(held) == 0


def logits_of(x):
    return 20 * x[:, :3]


def probabilities_of(x):
    odds = np.exp(logits_of(x))
    return odds / odds.sum(axis=1, keepdims=True)


NEAR = {"x": {"range": (0, 1), "max_change": 0.2}}


@pytest.mark.parametrize("model", [logits_of, probabilities_of])
def test_misclassification_finds_one_confident_flip_for_each_seed(model):
    objectives = {"misclassification": {"min_confidence": 0.9}}
    result = fuzz(model, inputs=NEAR, objectives=objectives, executions=4000)
    assert sorted(each.group for each in result.findings) == [f"seed {n}" for n in range(4)]
    for finding in result.findings:
        (after,), (before,) = (
            probabilities_of(x["x"][None]) for x in (finding.inputs, finding.seed)
        )
        assert after.argmax() != before.argmax()
        assert finding.severity == pytest.approx(after.max(), rel=1e-4)
        assert finding.severity >= 0.9


@pytest.mark.parametrize("encode", [lambda y: y, lambda y: np.eye(3)[y], lambda y: y[:, None]])
def test_misclassification_against_a_label_column(encode):
    labels = SEEDS[:, :3].argmax(axis=1)
    labels[2] = (labels[2] + 1) % 3
    seeds, objectives = {"x": SEEDS, "y": encode(labels)}, {"misclassification": {"label": "y"}}
    (finding,) = fuzz(logits_of, seeds, inputs=NEAR, objectives=objectives, executions=4).findings
    assert (finding.seed_id, finding.is_seed) == (2, True)


@pytest.mark.parametrize(
    ("model", "scores"),
    [(lambda x: x[:, 0], "probabilities"), (lambda x: x[:, :1] - 0.5, "logits")],
)
def test_a_lone_score_is_a_binary_classifier(model, scores):
    settings = {"inputs": NEAR, "objectives": ["misclassification"]}
    assert f"read as {scores}" in plan_of(model, **settings).objectives["misclassification"]
    findings = fuzz(model, **settings).findings
    assert [(f.inputs["x"][0] > 0.5) != (f.seed["x"][0] > 0.5) for f in findings] == [True] * 4


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (logits_of, {"label": "z"}, "no column 'z'"),
        (logits_of, {"label": "y"}, "class numbers from 0 to 2"),
        (logits_of, {"label": "x"}, "is mutated"),
        (lambda x: (x, x), {}, "must name the class scores"),
    ],
)
def test_misclassification_never_guesses(model, options, message):
    with pytest.raises(ConfigError, match=message):
        fuzz(model, {"x": SEEDS, "y": np.arange(4)}, objectives={"misclassification": options})
