"""A mean cross_entropy is 0/0 when every label is the ignore index. A valid label is -100 or a
class, which no range can say.

https://github.com/pytorch/pytorch/issues/70348
"""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

TOKENS, CLASSES, IGNORE = 16, 10, -100


class Loss(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        self.fixed = fixed

    def forward(self, logits: Any, labels: Any) -> Any:
        logits, labels = logits.flatten(0, 1), labels.flatten()
        if self.fixed:
            counted = (labels != IGNORE).sum().clamp(min=1)
            return functional.cross_entropy(logits, labels, reduction="sum") / counted
        return functional.cross_entropy(logits, labels)


def _seeds() -> Any:
    rng = np.random.default_rng(0)
    labels = rng.integers(0, CLASSES, (16, TOKENS))
    labels[np.arange(TOKENS) < rng.integers(2, 9, (16, 1))] = IGNORE
    return {"logits": rng.normal(size=(16, TOKENS, CLASSES)).astype(np.float32), "labels": labels}


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": Loss(fixed),
        "seeds": _seeds(),
        "inputs": {
            "logits": {"range": (-10, 10)},
            "labels": {"choices": [IGNORE, *range(CLASSES)]},
        },
    }


def witness() -> dict[str, Any]:
    return {"logits": _seeds()["logits"][0], "labels": np.full(TOKENS, IGNORE)}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    return not bool(Loss(fixed)(**{k: torch.tensor(v)[None] for k, v in row.items()}).isfinite())
