"""An RMS norm that squares in float16 overflows for a feature above 256, and then silently
returns zeros. The reference is the float32 model.

https://github.com/pytorch/pytorch/pull/133085
"""

from typing import Any

import numpy as np
import torch

WIDTH = 64


class Normed(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.project = torch.nn.Linear(WIDTH, WIDTH, bias=False)
        torch.nn.init.orthogonal_(self.project.weight, gain=12)
        self.fixed = fixed

    def forward(self, features: Any) -> Any:
        hidden = self.project(features)
        wide = hidden.float() if self.fixed else hidden
        return (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()).to(hidden.dtype)


def settings(fixed: bool = False) -> dict[str, Any]:
    features = np.random.default_rng(0).normal(size=(16, WIDTH)).clip(-4, 4).astype(np.float32)
    return {
        "model": {"use": "torch", "module": Normed(fixed), "precision": "float16"},
        "reference": Normed(fixed),
        "seeds": {"features": features},
        "inputs": {"features": {"range": (-4, 4)}},
    }


def witness() -> dict[str, Any]:
    weight = Normed(False).project.weight.detach()
    return {"features": 4 * weight[weight.abs().sum(1).argmax()].sign().numpy()}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    features = torch.tensor(row["features"])[None]
    half, single = Normed(fixed).half()(features.half()), Normed(fixed)(features)
    return bool((half - single).abs().max() > 0.1)
