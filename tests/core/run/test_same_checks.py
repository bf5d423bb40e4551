"""`replay` applies the run's own checks, and refuses a model that lacks their outputs."""

import numpy as np
import pytest

import tensorfuzz
from support import OFF, fuzz
from tensorfuzz import ConfigError


def replay(model, **settings):
    return tensorfuzz.replay("run", model, reporters={"console": OFF}, **settings)


def scores(x):
    return {"logits": x + np.float32([9, 0, 0, 0, 0, 0])}


def test_a_model_that_is_off_everywhere_earns_no_looser_tolerance():
    def off(by):
        return lambda x: {"logits": scores(x)["logits"] + by(x)}

    assert fuzz(off(lambda x: x > 0.99), reference=scores, run_dir="run").findings
    assert replay(scores, reference=scores).clean
    assert replay(off(lambda x: 0.05), reference=scores).findings


def test_a_narrower_format_earns_no_looser_tolerance():
    assert fuzz(lambda x: x + (x > 0.99), reference=abs, run_dir="run").findings
    assert replay(lambda x: x.astype(np.float16), reference=abs).findings


def test_a_tolerance_given_to_the_replay_is_taken():
    assert fuzz(lambda x: x + (x > 0.99), reference=abs, run_dir="run").findings
    loose = {"disagreement": {"atol": 0.1}}
    assert replay(lambda x: x + 0.05, reference=abs, objectives=loose).clean


@pytest.mark.parametrize(
    ("model", "lack"),
    [
        (lambda x: {"a": x}, "has no such output"),
        (lambda x: {"a": x, "b": x[:, :2]}, "gives only 2 values in it"),
        (lambda x: {"a": x, "b": np.log(x).astype(int)}, "gives int64 in it, not floats"),
    ],
)
def test_a_model_that_lacks_what_was_checked_is_refused(model, lack):
    assert fuzz(lambda x: {"a": x, "b": np.log(x)}, run_dir="run").findings
    with pytest.raises(ConfigError, match=f"checked the output 'b', and this model {lack}"):
        replay(model)


def test_a_renamed_output_can_be_matched():
    fuzz(lambda x: {"a": x, "b": np.log(x)}, run_dir="run")
    assert replay({"use": lambda x: {"a": x, "c": np.log1p(x)}, "outputs": {"b": "c"}}).clean


def test_a_fix_that_breaks_a_seed_is_no_fix():
    fuzz(lambda x: np.log(x.sum(axis=1)), run_dir="run")
    (finding,) = replay(lambda x: np.log(1 - x.sum(axis=1))).findings
    assert finding.is_seed


def test_a_model_that_is_wrong_on_the_seed_too_still_misclassifies():
    def classifier(limit):
        return lambda x: np.column_stack([limit - x[:, 0], x[:, 0] - limit])

    assert fuzz(classifier(0.7), objectives=["misclassification"], run_dir="run").findings
    assert replay(classifier(2)).clean
    assert replay(classifier(-1)).findings
