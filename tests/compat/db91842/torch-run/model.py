"""Every edge lies between two of the inputs' levels, so no rounding moves a row across one."""

import torch


class Attention(torch.nn.Module):
    def __init__(self, masked, ceiling):
        super().__init__()
        self.masked, self.ceiling = masked, ceiling
        self.scores = torch.nn.Linear(4, 4, bias=False)
        self.scores.weight.data = torch.arange(16.0).reshape(4, 4) / 8 - 1

    def forward(self, x):
        scores = self.scores(x).masked_fill(x < 0.28, self.masked)
        weights = torch.softmax(scores, dim=1)
        return {
            "pooled": (weights * x).sum(dim=1),
            "sqrt": torch.sqrt(self.ceiling - x[:, 0]),
            "log": torch.log(x[:, 1] + 1),
        }


model = Attention(masked=float("-inf"), ceiling=0.84)
fixed = Attention(masked=-30.0, ceiling=2.0)
