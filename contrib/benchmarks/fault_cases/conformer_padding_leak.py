"""A speech block masks its attention by `lengths` but not its convolution, so an utterance's
result changes with the padding that follows it. The seeds fill all 24 frames.

https://github.com/pytorch/audio/issues/4205
"""

from typing import Any

import numpy as np
import torch


class Block(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.project = torch.nn.Linear(4, 8)
        self.attend = torch.nn.MultiheadAttention(8, 2, batch_first=True)
        self.convolve = torch.nn.Conv1d(8, 8, 7, padding=3, groups=8)
        self.fixed = fixed

    def forward(self, frames: Any, lengths: Any) -> Any:
        real = (torch.arange(frames.shape[1]) < lengths[:, None])[..., None]
        x = self.project(frames)
        x = x + self.attend(x, x, x, key_padding_mask=~real[..., 0])[0]
        x = x + self.convolve((x * real if self.fixed else x).mT).mT
        return (x * real).sum(1) / lengths[:, None]


def settings(fixed: bool = False) -> dict[str, Any]:
    frames = np.random.default_rng(0).uniform(-1, 1, (16, 24, 4)).astype(np.float32)
    return {
        "model": Block(fixed),
        "seeds": {"frames": frames, "lengths": np.full(16, 24)},
        "inputs": {
            "frames": {"range": (-1, 1), "shape": ["time", 4], "lengths": "lengths"},
            "lengths": {"range": (4, 24)},
        },
    }


def witness() -> dict[str, Any]:
    frames = np.random.default_rng(1).uniform(-1, 1, (24, 4)).astype(np.float32)
    frames[10:] = 0
    return {"frames": frames, "lengths": np.int64(10)}


@torch.no_grad()
def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    frames, lengths = torch.tensor(row["frames"])[None], torch.tensor([int(row["lengths"])])
    model = Block(fixed).eval()
    return not torch.allclose(
        model(frames, lengths), model(frames[:, : lengths[0]], lengths), atol=1e-4
    )
