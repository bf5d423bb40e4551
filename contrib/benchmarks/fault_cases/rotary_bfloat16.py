"""Casting a model to bfloat16 also casts its rotary angles, so late positions are turned by
angles that are wrong by radians. Early ones are off by no more than rounding.

https://github.com/EleutherAI/gpt-neox/issues/1003
"""

from typing import Any

import numpy as np
import torch

WIDTH = 16


class Rotary(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        self.fixed = fixed

    def forward(self, query: Any, position: Any) -> Any:
        dtype = torch.float32 if self.fixed else query.dtype
        rates = (10000 ** -(torch.arange(0, WIDTH, 2) / WIDTH)).to(dtype)
        angle = position[:, None].to(dtype) * rates
        cos, sin = angle.cos(), angle.sin()
        first, second = query.chunk(2, -1)
        turned = torch.cat([first * cos - second * sin, first * sin + second * cos], -1)
        return turned.to(query.dtype)


def _seeds() -> Any:
    rng = np.random.default_rng(0)
    query = rng.normal(size=(16, WIDTH)).clip(-4, 4).astype(np.float32)
    return {"query": query, "position": rng.integers(0, 8, 16)}


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": {"use": "torch", "module": Rotary(fixed), "precision": "bfloat16"},
        "reference": Rotary(fixed),
        "seeds": _seeds(),
        "inputs": {"query": {"range": (-4, 4)}, "position": {"range": (0, 4095)}},
    }


def witness() -> dict[str, Any]:
    return {"query": _seeds()["query"][0], "position": np.int64(3001)}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    query, position = torch.tensor(row["query"])[None], torch.tensor(row["position"])[None]
    half, single = Rotary(fixed)(query.bfloat16(), position), Rotary(fixed)(query, position)
    return bool((half - single).abs().max() > 0.05 * query.abs().max())
