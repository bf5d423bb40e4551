import json
from pathlib import Path

import numpy as np
import pytest
import torch

from networks import TINY_BERT, WORDS, save_transformer
from support import fuzz, seeds_of
from tensorfuzz import ConfigError

TEXTS = ["the film was not very good", "bad", "a film"]
TINY_GPT = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 32, "initializer_range": 0.5}
TINY_T5 = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}


def outputs_of(model, texts=TEXTS):
    return seeds_of(texts, model)[0].seed_outputs


def causal():
    return save_transformer("gpt", "GPT2LMHeadModel", bos_token_id=0, eos_token_id=0, **TINY_GPT)


def written(model, tokenizer, text, count=16):
    tokens = tokenizer(text, return_tensors="pt")
    made = model.generate(**tokens, do_sample=False, max_new_tokens=count)[0]
    start = 0 if model.config.is_encoder_decoder else tokens["input_ids"].shape[1]
    return tokenizer.decode(made[start:], skip_special_tokens=True)


@torch.no_grad()
def test_padding_does_not_change_a_classifiers_logits_or_an_encoders_embedding():
    model, tokenizer = save_transformer("bert", "BertForSequenceClassification", **TINY_BERT)
    alone = [tokenizer(text, return_tensors="pt") for text in TEXTS]
    logits = [model(**tokens).logits[0] for tokens in alone]
    np.testing.assert_allclose(outputs_of("bert")["logits"], np.stack(logits), atol=1e-5)
    means = [model.bert(**tokens).last_hidden_state[0].mean(0) for tokens in alone]
    embedding = outputs_of({"path": "bert", "task": "encoder"})["embedding"]
    np.testing.assert_allclose(embedding, np.stack(means), atol=1e-5)


@torch.no_grad()
def test_a_causal_model_writes_greedily_whatever_its_own_settings():
    model, tokenizer = causal()
    Path("gpt/generation_config.json").write_text('{"do_sample": true, "eos_token_id": 0}')
    outputs = outputs_of({"path": "gpt", "layers": ["hidden_*"]})
    assert outputs["text"].tolist() == [written(model, tokenizer, text) for text in TEXTS]
    state = model.transformer(**tokenizer("bad", return_tensors="pt")).last_hidden_state[0, -1]
    np.testing.assert_allclose(outputs["state"][1], state, atol=1e-4)
    np.testing.assert_array_equal(outputs["hidden_1"], outputs["state"])


def test_a_model_with_an_encoder_and_a_decoder_writes_too():
    pair = save_transformer("t5", "T5ForConditionalGeneration", decoder_start_token_id=0, **TINY_T5)
    assert outputs_of("t5")["text"].tolist() == [written(*pair, text) for text in TEXTS]


@torch.no_grad()
@pytest.mark.parametrize(
    ("kind", "options"),
    [("T5ForConditionalGeneration", {"task": "encoder"}), ("T5EncoderModel", {})],
)
def test_the_encoder_of_such_a_model_runs_alone(kind, options):
    model, tokenizer = save_transformer("t5", kind, **TINY_T5)
    alone = [tokenizer(text, return_tensors="pt")["input_ids"] for text in TEXTS]
    means = [model.encoder(ids).last_hidden_state[0].mean(0) for ids in alone]
    embedding = outputs_of({"path": "t5", **options})["embedding"]
    np.testing.assert_allclose(embedding, np.stack(means), atol=1e-5)


def test_an_empty_text_and_one_past_the_context_both_run():
    causal()
    assert fuzz("gpt", ["", "good " * 100], executions=40).clean


def test_text_objectives_work_on_a_causal_model():
    model, tokenizer = causal()
    said = written(model, tokenizer, "bad", 4).split()
    unsaid = [word for word in WORDS[2:] if word not in said]
    objectives = {"blacklist": {"words": unsaid}, "repetition": {}}
    result = fuzz(
        {"path": "gpt", "max_new_tokens": 4},
        ["bad"],
        inputs={"text": {"max_length": 30}},
        objectives=objectives,
    )
    assert {finding.objective for finding in result.findings} == {"blacklist", "repetition"}
    for finding in result.findings:
        assert written(model, tokenizer, str(finding.inputs["text"]), 4) == finding.outputs["text"]


def test_a_bfloat16_generator_is_compared_by_its_text():
    causal()
    model = {"path": "gpt", "precision": "bfloat16", "max_new_tokens": 6}
    source = {"path": "gpt", "max_new_tokens": 6}
    result = fuzz(model, TEXTS, reference=source, executions=300, max_findings=2)
    assert result.findings
    assert all(each.outputs["text"] != each.reference["text"] for each in result.findings)


def test_weights_or_a_tokeniser_that_are_missing_are_not_made_up():
    save_transformer("bert", "BertModel", **TINY_BERT)
    with pytest.raises(ConfigError, match="lacks the weights 'classifier"):
        fuzz({"path": "bert", "task": "classifier"}, TEXTS)
    for file in Path("bert").glob("tokenizer*"):
        file.unlink()
    with pytest.raises(ConfigError, match="has no tokeniser"):
        fuzz("bert", TEXTS)


@torch.no_grad()
@pytest.mark.parametrize(
    ("kind", "weight"),
    [
        ("BertForMultipleChoice", "classifier.bias"),
        ("BertForNextSentencePrediction", "cls.seq_relationship.bias"),
        ("BertForPreTraining", "cls.seq_relationship.bias"),
        ("ElectraForPreTraining", "discriminator_predictions.dense_prediction.bias"),
        ("GPT2DoubleHeadsModel", "multiple_choice_head.summary.bias"),
    ],
)
def test_a_nan_in_any_head_is_found(kind, weight):
    model, tokenizer = save_transformer("model", kind, **TINY_GPT if "GPT" in kind else TINY_BERT)
    states = model.base_model(**tokenizer("bad", return_tensors="pt")).last_hidden_state
    np.testing.assert_allclose(outputs_of("model")["embedding"][1], states[0].mean(0), atol=1e-5)
    assert fuzz("model", TEXTS, executions=40).clean
    model.get_parameter(weight)[0] = np.nan
    model.save_pretrained("model")
    finding = fuzz("model", TEXTS, executions=20).findings[0]
    assert np.isnan(finding.outputs["head_logits"]).all()
    assert weight.removesuffix(".bias") in finding.cause


@pytest.mark.parametrize("architectures", [["BertForRanking"], ["Ranker"], None])
def test_a_head_that_cannot_be_run_is_no_clean_run_until_that_is_accepted(architectures):
    save_transformer("bert", "BertForSequenceClassification", **TINY_BERT)
    config = json.loads(Path("bert/config.json").read_text()) | {"architectures": architectures}
    Path("bert/config.json").write_text(json.dumps(config))
    result = fuzz("bert", TEXTS, executions=40)
    (reason,) = result.unchecked
    assert (result.clean, "'classifier.bias'" in reason) == (False, True)
    assert reason.endswith('task = "encoder".')
    assert fuzz({"path": "bert", "task": "encoder"}, TEXTS, executions=40).clean


@pytest.mark.parametrize("architectures", [["BertModel"], None])
def test_an_encoder_with_the_remains_of_its_pretraining_is_clean(architectures):
    save_transformer("bert", "BertForPreTraining", **TINY_BERT)
    config = json.loads(Path("bert/config.json").read_text()) | {"architectures": architectures}
    Path("bert/config.json").write_text(json.dumps(config))
    assert fuzz("bert", TEXTS, executions=40).clean


def test_code_that_comes_with_a_model_is_not_run():
    Path("custom").mkdir()
    Path("custom/own.py").write_text("open('ran', 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    Path("custom/config.json").write_text(json.dumps(config))
    with pytest.raises(ConfigError, match="allow_code"):
        fuzz("custom", TEXTS)
    assert not Path("ran").exists()


def test_a_hub_name_without_its_prefix_gets_a_hint():
    with pytest.raises(ConfigError, match="write hf://distilbert/distilgpt2"):
        fuzz("distilbert/distilgpt2", TEXTS)
