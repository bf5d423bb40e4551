"""Every output is checked, or the run names the one that it cannot read."""

from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
import torch

from support import fuzz, plan_of
from tensorfuzz import TensorFuzzError


@dataclass
class Record:
    value: object


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


WRAPPERS = {
    "dataclass": (Record, "extra.value"),
    "slots": (Slotted, "extra.value"),
    "object": (lambda v: SimpleNamespace(value=v, kind="mask", size=3), "extra.value"),
    "namedtuple": (namedtuple("Pair", "value"), "extra.value"),
    "nested": (lambda v: Record(({"deep": v},)), "extra.value_0.deep"),
}


def in_numpy(wrap):
    return lambda x: {"x": 2 * x, "extra": wrap(np.sqrt(0.9 - x))}


def in_torch(wrap):
    class Model(torch.nn.Module):
        def forward(self, x):
            return {"x": 2 * x, "extra": wrap(torch.sqrt(0.9 - x))}

    return Model()


@pytest.mark.parametrize("make", [in_numpy, in_torch])
@pytest.mark.parametrize(("wrap", "name"), WRAPPERS.values(), ids=WRAPPERS)
def test_a_value_inside_an_object_is_checked(make, wrap, name):
    result = fuzz(make(wrap))
    assert result.plan.objectives["nonfinite"] == f"NaN or infinity in x, {name}"
    assert np.isnan(result.findings[0].outputs[name]).any()


def test_a_value_inside_a_tensorflow_functions_record_is_checked():
    wrap, name = WRAPPERS["namedtuple"]
    model = tf.function(lambda x: {"x": 2 * x, "extra": wrap(tf.sqrt(0.9 - x))})
    assert np.isnan(fuzz(model).findings[0].outputs[name]).any()


def test_a_distributions_parameters_are_checked():
    model = in_torch(lambda v: torch.distributions.Normal(v, 1.0, validate_args=False))
    assert np.isnan(fuzz(model).findings[0].outputs["extra.loc"]).any()


def test_an_array_that_a_torch_module_returns_is_checked():
    assert np.isnan(fuzz(in_torch(lambda v: v.detach().numpy())).findings[0].outputs["extra"]).any()


def test_a_record_for_each_row_gives_a_column_for_each_key():
    def pipeline(x):
        return [{"label": "yes", "score": float(np.sqrt(0.9 - row[0]))} for row in x]

    (finding,) = fuzz(pipeline).findings
    assert finding.outputs["label"] == "yes"
    assert np.isnan(finding.outputs["score"])


@pytest.mark.parametrize("make", [in_numpy, in_torch])
def test_an_output_that_cannot_be_read_is_refused_by_name(make):
    with pytest.raises(TensorFuzzError, match="'extra' is a generator, in which no array"):
        fuzz(make(lambda v: (row for row in v)))


def test_two_outputs_of_one_name_are_refused():
    with pytest.raises(TensorFuzzError, match=r"'a\.b' is the name of two outputs"):
        fuzz(lambda x: {"a.b": x, "a": {"b": np.log(x)}})


def test_an_output_that_was_whole_on_the_seeds_is_checked():
    def fee(x):
        return np.array([0 if value <= 0.8 else np.sqrt(0.8 - value) for value in x[:, 0]])

    (finding,) = fuzz(fee).findings
    assert finding.inputs["x"][0] > 0.8
    assert np.isnan(finding.outputs["output"])


def test_a_nan_among_words_does_not_pass_for_a_word():
    with pytest.raises(TensorFuzzError, match=r"text and numbers|text .* and numbers"):
        fuzz(lambda x: ["low" if value < 0.8 else np.nan for value in x[:, 0]])


def test_the_plan_says_how_each_output_is_checked():
    def model(x):
        return {"word": ["yes"] * len(x), "count": np.ones(len(x), int), "size": np.ones(len(x))}

    criteria = plan_of(model, reference=model).objectives
    assert criteria["nonfinite"] == "NaN or infinity in count, size"
    for way in ("word as text", "count exactly", "size by value (atol 0.0001, rtol 0.0001)"):
        assert way in criteria["disagreement"]
