"""Phi-3 changes its rotary frequencies once a sequence passes its original context, here 48 tokens.
Keys that were cached before then keep the old ones, so a cached step differs from the full pass.
A row is 8 to 64 tokens. The repaired model has one set of frequencies.

https://github.com/huggingface/transformers/pull/33129
"""

from typing import Any

import numpy as np
import torch
import transformers

CONTEXT = 48


def _language_model(fixed: bool) -> Any:
    torch.manual_seed(0)
    long_factors = [1.0] * 4 if fixed else [1.1, 2.0, 4.0, 8.0]
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": CONTEXT}
    config = transformers.Phi3Config(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.3,
        max_position_embeddings=128,
        original_max_position_embeddings=CONTEXT,
        rope_parameters=rope | {"short_factor": [1.0] * 4, "long_factor": long_factors},
        pad_token_id=0,
        eos_token_id=2,
    )
    return transformers.Phi3ForCausalLM(config).eval()


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": _language_model(fixed),
        "seeds": {"input_ids": np.random.default_rng(0).integers(3, 32, (16, 12))},
        "inputs": {"input_ids": {"range": (3, 31), "shape": ["tokens"]}},
        "axes": {"tokens": (8, 64)},
        "objectives": ["cache"],
    }


def witness() -> dict[str, Any]:
    return {"input_ids": np.random.default_rng(1).integers(3, 32, CONTEXT + 1)}


@torch.no_grad()
def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    model, ids = _language_model(fixed), torch.tensor(row["input_ids"])[None]
    cache = transformers.DynamicCache()
    steps = [model(token, past_key_values=cache).logits for token in ids.split(1, dim=1)]
    return not torch.allclose(
        steps[-1][:, -1], model(ids, use_cache=False).logits[:, -1], atol=1e-3
    )
