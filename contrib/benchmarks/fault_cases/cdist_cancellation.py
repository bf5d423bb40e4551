"""With over 25 points cdist expands the square, and cancellation silently ruins the distance
between close points that lie far from the origin. The reference is the same call in float64.

https://github.com/pytorch/pytorch/issues/42479
"""

from typing import Any

import numpy as np
import torch

POINTS = 26


class Distances(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        self.mode = (
            "donot_use_mm_for_euclid_dist" if fixed else "use_mm_for_euclid_dist_if_necessary"
        )

    def forward(self, queries: Any, keys: Any) -> Any:
        return torch.cdist(queries, keys, compute_mode=self.mode)


def _seeds() -> Any:
    points = np.random.default_rng(0).normal(0, 10, (2, 16, POINTS, 3)).astype(np.float32)
    return {"queries": points[0], "keys": points[1]}


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": Distances(fixed),
        "reference": {"use": "torch", "module": Distances(fixed), "precision": "float64"},
        "seeds": _seeds(),
        "inputs": {"*": {"range": (-1000, 1000)}},
    }


def witness() -> dict[str, Any]:
    row = {name: column[0] for name, column in _seeds().items()}
    row["queries"][0], row["keys"][0] = (901.3, 902.7, 903.1), (901.4, 902.7, 903.1)
    return row


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    batch = {k: torch.tensor(v)[None] for k, v in row.items()}
    single = Distances(fixed)(**batch)
    double = Distances(fixed)(**{k: v.double() for k, v in batch.items()})
    return not torch.allclose(single.double(), double, rtol=1e-4, atol=2e-3)
