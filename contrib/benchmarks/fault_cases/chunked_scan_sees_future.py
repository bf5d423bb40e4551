"""A recurrence that is computed in chunks of 16 passes state between them over the wrong axis, so
once there are several chunks, later tokens change earlier outputs. A row is 4 to 64 tokens.

https://github.com/huggingface/transformers/issues/47475
"""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

CHUNK = 16


class ChunkedScan(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embed = torch.nn.Embedding(32, 8)
        self.head = torch.nn.Linear(8, 8)
        self.fixed = fixed

    def forward(self, input_ids: Any) -> Any:
        length = input_ids.shape[1]
        x = functional.pad(self.embed(input_ids), (0, 0, 0, -length % CHUNK)).unflatten(
            1, (-1, CHUNK)
        )
        within = x.cumsum(2)
        earlier = torch.ones(x.shape[1], x.shape[1]).tril(-1)
        carried = (earlier if self.fixed else earlier.T) @ within[:, :, -1]
        return self.head((within + carried[:, :, None]).flatten(1, 2)[:, :length] / CHUNK)


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": ChunkedScan(fixed),
        "seeds": {"input_ids": np.random.default_rng(0).integers(0, 32, (16, 12))},
        "inputs": {"input_ids": {"range": (0, 31), "shape": ["tokens"]}},
        "axes": {"tokens": (4, 64)},
        "objectives": {"causality": {"axis": "tokens"}},
    }


def witness() -> dict[str, Any]:
    return {"input_ids": np.random.default_rng(1).integers(0, 32, 24)}


@torch.no_grad()
def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    batch, model = torch.tensor(row["input_ids"])[None], ChunkedScan(fixed)
    return not torch.allclose(model(batch)[:, :-1], model(batch[:, :-1]), atol=1e-4)
