"""A controller in PyTorch that picks its gain with torch.where. The gain for one operating mode,
which six windows on mixed sensor readings define, has the wrong sign in the rewritten version."""

from typing import Any

import numpy as np
import torch

_MIX = torch.tensor(np.random.default_rng(13).normal(0, 1, (12, 6)) / 3, dtype=torch.float32)
_POINT = np.random.default_rng(14).uniform(-0.7, 0.7, 12).astype("float32")
_CENTRE = torch.tensor(_POINT) @ _MIX


class Controller(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, gain: Any) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, sensors: Any) -> Any:
        mixed = sensors @ _MIX
        mode = ((mixed > _CENTRE - 0.05) & (mixed < _CENTRE + 0.05)).all(dim=1)
        return torch.where(mode, self.gain, 1.0) * (2 + torch.tanh(sensors.sum(dim=1)))


def settings(fixed: bool = False) -> dict[str, Any]:
    seeds = np.random.default_rng(0).uniform(-1, 1, (8, 12)).astype("float32")
    return {
        "model": Controller(0.5 if fixed else -0.5),
        "reference": Controller(0.5),
        "seeds": {"sensors": seeds},
        "inputs": {"sensors": {"range": (-1, 1)}},
    }


def witness() -> dict[str, Any]:
    return {"sensors": _POINT}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    x = torch.tensor(row["sensors"][None])
    return not torch.allclose(Controller(0.5 if fixed else -0.5)(x), Controller(0.5)(x))
