"""A mixture of 48 experts whose copy has one expert's weights transposed. The router picks that
expert for no seed and for next to no random input, and the two models agree exactly elsewhere."""

from typing import Any

import numpy as np
import torch

_rng = np.random.default_rng(3)
_ROUTER = torch.tensor(_rng.normal(0, 1, (64, 48)) / 8, dtype=torch.float32)
_EXPERTS = torch.tensor(_rng.normal(0, 1, (48, 64, 64)) / 8, dtype=torch.float32)
_BIAS = -torch.tensor(_rng.permutation(48) / 16, dtype=torch.float32)
_RARE = int(_BIAS.argmin())


class Mixture(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, broken: Any) -> None:
        super().__init__()
        experts = _EXPERTS.clone()
        if broken:
            experts[_RARE] = _EXPERTS[_RARE].T
        self.experts = torch.nn.Parameter(experts)

    def forward(self, x: Any) -> Any:
        chosen = (torch.tanh(x) @ _ROUTER + _BIAS).argmax(dim=1)
        return torch.bmm(x[:, None], self.experts[chosen])[:, 0, :8]


def settings(fixed: bool = False) -> dict[str, Any]:
    seeds = np.random.default_rng(0).normal(0, 0.2, (8, 64)).clip(-0.8, 0.8).astype("float32")
    return {
        "model": Mixture(not fixed),
        "reference": Mixture(False),
        "seeds": {"x": seeds},
        "inputs": {"x": {"range": (-0.8, 0.8)}},
    }


def witness() -> dict[str, Any]:
    return {"x": 0.8 * np.sign(_ROUTER[:, _RARE].numpy())}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    x = torch.tensor(row["x"][None])
    return not torch.allclose(Mixture(not fixed)(x), Mixture(False)(x), atol=1e-3)
