"""Compiled, a nearest resize by 1.1 takes other pixels than eager does, along a side so short that
its length stays the same. Height and width (a row's axes 1 and 2) may each be from 8 to 64.

https://github.com/pytorch/pytorch/issues/198201
"""

import functools
from typing import Any

import numpy as np
import torch
from torch.nn import functional


class Enlarge(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(1.5))
        self.fixed = fixed

    def forward(self, image: Any) -> Any:
        if self.fixed:
            return functional.interpolate(image * self.gain, scale_factor=2).tanh()
        return functional.interpolate(image * self.gain, scale_factor=1.1).tanh()


@functools.cache
def _compiled(fixed: bool) -> Any:
    return torch.compile(Enlarge(fixed), dynamic=True)


def settings(fixed: bool = False) -> dict[str, Any]:
    images = np.random.default_rng(0).random((16, 1, 32, 32), np.float32)
    return {
        "model": _compiled(fixed),
        "reference": Enlarge(fixed),
        "seeds": {"image": images},
        "inputs": {"image": {"range": (0, 1), "shape": [1, "height", "width"]}},
        "axes": {"height": (8, 64), "width": (8, 64)},
    }


def witness() -> dict[str, Any]:
    return {"image": np.random.default_rng(1).random((1, 9, 32), np.float32)}


@torch.no_grad()
def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    batch = torch.tensor(row["image"])[None]
    return not torch.allclose(_compiled(fixed)(batch), Enlarge(fixed)(batch), atol=1e-4)
