"""Twelve residual blocks, three of which break in float16 on inputs far from the seeds.

All is finite in float32, and on the seeds in float16. `Norm` goes wrong silently; `Gate` and
`Attend` give NaN. The faults are independent, so repairing one leaves the others.
"""

from typing import Any

import numpy as np
import torch
from torch import nn

WIDTH, LOW, HIGH = 32, -8.0, 8.0


class Plain(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Any) -> Any:
        return x + 0.2 * self.down(torch.tanh(self.up(x) / 4))


class Norm(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Any) -> Any:
        wide = 14 * self.project(x)
        return x + wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + 1e-2)


class Gate(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Any) -> Any:
        odds = torch.exp(0.6 * self.project(x))
        return x + odds / (1 + odds)


class Attend(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Any) -> Any:
        scores = (20 * self.query(x)) * (20 * self.key(x))
        return x + torch.softmax(scores / 20_000, -1)


def build(random_seed: Any = 0, places: Any = (2, 6, 9)) -> Any:
    """`places` are the positions of Norm, Gate and Attend."""
    torch.manual_seed(random_seed)
    traps = dict(zip(places, (Norm, Gate, Attend), strict=False))
    return nn.Sequential(*(traps.get(at, Plain)() for at in range(12))).eval()


def seeds() -> Any:
    return np.random.default_rng(0).normal(size=(16, WIDTH)).astype(np.float32)


model = build()
