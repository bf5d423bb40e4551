"""A matrix square root built on linalg.eigh has a NaN gradient where two eigenvalues are equal.

https://github.com/PythonOT/POT/issues/773
"""

from typing import Any

import numpy as np
import torch

POINTS, WIDTH = 12, 4


class CovarianceRoot(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        self.fixed = fixed

    def forward(self, points: Any) -> Any:
        eye = torch.eye(WIDTH)
        centred = points - points.mean(1, keepdim=True)
        covariance = centred.mT @ centred / POINTS + 0.01 * eye
        if self.fixed:  # Newton-Schulz steps need no eigenvectors.
            size = covariance.square().sum((1, 2), keepdim=True).sqrt()
            root, inverse = covariance / size, eye.expand_as(covariance)
            for _ in range(16):
                step = (3 * eye - inverse @ root) / 2
                root, inverse = root @ step, step @ inverse
            return root * size.sqrt()
        values, vectors = torch.linalg.eigh(covariance)
        return (vectors * values.sqrt()[:, None]) @ vectors.mT


def settings(fixed: bool = False) -> dict[str, Any]:
    points = np.random.default_rng(0).normal(size=(16, POINTS, WIDTH)).clip(-4, 4)
    return {
        "model": {"use": "torch", "module": CovarianceRoot(fixed), "watch_gradients": True},
        "seeds": {"points": points.astype(np.float32)},
        "inputs": {"points": {"range": (-4, 4), "max_change": 1}},
    }


def witness() -> dict[str, Any]:
    """A seed whitened, then nudged until rounding makes two eigenvalues equal."""
    rng = np.random.default_rng(0)
    for seed in settings()["seeds"]["points"]:
        left, sizes, right = np.linalg.svd((seed - seed.mean(0)).astype(float), full_matrices=False)
        whitened = sizes.mean() * left @ right + seed.mean(0)
        for _ in range(300):
            row = {"points": (whitened + rng.normal(0, 1e-7, seed.shape)).astype(np.float32)}
            if abs(row["points"] - seed).max() <= 1 and fails(row):
                return row
    raise LookupError("no witness on this machine")


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    points = torch.tensor(row["points"])[None].requires_grad_()
    CovarianceRoot(fixed)(points).sum().backward()
    return not bool(points.grad.isfinite().all())
