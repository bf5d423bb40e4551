"""Its many weights make the search save on watching it. Its edge lies between two levels."""

import torch


class Large(torch.nn.Module):
    def __init__(self, ceiling):
        super().__init__()
        self.ceiling, self.table = ceiling, torch.nn.Parameter(torch.ones(2_500_000))

    def forward(self, x):
        root = torch.sqrt(self.ceiling - x[:, 0])
        return {"root": root, "gated": torch.where(x[:, 1] > 2, self.table[0], x[:, 1])}


model, fixed = Large(ceiling=0.84), Large(ceiling=2.0)
