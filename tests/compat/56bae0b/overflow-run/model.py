"""The norm's squares pass float16's end, though not on the seeds. It then gives zeros."""

import torch
from torch import nn


class Norm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1)


class ScaledNorm(nn.Module):
    def forward(self, x):
        return x / 16 * torch.rsqrt((x / 16 * (x / 16)).mean(-1, keepdim=True) + 1 / 256)


def network(norm):
    first, last = nn.Linear(4, 4, bias=False), nn.Linear(4, 3, bias=False)
    first.weight.data = 80 * (1 + torch.eye(4))
    last.weight.data = torch.arange(1.0, 13).reshape(3, 4) / 8
    return nn.Sequential(first, norm, last)


model, fixed = network(Norm()), network(ScaledNorm())
