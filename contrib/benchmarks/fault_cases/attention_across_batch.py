"""MultiheadAttention without batch_first attends across the batch, so a row's result depends on
its batch mates. No row fails alone: here a row fails if its result differs beside another.

https://github.com/om-ai-lab/OmDet/issues/19
"""

from typing import Any

import numpy as np
import torch


class Block(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.attention = torch.nn.MultiheadAttention(8, 2, batch_first=fixed)

    def forward(self, tokens: Any) -> Any:
        return (tokens + self.attention(tokens, tokens, tokens, need_weights=False)[0]).mean(1)


def _tokens(seed: Any) -> Any:
    return np.random.default_rng(seed).normal(size=(1, 6, 8)).clip(-4, 4).astype(np.float32)


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": Block(fixed),
        "seeds": {"tokens": _tokens(0)},
        "inputs": {"tokens": {"range": (-4, 4)}},
        "objectives": ["batch_dependence"],
    }


def witness() -> dict[str, Any]:
    return {"tokens": _tokens(1)[0]}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    block, alone = Block(fixed).eval(), torch.tensor(row["tokens"])[None]
    together = block(torch.cat([alone, torch.tensor(_tokens(9))]))
    return not torch.allclose(block(alone)[0], together[0], atol=1e-3)
