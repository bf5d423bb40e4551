"""A model gives here what its own library gives for the row alone."""

from collections import OrderedDict

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers

from networks import TINY_BERT, save_function, save_transformer, to_litert
from support import SEEDS, fuzz, seeds_of

TEXTS = ["the film was not very good", "bad", "a very good film", "the the"]
TINY_GPT = {"n_embd": 8, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
TINY_GPT |= {"bos_token_id": 1, "eos_token_id": 1}
TINY_T5 = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 2, "num_heads": 2}
TINY_T5 |= {"decoder_start_token_id": 0}


def alone(tokenizer, text):
    return torch.tensor([tokenizer(text)["input_ids"]])


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("BertForSequenceClassification", TINY_BERT),
        ("GPT2ForSequenceClassification", TINY_GPT),
        ("XLNetForSequenceClassification", {"d_model": 8, "n_layer": 1, "n_head": 2, "d_inner": 8}),
    ],
)
@pytest.mark.parametrize("pad_id", [0, 9, None])
def test_a_classifier_reads_each_text_as_it_would_alone(architecture, settings, pad_id):
    model, tokenizer = save_transformer("model", architecture, **settings)
    model.config.pad_token_id = pad_id  # The tokeniser's is 0.
    model.save_pretrained("model")
    with torch.no_grad():
        expected = torch.cat([model(alone(tokenizer, text)).logits for text in TEXTS])
    context, _ = seeds_of(TEXTS, "model", executions=4)
    np.testing.assert_allclose(context.seed_outputs["logits"], expected, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"repetition_penalty": 9.0}, {"no_repeat_ngram_size": 1}])
def test_a_generator_follows_its_own_settings(options):
    model, tokenizer = save_transformer("model", "GPT2LMHeadModel", **TINY_GPT)
    transformers.GenerationConfig(eos_token_id=1, **options).save_pretrained("model")
    expected = []
    for ids in (alone(tokenizer, text) for text in TEXTS):
        written = model.generate(ids, max_new_tokens=3, **options)[0, ids.shape[1] :]
        expected.append(tokenizer.decode(written, skip_special_tokens=True))
    context, _ = seeds_of(TEXTS, {"path": "model", "max_new_tokens": 3}, executions=4)
    assert context.seed_outputs["text"].tolist() == expected


def test_roberta_is_given_no_more_tokens_than_it_has_positions_for():
    save_transformer("model", "RobertaModel", max_position_embeddings=8, **TINY_BERT)
    assert fuzz("model", ["good " * 20], executions=20).clean


def test_an_overflow_in_a_decoder_is_found_and_placed():
    model, _ = save_transformer("model", "T5ForConditionalGeneration", **TINY_T5)
    with torch.no_grad():
        feed_forward = model.decoder.block[1].layer[2].DenseReluDense
        feed_forward.wi.weight *= 6e4 / feed_forward.wi.weight.abs().max()
        feed_forward.wo.weight /= 6e4
    model.save_pretrained("model")
    wide = {"path": "model", "max_new_tokens": 3}
    assert fuzz(wide, TEXTS, executions=20).clean
    finding = fuzz(wide | {"precision": "float16"}, TEXTS, executions=20).findings[0]
    assert "decoder.block.1.layer.2.DenseReluDense.wi" in finding.cause
    assert np.isnan(finding.outputs["step_logits"]).any()


def test_a_nan_in_a_token_classifiers_head_is_found():
    model, _ = save_transformer("model", "BertForTokenClassification", **TINY_BERT)
    assert fuzz("model", TEXTS, executions=20).clean
    with torch.no_grad():
        model.classifier.bias[0] = np.nan
    model.save_pretrained("model")
    assert np.isnan(fuzz("model", TEXTS, executions=20).findings[0].outputs["head_logits"]).all()


@pytest.mark.parametrize("mapping", [dict, OrderedDict])
def test_keras_inputs_go_by_their_keys(mapping):
    b, a = keras.Input((6,), name="first"), keras.Input((6,), name="second")
    context, _ = seeds_of({"a": SEEDS, "b": 3 * SEEDS}, keras.Model(mapping(b=b, a=a), a - b))
    (output,) = context.seed_outputs.values()
    np.testing.assert_allclose(output, -2 * SEEDS, rtol=1e-6)


@pytest.mark.parametrize("options", [{"groups": 2}, {"data_format": "channels_first"}])
def test_convolutions_that_need_xla_are_tapped_differentiated_and_explained(options):
    layer = keras.layers.Conv2D(4, 3, kernel_initializer="ones", use_bias=False, **options)
    model = keras.Sequential([keras.Input((4, 4, 4)), layer, keras.layers.Lambda(keras.ops.log)])
    seeds = np.resize(SEEDS, (2, 4, 4, 4))
    context, _ = seeds_of(seeds, model)
    np.testing.assert_allclose(*context.seed_outputs.values(), model(seeds), rtol=1e-6)
    assert context.differentiable
    result = fuzz(model, seeds, inputs={"*": {"range": (0, 1)}})
    assert "Log" in result.findings[0].cause
    assert not any("goes on without" in note for note in result.notes)


def test_litert_takes_text(tmp_path):
    def compare(text):
        return tf.cast(tf.equal(text, "é"), tf.float32)

    saved = save_function(compare, tmp_path / "saved", text=tf.TensorSpec([None], tf.string))
    context, _ = seeds_of(["é", "e"], to_litert(saved))
    assert next(iter(context.seed_outputs.values())).tolist() == [1, 0]


def test_watching_gradients_hides_no_nan_of_torchs_fast_path():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.TransformerEncoderLayer(2, 2, 4, batch_first=True)

        def forward(self, x):
            return self.layer(x, src_key_padding_mask=x.sum(-1) < 0.1)

    model = {"use": Model(), "watch_gradients": True}
    result = fuzz(model, SEEDS.reshape(4, 3, 2), inputs={"x": {"range": (0, 1)}}, executions=2000)
    assert any(np.isnan(finding.outputs["output"]).all() for finding in result.findings)


def test_a_forward_pass_that_takes_gradients_can_be_watched():
    class Forces(torch.nn.Module):
        def forward(self, x):
            return torch.autograd.grad((x**3).sum(), x, create_graph=True)[0]

    context, _ = seeds_of(SEEDS, {"use": Forces(), "watch_gradients": True})
    incoming = _incoming_gradients({"use": "torch", "module": lambda x: x * 1})
    np.testing.assert_allclose(context.seed_outputs["gradient/x"], 6 * SEEDS * incoming, rtol=1e-6)


def _incoming_gradients(identity, seeds=SEEDS):
    return seeds_of(seeds, identity | {"watch_gradients": True})[0].seed_outputs["gradient/x"]


@pytest.mark.parametrize("batched", [True, False])
def test_incoming_gradients_differ_by_element_and_not_by_row_or_framework(batched):
    seeds = SEEDS.reshape(4, 3, 2)
    ours = _incoming_gradients({"use": "torch", "module": lambda x: x * 1}, seeds)
    assert (ours == ours[0]).all()
    assert ours[0, 0, 0] == 1
    assert len(np.unique(ours)) >= 5
    for model in (
        {"use": "torch", "module": lambda x: x * 1},
        {"use": "jax", "function": lambda x: x * 1},
        {"use": tf.function(lambda x: x * 1)},
    ):
        assert (_incoming_gradients(model | {"batched": batched}, seeds) == ours).all()


def test_watching_gradients_changes_no_output_of_a_tensorflow_function():
    @tf.function
    def loss(x):  # The optimiser merges the constants, and so loses the small one.
        return tf.math.log(1.0 - tf.sigmoid(40 * x) + 1e-12)

    context, _ = seeds_of(SEEDS + 0.4, {"use": loss, "watch_gradients": True})
    assert np.isinf(loss(SEEDS + 0.4)).all()
    assert np.isinf(context.seed_outputs["output"]).all()
