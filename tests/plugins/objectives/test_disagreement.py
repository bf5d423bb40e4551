import numpy as np
import pytest

from support import SEEDS, fuzz
from tensorfuzz import ConfigError


def scores(x):
    return {"logits": np.stack([x[:, 0], x[:, 1] + 0.3, -x[:, 2]], axis=1) * 10}


def shifted(by):
    return lambda x: {"logits": scores(x)["logits"] + np.float32([by, 0, 0])}


def softmax(x):
    odds = np.exp(scores(x)["logits"].astype(float))
    return {"logits": odds / odds.sum(axis=1, keepdims=True)}


def compare(model, reference, executions=3000, **options):
    objectives = {"disagreement": options}
    return fuzz(model, reference=reference, objectives=objectives, executions=executions)


def test_a_label_flip_is_found_for_each_seed_and_ranked_by_the_reference_margin():
    result = compare(shifted(0.05), scores, 8000)
    assert sorted(each.group for each in result.findings) == [f"seed {n}" for n in range(4)]
    for finding in result.findings:
        ours, theirs = finding.outputs["logits"], finding.reference["logits"]
        assert (ours.argmax(), theirs.argmax()) == (0, 1)
        assert finding.severity == pytest.approx(theirs[1] - theirs[0])
        assert "the model says 0; the reference says 1" in finding.detail
    severities = [each.severity for each in result.findings]
    assert severities == sorted(severities, reverse=True)
    assert min(severities) > 0.045  # The most that is possible is 0.05.
    assert any("only its top class is compared" in note for note in result.notes)


@pytest.mark.parametrize("model", [scores, softmax])
def test_a_model_agrees_with_itself_as_logits_or_as_probabilities(model):
    assert compare(model, lambda x: scores(x)).clean


def test_an_exact_tie_is_marked():
    def rounded(x):
        return {"logits": np.round(scores(x)["logits"])}

    result = compare(rounded, scores)
    assert result.findings
    assert all("an exact tie in the model" in each.detail for each in result.findings)


def test_values_are_compared_within_the_tolerance():
    def drifting(x):
        return x.sum(axis=1) + 0.01 * x[:, 0]

    def total(x):
        return x.sum(axis=1)

    assert compare(drifting, total, atol=0.011, rtol=0).clean
    findings = compare(drifting, total, atol=0.009, rtol=0).findings
    assert findings
    assert all(each.inputs["x"][0] > 0.89 for each in findings)


def test_an_output_that_is_no_class_score_is_compared_by_value():
    def clipped(x):
        return {"embedding": np.minimum(x, 0.9)}

    [finding, *_] = compare(clipped, lambda x: {"embedding": x}).findings
    assert finding.severity == pytest.approx(0.1)


def test_nan_in_the_reference_alone_is_a_disagreement():
    findings = compare(lambda x: x[:, 0], lambda x: np.where(x[:, 0] > 0.9, np.nan, x[:, 0]))
    assert {each.objective for each in findings.findings} == {"disagreement"}


def test_generated_text_is_compared():
    def shout(text):
        return [each.upper() for each in text.tolist()]

    def careless(text):
        return [each.upper().replace("Z", "S") for each in text.tolist()]

    [finding] = fuzz(careless, ["quiet"], reference=shout).findings
    assert "z" in str(finding.inputs["text"])
    assert "the model says 'S" in finding.detail


@pytest.mark.parametrize(
    ("model", "reference", "options", "message"),
    [
        (lambda x: {"a": x, "b": x}, lambda x: {"c": x, "d": x}, {}, "cannot be matched"),
        (lambda x: x, lambda x: x[:, :3], {}, "cannot be compared"),
        (scores, scores, {"mode": "text"}, "does not go with"),
        (scores, scores, {"mode": "labels", "atol": 1}, "does not go with atol"),
        (scores, None, {}, "needs a `reference`"),
    ],
)
def test_what_cannot_be_compared_is_an_error(model, reference, options, message):
    with pytest.raises(ConfigError, match=message):
        compare(model, reference, **options)


def test_a_property_can_read_the_seed_and_its_outputs():
    def falls_as_its_input_rises(inputs, outputs, seeds, seed_outputs):
        rose = inputs["x"][:, 0] > seeds["x"][:, 0]
        return rose & (outputs["output"] < seed_outputs["output"])

    def dips(x):
        return np.where(x[:, 0] > 0.95, 0, x[:, 0])

    assert fuzz(lambda x: x[:, 0], objectives=[falls_as_its_input_rises]).clean
    [finding] = fuzz(dips, SEEDS, objectives=[falls_as_its_input_rises]).findings
    assert finding.inputs["x"][0] > 0.95
