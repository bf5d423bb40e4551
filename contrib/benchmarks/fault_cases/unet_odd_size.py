"""A U-Net crashes when it joins a skip connection, if a side of the image is no multiple of 4.
Height and width (a row's axes 1 and 2) may each be from 8 to 64.

https://github.com/qubvel-org/segmentation_models.pytorch/issues/57
"""

from typing import Any

import numpy as np
import torch
from torch.nn import functional


class UNet(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.down = torch.nn.ModuleList(torch.nn.Conv2d(c, 4, 3, 2, 1) for c in (1, 4))
        self.up = torch.nn.ModuleList(torch.nn.Conv2d(c, 4, 3, 1, 1) for c in (8, 5))
        self.fixed = fixed

    def forward(self, image: Any) -> Any:
        x, skips = image, []
        for layer in self.down:
            skips.append(x)
            x = layer(x).relu()
        for layer in self.up:
            skip = skips.pop()
            x = (
                functional.interpolate(x, skip.shape[2:])
                if self.fixed
                else functional.interpolate(x, scale_factor=2)
            )
            x = layer(torch.cat([x, skip], 1))
        return x


def settings(fixed: bool = False) -> dict[str, Any]:
    images = np.random.default_rng(0).random((16, 1, 16, 16), np.float32)
    return {
        "model": UNet(fixed),
        "seeds": {"image": images},
        "inputs": {"image": {"range": (0, 1), "shape": [1, "height", "width"]}},
        "axes": {"height": (8, 64), "width": (8, 64)},
    }


def witness() -> dict[str, Any]:
    return {"image": np.random.default_rng(1).random((1, 16, 18), np.float32)}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    try:
        UNet(fixed)(torch.tensor(row["image"])[None])
    except RuntimeError:
        return True
    return False
