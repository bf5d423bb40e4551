"""Language models under `run`."""

import numpy as np
import pytest
import torch
import transformers

import decoders
from decoders import PROMPTS, TINY, found
from support import fuzz, seeds_of
from tensorfuzz import ConfigError

IDS = {"input_ids": np.random.default_rng(0).integers(3, 320, (4, 12))}
LENGTHS = {
    "inputs": {"input_ids": {"range": (3, 319), "shape": ["tokens"]}},
    "axes": {"tokens": (8, 32)},
}


def phi(long_factors):
    torch.manual_seed(0)
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 24}
    config = transformers.Phi3Config(
        vocab_size=320,
        original_max_position_embeddings=24,
        rope_parameters=rope | {"short_factor": [1.0] * 8, "long_factor": long_factors},
        **TINY | {"num_hidden_layers": 1, "initializer_range": 0.2},
    )
    return transformers.Phi3ForCausalLM(config).eval()


def test_a_cache_that_goes_stale_at_a_rope_limit_is_found_by_default():
    result = fuzz(phi([4.0] * 8), IDS, executions=400, **LENGTHS)
    assert found(result) == {("defect", "decoding in steps")}
    assert result.findings[0].culprits == ("original_max_position_embeddings",)
    assert len(result.findings[0].inputs["input_ids"]) == 25
    assert fuzz(phi([1.0] * 8), IDS, executions=400, **LENGTHS).clean


@pytest.mark.parametrize(
    ("family", "changes", "precision"),
    [
        ("Llama", {}, "bfloat16"),
        ("Mistral", {"sliding_window": 6}, None),
        ("Mixtral", {"num_local_experts": 4}, None),
        ("Gemma2", {"sliding_window": 6, "head_dim": 16}, None),
    ],
)
def test_a_sound_cache_is_no_finding(family, changes, precision):
    decoders.save_source("model", family, **changes)
    model = {"path": "model", "precision": precision, "max_new_tokens": 2}
    result = fuzz(model, PROMPTS, executions=12)
    assert "cache" in result.plan.objectives
    assert result.clean, (found(result), result.unchecked)


@pytest.mark.parametrize(
    ("long_factor", "expected"), [(1.0, set()), (4.0, {("defect", "decoding in steps")})]
)
def test_a_quantised_models_cache_is_checked_in_its_twin(long_factor, expected):
    model = torch.ao.quantization.quantize_dynamic(phi([long_factor] * 8))
    result = fuzz(model, IDS, executions=100, **LENGTHS)
    assert (found(result), result.unchecked) == (expected, ())


def test_the_cache_is_checked_though_the_users_own_code_makes_the_tokens():
    def tokenise(x):
        return {"input_ids": (x * 300).astype(np.int64)}

    assert fuzz({"use": phi([1.0] * 8), "preprocess": tokenise}, executions=10).clean
    assert fuzz({"use": phi([4.0] * 8), "preprocess": tokenise}, executions=10).findings


def test_a_seed_that_was_passed_over_and_fails_is_no_sign_of_state():
    seeds = {"input_ids": np.random.default_rng(0).integers(3, 320, (40, 30))}
    result = fuzz(phi([4.0] * 8), seeds, executions=80)
    assert found(result) == {("defect", "decoding in steps")}


def test_cache_needs_a_decoder():
    with pytest.raises(ConfigError, match="needs a decoder"):
        fuzz(lambda x: x, objectives=["cache"])


@torch.no_grad()
def test_an_export_writes_what_its_source_writes_and_is_steered_to_a_word(llama):
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama.source)
    export = {"path": decoders.with_files_of(llama.source, llama.exact), "max_new_tokens": 4}
    expected = []
    for ids in (tokenizer(each, return_tensors="pt")["input_ids"] for each in PROMPTS):
        made = llama.model.generate(ids, do_sample=False, max_new_tokens=4)
        expected.append(tokenizer.decode(made[0, ids.shape[1] :]))
    assert seeds_of(PROMPTS, export, executions=4)[0].seed_outputs["text"].tolist() == expected

    objectives = {"blacklist": {"words": ["and"]}, "cache": {"enabled": False}}
    result = fuzz(export, PROMPTS, executions=400, objectives=objectives, max_findings=1)
    assert "and" in str(result.findings[0].outputs["text"]).lower()


def test_a_nan_in_the_logits_is_found_though_the_text_shows_none(llama):
    broken = decoders.save_source("source", num_hidden_layers=1)
    with torch.no_grad():
        broken.model.embed_tokens.weight[80] = torch.nan  # The token "o".
    export = decoders.with_files_of("source", decoders.export(broken, "broken.onnx"))
    result = fuzz({"path": export, "max_new_tokens": 1}, ["The cat", "Dear"], executions=100)
    assert [each.objective for each in result.findings] == ["nonfinite"]
