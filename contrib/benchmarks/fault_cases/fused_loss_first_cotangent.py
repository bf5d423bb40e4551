"""A fused cross entropy with one loss for each token scales every token's gradient by the first
incoming gradient only. The losses are right. The gradients are right only while all the tokens
weigh the same, as they do in a plain sum or mean. Here the layer is tested by itself, against
PyTorch's, and `fails` weighs each token by 1 + its label.

Every input fails under such weights, so the seeds pass only with `weighted=False`.

https://github.com/linkedin/Liger-Kernel/issues/968
"""

from typing import Any

import numpy as np
import torch
from torch.nn import functional


class _Fused(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, logits: Any, labels: Any, fixed: bool) -> Any:
        ctx.save_for_backward(logits.softmax(-1) - functional.one_hot(labels, logits.shape[-1]))
        ctx.fixed = fixed
        return logits.logsumexp(-1) - logits.gather(-1, labels[..., None])[..., 0]

    @staticmethod
    def backward(ctx: Any, incoming: Any) -> Any:
        scale = incoming[..., None] if ctx.fixed else incoming.flatten()[0]
        return ctx.saved_tensors[0] * scale, None, None


class FusedLoss(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        self.fixed = fixed

    def forward(self, logits: Any, labels: Any) -> Any:
        return _Fused.apply(logits, labels, self.fixed)


class PlainLoss(torch.nn.Module):  # type: ignore[misc]
    def forward(self, logits: Any, labels: Any) -> Any:
        return functional.cross_entropy(logits.mT, labels, reduction="none")


def _tokens() -> Any:
    rng = np.random.default_rng(0)
    return {
        "logits": rng.normal(size=(16, 6, 5)).astype(np.float32),
        "labels": rng.integers(0, 5, (16, 6)),
    }


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": {"use": "torch", "module": FusedLoss(fixed), "watch_gradients": True},
        "reference": {"use": "torch", "module": PlainLoss(), "watch_gradients": True},
        "seeds": _tokens(),
        "inputs": {"logits": {"range": (-10, 10)}, "labels": {"range": (0, 4)}},
    }


def witness() -> dict[str, Any]:
    return {name: column[0] for name, column in _tokens().items()}


def fails(row: dict[str, Any], fixed: bool = False, weighted: bool = True) -> bool:
    logits = torch.tensor(row["logits"][None], requires_grad=True)
    labels = torch.tensor(row["labels"][None])
    weights = 1.0 + labels * weighted
    fused, plain = (
        torch.autograd.grad(loss(logits, labels), logits, weights)[0]
        for loss in (FusedLoss(fixed), PlainLoss())
    )
    return not torch.allclose(fused, plain, atol=1e-4)
