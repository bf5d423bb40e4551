"""The zoo's language models: tiny random configs of real families, and the defects for each.

Rows have 256 weights, the least to which K-quants apply.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorfuzz import Array

PROMPTS = [
    "The ferry leaves the harbour at seven, and reaches the island a little before noon.",
    "Knead the dough for ten minutes, cover it with a cloth, and let it rise in a warm place.",
    "A binary search halves the range at each step, so 20 steps are enough for a million items.",
    "Why does the moon look larger near the horizon? Nobody's quite sure, but there are theories.",
]
_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_VOCABULARY, _WIDTH = 384, 256
_SHARED = {
    "vocab_size": _VOCABULARY,
    "hidden_size": _WIDTH,
    "intermediate_size": _WIDTH,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 10_000.0,
    "short_factor": [1.0] * 32,
    "long_factor": np.linspace(1, 2, 32).tolist(),
    "original_max_position_embeddings": 256,
}

Tensors = dict[str, Array]


class Defect(NamedTuple):
    culprit: str
    """What a finding must name."""
    plant: Callable[[Tensors, dict[str, Any]], object]
    """It changes a float32 file's tensors or metadata."""


def _setting(key: str, value: float | None) -> Defect:
    return Defect(key, lambda tensors, metadata: metadata.update({key: value}))


def _edited(name: str, edit: Callable[[Array], Array]) -> Defect:
    return Defect(name, lambda tensors, metadata: tensors.update({name: edit(tensors[name])}))


def _dropped(name: str, in_the_source: str) -> Defect:
    return Defect(in_the_source, lambda tensors, metadata: tensors.pop(name))


def _copied(name: str, other: str) -> Defect:
    return Defect(name, lambda tensors, metadata: tensors.update({name: tensors[other]}))


def _swapped(name: str, a: int, b: int) -> Defect:
    order = {a: b, b: a}
    return _edited(name, lambda values: values[[order.get(n, n) for n in range(len(values))]])


def _with_a_hole(values: Array) -> Array:
    values = values.copy()
    values[40, 64:96] = 0
    return values


class Family(NamedTuple):
    config: dict[str, Any]
    defects: dict[str, Defect]


FAMILIES = {
    "llama": Family(
        {"rms_norm_eps": 1e-5},
        {
            "scaled tensor": _edited("blk.1.ffn_up.weight", lambda values: 1.03 * values),
            "zeroed block": _edited("blk.2.ffn_down.weight", _with_a_hole),
            "swapped embedding rows": _swapped("token_embd.weight", 300, 301),
            "swapped output rows": _swapped("output.weight", 300, 301),
            "duplicated tensor": _copied("blk.2.attn_v.weight", "blk.1.attn_v.weight"),
            "transposed tensor": _edited("blk.1.attn_output.weight", np.transpose),
            "epsilon": _setting("llama.attention.layer_norm_rms_epsilon", 1e-6),
        },
    ),
    "qwen2": Family(
        {"tie_word_embeddings": True},
        {
            "dropped bias": _dropped("blk.1.attn_v.bias", "layers.1.self_attn.v_proj.bias"),
            "zeroed bias": _edited("blk.1.attn_q.bias", np.zeros_like),
            "swapped embedding rows": _swapped("token_embd.weight", 300, 301),
            "rope base": _setting("qwen2.rope.freq_base", 1e6),
        },
    ),
    "gemma3_text": Family(
        # The sixth layer is the first that sees past the window.
        {"num_hidden_layers": 6, "head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": 96},
        {
            "dropped window": _setting("gemma3.attention.sliding_window", None),
            "wrong window": _setting("gemma3.attention.sliding_window", 97),
            "norm without its one": _edited("blk.1.ffn_norm.weight", lambda values: values - 1),
            "epsilon": _setting("gemma3.attention.layer_norm_rms_epsilon", 1e-5),
        },
    ),
    "mixtral": Family(
        {"num_local_experts": 4, "num_experts_per_tok": 2},
        {
            "swapped experts": _swapped("blk.1.ffn_up_exps.weight", 0, 3),
            "experts used": _setting("llama.expert_used_count", 1),
            "scaled expert": _edited(
                "blk.2.ffn_down_exps.weight", lambda v: v * np.reshape([1, 1, 1.05, 1], (4, 1, 1))
            ),
        },
    ),
    "qwen2_moe": Family(
        {
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": _WIDTH,
            "shared_expert_intermediate_size": _WIDTH,
        },
        {
            "swapped router rows": _swapped("blk.1.ffn_gate_inp.weight", 1, 2),
            "experts used": _setting("qwen2moe.expert_used_count", 3),
        },
    ),
    "gpt2": Family(
        {"n_ctx": 512},
        {
            "swapped positions": _swapped("position_embd.weight", 200, 201),
            "scaled tensor": _edited("blk.1.attn_qkv.weight", lambda values: 0.95 * values),
        },
    ),
    "phi3": Family(
        {"rope_parameters": _LONG_ROPE, "original_max_position_embeddings": 256},
        {
            # The source has no such tensor, so only the first layer that reads it can be named.
            "long rope factors": _edited("rope_factors_long.weight", np.ones_like)._replace(
                culprit="in layer 0"
            ),
            "swapped gate and up": _edited("blk.1.ffn_up.weight", lambda v: np.roll(v, _WIDTH, 0)),
        },
    ),
}


def save_source(family: str, folder: Path) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **_SHARED | FAMILIES[family].config)
    model = AutoModelForCausalLM.from_config(config)
    # Fresh biases are 0, norms are 1 and attention is flat, which would hide most defects.
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.data += 0.2 * torch.randn_like(weight)
        elif "embed" not in name:
            weight.data.normal_(0, _WIDTH**-0.5)
    model.save_pretrained(folder)
    _tokeniser().save_pretrained(folder)
    # For Phi-3 the converter takes any other class to mean SentencePiece.
    settings = json.loads((file := folder / "tokenizer_config.json").read_text())
    file.write_text(json.dumps(settings | {"tokenizer_class": "GPT2Tokenizer"}))


def _tokeniser() -> Any:
    """It splits words as GPT-2's does."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=_VOCABULARY,
        special_tokens=_SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pieces.train_from_iterator(PROMPTS, trainer)
    pad, start, end = _SPECIAL
    return PreTrainedTokenizerFast(
        tokenizer_object=pieces,
        pad_token=pad,
        bos_token=start,
        eos_token=end,
        chat_template=_TEMPLATE,
    )
