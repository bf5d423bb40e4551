"""Keras's quantised layers and TensorFlow's fake quantisers have a twin."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from exports import compare
from support import OFF

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
IDS = np.random.default_rng(0).integers(20, size=(3, 4)).astype(np.int32)
ROWS = np.float32(np.random.default_rng(0).random((4, 16)))


def kinds(model, source, seeds, high, **options):
    settings = {"executions": 8, "inputs": {"*": {"range": (0, high)}}}
    model, source = ({"use": each, "risky_operations": False} | options for each in (model, source))
    result = compare(model, seeds, reference=source, mutators={"gradient": OFF}, **settings)
    assert not result.unchecked
    return [each.kind for each in result.findings]


def encoder(slope=0.1, mode=None):
    keras.utils.set_random_seed(0)
    ids = keras.Input((4,), dtype="int32")
    x = layers.Embedding(20, 16, "he_normal")(ids)
    x = x + layers.EinsumDense("abc,cd->abd", (4, 16), bias_axes="d")(x)
    x = layers.LeakyReLU(slope)(layers.Dense(16, name="hidden")(x))
    model = keras.Model(ids, layers.Dense(16, name="last")(layers.Flatten()(x)))
    if mode:
        model.quantize(mode)
    return model


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_keras_layers_pass_if_sound_and_show_a_small_defect(mode):
    encoder(mode=mode).save("sound.keras")
    assert kinds(Path("sound.keras"), encoder(), IDS, 19) == []
    assert kinds(encoder(0.12, mode), encoder(), IDS, 19) == ["defect"]


def test_a_quantised_keras_reference_hides_no_defect():
    source = encoder(mode="int8")
    assert kinds(encoder(), source, IDS, 19, layers=["hidden"]) == []
    assert kinds(encoder(0.12), source, IDS, 19) == ["defect"]


def network(slope=0.1, activations=tf.identity, weights=tf.identity):
    rng = np.random.default_rng(0)
    first, last = (tf.Variable(np.float32(rng.uniform(-0.4, 0.4, (16, 16)))) for _ in range(2))

    @tf.function(input_signature=[tf.TensorSpec((None, 16))])
    def function(x):
        return activations(tf.nn.leaky_relu(x @ weights(first), slope)) @ weights(last)

    return function


q, ENDS = tf.quantization, np.full(16, 0.4, np.float32)
FAKES = {
    "fake_quant": (
        lambda x: q.fake_quant_with_min_max_args(x, -0.5, 3),
        lambda w: q.fake_quant_with_min_max_vars_per_channel(w, -ENDS, ENDS, narrow_range=True),
    ),
    "quantize_and_dequantize": (
        lambda x: q.quantize_and_dequantize_v2(x, -3, 3, range_given=True),
        lambda w: q.quantize_and_dequantize_v2(w, -ENDS, ENDS, axis=1),
    ),
}


@pytest.mark.parametrize("name", FAKES)
def test_fake_quantisers_only_round(name):
    assert kinds(network(0.1, *FAKES[name]), network(), ROWS, 1) == []
    assert kinds(network(0.12, *FAKES[name]), network(), ROWS, 1) == ["defect"]


def test_a_fake_quantiser_that_clips_the_seeds_fails():
    model = network(activations=lambda x: q.fake_quant_with_min_max_args(x, -0.1, 0.33))
    assert kinds(model, network(), ROWS, 1) == ["calibration"]
