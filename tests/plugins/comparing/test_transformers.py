"""An export is held to what its Transformers source itself gives."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

import exports
from support import fuzz, seeds_of
from tensorfuzz import ConfigError

TEXTS = ["the cat sat on a mat", "who ran", "a dog ran in the park", "cat", "who sat"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({*" ".join(TEXTS).split()})]
TOKENS = ("input_ids", "attention_mask", "token_type_ids")
BERT = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
BERT |= {"num_hidden_layers": 1, "initializer_range": 0.3, "max_position_embeddings": 32}


def tokenizer():
    return transformers.BertTokenizer(
        vocab={w: n for n, w in enumerate(WORDS)}, model_max_length=32
    )


def tokens(*texts, **options):
    return dict(tokenizer()(*texts, **{"padding": True, "return_tensors": "pt"} | options))


def saved(name, **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    ids = {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    kind(kind.config_class(**ids, **settings or BERT)).save_pretrained("source")
    tokenizer().save_pretrained("source")
    return kind.from_pretrained("source", attn_implementation="eager").eval()


def exported(model, pick, names=TOKENS, outputs=None, length=None):
    """`pick` names the result's fields, or is a function of the result and the mask."""

    class Call(torch.nn.Module):
        def forward(self, *given):
            result = self.model(**dict(zip(names, given, strict=True)))
            return pick(result, given[1]) if callable(pick) else tuple(result[n] for n in pick)

    (call := Call()).model = model
    batch = tokens(TEXTS, **{"padding": "max_length", "max_length": length} if length else {})
    torch.onnx.export(
        call.eval(),
        tuple(batch[name.removeprefix("decoder_")] for name in names),
        "export.onnx",
        input_names=list(names),
        output_names=outputs or (None if callable(pick) else list(pick)),
        dynamic_axes={name: {0: "n"} if length else {0: "n", 1: "tokens"} for name in names},
        dynamo=False,
    )
    return "export.onnx"


def compare(model, seeds=TEXTS, reference="source", **settings):
    return exports.compare(model, seeds, reference=reference, **{"executions": 40} | settings)


def kinds(result):
    return {each.kind for each in result.findings}


GPT = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 32, "initializer_range": 0.3}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}


@pytest.mark.parametrize(
    ("name", "settings", "outputs", "names", "weight"),
    [
        ("BertModel", {}, ["last_hidden_state"], TOKENS, "encoder.layer.0.output.dense.weight"),
        ("BertForTokenClassification", {}, ["logits"], TOKENS, "classifier.weight"),
        (
            "BertForQuestionAnswering",
            {},
            ["start_logits", "end_logits"],
            TOKENS,
            "qa_outputs.weight",
        ),
        ("BertForMaskedLM", {}, ["logits"], TOKENS, "cls.predictions.transform.dense.weight"),
        ("GPT2LMHeadModel", GPT, ["logits"], TOKENS[:2], "transformer.h.0.mlp.c_fc.weight"),
        (
            *("T5ForConditionalGeneration", T5, ["logits"], (*TOKENS[:2], "decoder_input_ids")),
            "decoder.final_layer_norm.weight",
        ),
    ],
)
def test_every_head_is_held_to_its_own_outputs(name, settings, outputs, names, weight):
    model = saved(name, **settings)
    model.config.use_cache = False
    sound = compare(exported(model, outputs, names))
    assert sound.clean
    assert list(sound.measurements["budget"]["errors"]) == outputs
    model.get_parameter(weight).data[1] *= 1.1
    assert kinds(compare(exported(model, outputs, names), executions=8)) == {"defect"}


def test_an_export_that_cuts_its_tokens_and_their_mask_is_blamed_there():
    class Cutting(torch.nn.Module):
        def forward(self, input_ids, attention_mask):
            return self.whole(input_ids[:, :5], attention_mask[:, :5])

    (model := Cutting()).whole = saved("BertForSequenceClassification")
    model.whole.set_attn_implementation("sdpa")
    (finding,) = compare(exported(model, ["logits"], TOKENS[:2]), executions=8).findings
    assert "Slice" in finding.culprits[0]


def test_tags_in_another_order_are_no_set_of_boxes():
    model = saved("BertForTokenClassification", **BERT, num_labels=5)
    export = exported(model, lambda result, _: result.logits.flip(1), outputs=["logits"])
    assert "defect" in kinds(compare(export, executions=8))


@torch.no_grad()
def test_a_model_alone_gives_its_own_outputs_for_each_text():
    model = saved("BertForQuestionAnswering")
    outputs = seeds_of(TEXTS[1:2], "source")[0].seed_outputs
    for name in ("start_logits", "end_logits"):
        np.testing.assert_allclose(outputs[name], model(**tokens(TEXTS[1]))[name], atol=1e-5)


def test_an_encoder_is_compared_without_its_decoder_in_a_folder_or_live():
    model = saved("T5ForConditionalGeneration", **T5)
    export = exported(model.get_encoder(), ["last_hidden_state"], TOKENS[:2])
    assert [compare(export, reference=each).clean for each in ("source", model)] == [True, True]


def test_a_live_model_lends_its_tokeniser_and_keeps_its_cache_to_itself():
    model = saved("GPT2LMHeadModel", **GPT)
    assert compare(exported(model, ["logits"], TOKENS[:2]), reference=model).clean


def spans(result, mask):
    """Fused kernels give other values at the padding."""
    return tuple(
        torch.where(mask > 0, result[name], 7.0) for name in ("start_logits", "end_logits")
    )


def test_padded_positions_do_not_count():
    model, arrays = saved("BertForQuestionAnswering"), tokens(TEXTS, return_tensors="np")
    assert compare(exported(model, spans), arrays, executions=200).clean
    fixed = exported(model, spans, outputs=["start_logits", "end_logits"], length=12)
    assert compare(fixed).clean


def test_unnamed_outputs_that_have_swapped_places_do_not_pass():
    export = exported(saved("BertForQuestionAnswering"), lambda *given: spans(*given)[::-1])
    with pytest.raises(ConfigError, match=r"cannot be matched .* 'start_logits'"):
        compare(export)


def test_an_output_that_the_source_lacks_is_an_error_that_names_both():
    export = exported(saved("BertModel"), lambda result, _: result[0][:, 0], outputs=["first"])
    with pytest.raises(ConfigError, match=r"'first' \[16\] .* 'last_hidden_state' \[\d+, 16\]"):
        compare(export)


def test_an_export_that_leaves_out_a_part_of_a_head_is_refused():
    with pytest.raises(ConfigError, match="'end_logits'"):
        compare(exported(saved("BertForQuestionAnswering"), ["start_logits"]))


def mean(result, mask):
    return (result[0] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def as_a_sentence_model(pooling, *steps):
    parts = [{"path": f"{n}", "type": f"sentence_transformers.models.{n}"} for n in steps]
    Path("source/modules.json").write_text(json.dumps(parts))
    for name, settings in (("Pooling", pooling), ("Dense", {"in_features": 16, "out_features": 4})):
        Path("source", name).mkdir(exist_ok=True)
        Path("source", name, "config.json").write_text(json.dumps(settings))
    save_file({"linear.weight": (weight := torch.randn(4, 16))}, "source/Dense/model.safetensors")
    return weight


def test_a_sentence_model_pools_and_normalises_as_its_folder_says():
    model, unit = saved("BertModel"), torch.nn.functional.normalize
    as_a_sentence_model({"pooling_mode_mean_tokens": True}, "Transformer", "Pooling", "Normalize")
    names = ["sentence_embedding"]
    assert compare(exported(model, lambda *given: unit(mean(*given)), outputs=["embedding"])).clean
    assert kinds(compare(exported(model, mean, outputs=names), executions=8)) == {"defect"}
    with pytest.raises(ConfigError, match="cannot be matched"):
        compare(exported(model, mean, outputs=["embedding"]))


@torch.no_grad()
@pytest.mark.parametrize(
    ("mode", "pool"),
    [
        ("cls", lambda states: states[0]),
        ("max", lambda states: states.amax(0)),
        ("lasttoken", lambda states: states[-1]),
        ("mean_sqrt_len_tokens", lambda states: states.sum(0) / 2),
        ("weightedmean", lambda states: torch.tensor([0.1, 0.2, 0.3, 0.4]) @ states),
    ],
)
def test_each_pooling_leaves_the_padding_out(mode, pool):
    model = saved("BertModel")
    weight = as_a_sentence_model({"pooling_mode": mode}, "Pooling", "Dense")
    arrays = tokens(TEXTS[:2], return_tensors="np")
    given = seeds_of(arrays, "source")[0].seed_outputs["sentence_embedding"][1]
    expected = (weight @ pool(model(**tokens(TEXTS[1]))[0][0])).tanh()
    np.testing.assert_allclose(given, expected, atol=1e-5)


def test_a_sentence_model_with_an_unknown_step_is_not_clean():
    saved("BertModel")
    as_a_sentence_model({}, "Pooling", "WordWeights")
    (reason,) = fuzz("source", TEXTS, executions=20).unchecked
    assert "WordWeights" in reason


@pytest.mark.parametrize("columns", [("text", "text_pair"), ("query", "passage")])
def test_text_pairs_show_an_export_without_token_types(columns):
    model = saved("BertForSequenceClassification")
    rows = zip(TEXTS, TEXTS[::-1], strict=True)
    lines = [json.dumps(dict(zip(columns, row, strict=True)) | {"label": "yes"}) for row in rows]
    Path("pairs.jsonl").write_text("\n".join(lines))
    assert compare(exported(model, ["logits"]), "pairs.jsonl").clean
    assert kinds(compare(exported(model, ["logits"], TOKENS[:2]), "pairs.jsonl")) == {"defect"}


def test_a_source_that_is_stored_in_bfloat16_is_a_float32_reference():
    model = saved("BertForSequenceClassification").bfloat16()
    model.save_pretrained("source")
    result = compare(exported(model.float(), ["logits"]))
    assert result.clean
    assert result.measurements["budget"]["errors"]["logits"]["worst"] < 1e-5


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_attention_mask_stays_a_mask(side):
    masks = []

    def model(input_ids, attention_mask):
        masks.extend(attention_mask[:, :: -1 if side == "left" else 1].tolist())
        return 1.0 * (input_ids * attention_mask).sum(axis=1)

    arrays = tokens(TEXTS, return_tensors="np", padding_side=side)
    assert fuzz(model, arrays, objectives={"batch_dependence": {"enabled": False}}).clean
    assert all(mask[0] == 1 and mask == sorted(mask, reverse=True) for mask in masks)
    assert {*map(sum, masks)} == {*range(1, 9)}


def test_a_vision_model_takes_the_tensors_that_its_export_takes():
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=8, patch_size=4, **BERT)
    (model := transformers.ViTModel(config).eval()).save_pretrained("source")
    pixels = np.random.default_rng(0).random((4, 3, 8, 8), "f")
    axes = {"x": {0: "n"}}
    torch.onnx.export(
        model, torch.tensor(pixels), "v.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    assert compare("v.onnx", pixels).clean
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained("source")
    assert compare("v.onnx", pixels).clean
    assert compare("v.onnx", pixels.transpose(0, 2, 3, 1)).clean
