"""nn.TransformerEncoderLayer gives NaN at inference when the padding mask hides every token.

https://github.com/pytorch/pytorch/issues/26098
"""

from typing import Any

import numpy as np
import torch

TOKENS, WIDTH = 24, 16


class Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.TransformerEncoderLayer(WIDTH, 2, 32, 0.0, batch_first=True)
        self.fixed = fixed

    def forward(self, tokens: Any, padding: Any) -> Any:
        if self.fixed:
            padding = padding & ~padding.all(dim=1, keepdim=True)
        return self.layer(tokens, src_key_padding_mask=padding)[:, 0]


def _seeds() -> Any:
    rng = np.random.default_rng(0)
    tokens = rng.normal(size=(16, TOKENS, WIDTH)).clip(-4, 4).astype(np.float32)
    return {"tokens": tokens, "padding": np.arange(TOKENS) >= rng.integers(8, TOKENS, (16, 1))}


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": Encoder(fixed),
        "seeds": _seeds(),
        "inputs": {"tokens": {"range": (-4, 4)}, "padding": {"range": (0, 1)}},
    }


def witness() -> dict[str, Any]:
    return {"tokens": _seeds()["tokens"][0], "padding": np.ones(TOKENS, bool)}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    with torch.no_grad():
        out = Encoder(fixed).eval()(**{k: torch.tensor(v)[None] for k, v in row.items()})
    return not bool(out.isfinite().all())
