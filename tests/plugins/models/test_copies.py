"""A low-precision copy keeps all of its source's state, or is refused."""

import keras
import numpy as np
import pytest
import torch

from support import SEEDS, seeds_of
from tensorfuzz import ConfigError


def half(model, seeds=SEEDS):
    context, notes = seeds_of(seeds, {"use": model, "precision": "float16"})
    return next(iter(context.seed_outputs.values())), notes


def test_a_keras_copy_keeps_what_its_normalization_has_learnt():
    normalization = keras.layers.Normalization()
    normalization.adapt(SEEDS)
    output, notes = half(keras.Sequential([keras.Input((6,)), normalization]))
    np.testing.assert_allclose(output, (SEEDS - SEEDS.mean(0)) / SEEDS.std(0), atol=0.03)
    assert "the float16 copy is 0." in notes


def test_a_keras_copy_keeps_its_vocabulary():
    lookup = keras.layers.IntegerLookup()
    lookup.adapt(np.array([7, 7, 7, 30, 30, 5]))
    model = keras.Sequential(
        [keras.Input((1,), dtype="int64"), lookup, keras.layers.Embedding(4, 1)]
    )
    model.layers[-1].set_weights([np.arange(4.0)[:, None]])
    assert half(model, np.array([[5], [7], [30], [8]]))[0].ravel().tolist() == [3, 1, 2, 0]


def test_a_copy_that_would_lose_state_is_refused():
    class Shift(keras.layers.Layer):
        offset = 0.0

        def call(self, x):
            return x + self.offset

    (shift := Shift()).offset = 5.0
    with pytest.raises(ConfigError, match="holds state that copying loses"):
        half(keras.Sequential([keras.Input((6,)), shift]))


def test_the_run_says_how_far_a_copy_is_from_its_source():
    class Cancelling(torch.nn.Module):
        def forward(self, x):
            return (x + 4096) - 4096

    output, notes = half(Cancelling())
    assert not output.any()
    assert "copy is 100% off its source in 'output'. That is more than rounding" in notes
