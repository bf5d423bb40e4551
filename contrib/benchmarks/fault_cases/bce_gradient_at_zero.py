"""The usual stable form of binary cross-entropy has the right value everywhere, but its kinks give
a wrong, finite gradient at a logit of exactly 0. The reference is PyTorch's own loss.

https://github.com/pytorch/pytorch/pull/2195
"""

from typing import Any

import numpy as np
import torch
from torch.nn import functional


class Loss(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, form: Any) -> None:
        super().__init__()
        self.form = form

    def forward(self, logits: Any, targets: Any) -> Any:
        if self.form == "library":
            return functional.binary_cross_entropy_with_logits(
                logits, targets, reduction="none"
            ).sum(1)
        if self.form == "smooth":
            return (functional.softplus(logits) - logits * targets).sum(1)
        return (logits.relu() - logits * targets + (-logits.abs()).exp().log1p()).sum(1)


def _seeds() -> Any:
    rng = np.random.default_rng(0)
    return {
        "logits": rng.normal(0, 2, (16, 8)).astype(np.float32),
        "targets": rng.integers(0, 2, (16, 8)).astype(np.float32),
    }


def settings(fixed: bool = False) -> dict[str, Any]:
    form = "smooth" if fixed else "kinked"
    return {
        "model": {"use": "torch", "module": Loss(form), "watch_gradients": True},
        "reference": {"use": "torch", "module": Loss("library"), "watch_gradients": True},
        "seeds": _seeds(),
        "inputs": {"logits": {"range": (-10, 10)}},
    }


def witness() -> dict[str, Any]:
    row = {name: column[0] for name, column in _seeds().items()}
    row["logits"][3] = 0
    return row


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    logits, targets = (
        torch.tensor(row["logits"])[None].requires_grad_(),
        torch.tensor(row["targets"]),
    )
    Loss("smooth" if fixed else "kinked")(logits, targets[None]).backward()
    return not torch.allclose(logits.grad, logits.sigmoid() - targets, atol=1e-3)
