"""`causality`, and the padding that `lengths` marks."""

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.nn import functional

from support import fuzz
from tensorfuzz import ConfigError

FRAMES = np.random.default_rng(0).uniform(-1, 1, (4, 10, 3)).astype(np.float32)
TIME = {"range": (-1, 1), "shape": ["time", 3]}


def causality(model, axis="time", **settings):
    objectives = {"causality": {"axis": axis}}
    settings = {"inputs": {"x": TIME}, "executions": 400, "max_findings": 1} | settings
    return fuzz(model, FRAMES, objectives=objectives, **settings)


def padding(model, **settings):
    seeds = {"x": FRAMES, "lengths": np.full(4, 10)}
    inputs = {"x": TIME | {"lengths": "lengths"}}
    return fuzz(model, seeds, **{"inputs": inputs, "executions": 400, "max_findings": 1} | settings)


def test_a_leak_that_takes_a_rare_value_is_found():
    def model(x):
        return np.cumsum(x, axis=0) + (x[-1, 0] > 0.99)

    (finding,) = causality({"use": model, "batched": False}, axis=0).findings
    assert "with other values from position" in finding.detail


@pytest.mark.parametrize(
    ("model", "operation"),
    [
        (
            {"use": "jax", "function": lambda x: jnp.cumsum(x - x.mean(1, keepdims=True), 1)},
            "reduce_sum",
        ),
        (tf.function(lambda x: tf.nn.avg_pool1d(tf.cumsum(x, 1), 3, 1, "SAME") * 2), "AvgPool"),
    ],
)
def test_the_operation_that_sees_the_future_is_named(model, operation):
    (finding,) = causality(model).findings
    assert operation in finding.cause


def test_causal_models_are_clean_though_an_fft_spreads_rounding():
    def model(x):
        size = x.shape[1]
        kernel = torch.fft.rfft(0.8 ** torch.arange(size), 2 * size)[:, None]
        smooth = torch.fft.irfft(torch.fft.rfft(x, 2 * size, 1) * kernel, 2 * size, 1)[:, :size]
        return functional.scaled_dot_product_attention(smooth, x, x, is_causal=True).mT

    assert causality({"use": "torch", "module": model}, axes={"time": (2, 12)}).clean


def test_causality_needs_an_axis_that_the_outputs_have():
    with pytest.raises(ConfigError, match="one entry for each position"):
        causality(lambda x: x.sum(1))
    with pytest.raises(ConfigError, match=r"must be one of \['time'\]"):
        causality(lambda x: x, axis="tokens")


def _real(x, lengths):
    return (np.arange(x.shape[1]) < lengths[:, None])[..., None]


def test_lengths_stay_valid_as_sizes_vary_and_a_sound_model_is_clean():
    seen = set()

    def model(x, lengths):
        seen.update((x.shape[1], int(each)) for each in lengths)
        masked = x * _real(x, lengths)
        return {"mean": masked.sum(1) / lengths[:, None], "each": x, "halved": masked[:, ::2]}

    assert padding(model, axes={"time": (4, 10)}).clean
    assert all(1 <= length <= size for size, length in seen)
    assert {(10, 1), (4, 4)} <= seen


def test_values_in_the_padding_are_blamed_on_their_operation():
    def model(x, lengths):
        is_real = (torch.arange(len(x)) < lengths)[:, None]
        return (x * is_real).sum(0) + x.amax(0)

    (finding,) = padding({"use": "torch", "module": model, "batched": False}).findings
    assert (finding.objective, finding.group) == ("batch_dependence", "padding")
    assert finding.inputs["lengths"] < 10
    assert "in amax at test_positions.py" in finding.cause


def test_the_amount_of_padding_is_told_from_its_values():
    (finding,) = padding(lambda x, lengths: (x * _real(x, lengths)).mean(1)).findings
    assert finding.cause.startswith("The amount of padding")


def test_a_seed_that_is_longer_than_its_row_is_refused():
    with pytest.raises(ConfigError, match="seed 1 has the length 11"):
        fuzz(
            lambda x, lengths: x,
            {"x": FRAMES, "lengths": np.array([3, 11, 4, 5])},
            inputs={"x": {"lengths": "lengths"}},
        )
