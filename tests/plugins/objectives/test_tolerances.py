"""No guess about an output weakens the check on it."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support import SEEDS, fuzz, plan_of

MIX = np.random.default_rng(1).normal(size=(6, 5)).astype(np.float32)


def way(model, reference, **options):
    return plan_of(model, reference=reference, **options).objectives["disagreement"]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("name", ["output", "boxes", "class_counts", "probability", "logits"])
def test_halved_values_disagree_whatever_they_are_called(name):
    def model(factor):
        return lambda x: {name: factor * (20 * x + np.float32([10, 20, 30, 40, 200, 300]))}

    assert fuzz(model(0.5), reference=model(1)).findings


def test_independent_probabilities_are_no_choice_among_classes():
    def tags(x):
        return {"probs": 1 / (1 + np.exp(-x @ MIX))}

    assert "label" not in way(tags, tags)


def test_probabilities_that_sum_to_one_are_a_choice_among_classes():
    assert "by label" in way(lambda x: softmax(x @ MIX).round(3), lambda x: softmax(x @ MIX))


def test_scores_that_agree_on_the_seeds_are_held_to_rounding_elsewhere():
    def model(error):
        return lambda x: {"logits": x + np.float32([9, 0, 0, 0, 0, 0]) + error * (x > 0.9)}

    (finding, *_) = fuzz(model(0.01), reference=model(0)).findings
    assert finding.inputs["x"].max() > 0.9


def test_a_number_beside_text_is_compared():
    def model(sign):
        return lambda x: {"label": ["yes"] * len(x), "score": sign * x[:, 0]}

    assert "score" in fuzz(model(-1), reference=model(1)).findings[0].detail


@settings(max_examples=20)
@given(st.lists(st.integers(-6, 8), min_size=6, max_size=6), st.integers(0, 5))
def test_an_error_of_a_tenth_shows_in_any_element_whatever_the_others_sizes(powers, wrong):
    scales = np.float32(10.0) ** np.float32(powers)
    off = scales * np.where(np.arange(6) == wrong, 1.1, 1).astype(np.float32)
    assert fuzz(lambda x: x * off, reference=lambda x: x * scales, executions=4).findings


@settings(max_examples=20)
@given(st.integers(-4, 4), st.sampled_from([np.float32, np.float16, ml_dtypes.bfloat16]))
def test_rounding_in_a_product_is_no_disagreement_at_any_scale(power, dtype):
    weights = MIX * np.float32(10.0**power / 4)

    def narrow(x):
        terms = x.astype(dtype)[:, :, None] * weights.astype(dtype)
        return terms.astype(np.float32).sum(axis=1).astype(dtype)

    assert fuzz(narrow, reference=lambda x: x @ weights).clean


@pytest.mark.parametrize(
    ("dtype", "rtol"), [("float32", "0.0001"), ("float16", "0.01"), ("bfloat16", "0.08")]
)
def test_the_tolerance_follows_the_format_that_the_model_computes_in(dtype, rtol):
    class Widened(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.Parameter(torch.tensor(MIX).to(getattr(torch, dtype)))

        def forward(self, x):
            return (x.to(self.weights) @ self.weights).float()

    assert f"rtol {rtol})" in way(Widened(), lambda x: x @ MIX)


def test_float64_is_held_to_its_own_rounding():
    limits = {"x": {"range": (0, 1)}}
    result = fuzz(lambda x: x * (1 + 1e-6), SEEDS.astype(float), reference=abs, inputs=limits)
    assert result.findings


def test_whole_numbers_must_be_equal_however_large():
    def model(last):
        return lambda x: np.full(len(x), 2**60 + last)

    assert fuzz(model(1), reference=model(0)).findings


def test_a_gradient_that_is_only_rounding_raises_no_alarm():
    class Shares(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def forward(self, x):
            return self.function(x @ torch.tensor(MIX))

    fused = {"use": Shares(lambda z: z.softmax(1)), "watch_gradients": True}
    plain = fused | {"use": Shares(lambda z: z.exp() / z.exp().sum(1, keepdim=True))}
    cut = fused | {"use": Shares(lambda z: z.exp() / z.exp().sum(1, keepdim=True).detach())}
    by_value = {"disagreement": {"mode": "values"}}
    assert fuzz(plain, reference=fused, objectives=by_value).clean
    assert "gradient/x" in fuzz(cut, reference=fused, objectives=by_value).findings[0].detail
