"""In float16 the sum of two box areas overflows once the boxes are about 181 pixels a side. Their
overlap then comes out as 0 or NaN, and NMS keeps the duplicates. Nothing in the output is NaN. A
row is 6 boxes: centre, size and score. The best 6 are returned in order, suppressed ones as zeros.
The repair measures overlap in float32.

https://github.com/pytorch/vision/issues/3371
"""

from typing import Any

import numpy as np
import torch


class Suppress(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        self.fixed = fixed

    def forward(self, boxes: Any, scores: Any) -> Any:
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        boxes = boxes.gather(1, order[..., None].expand(-1, -1, 4))
        centre, size = (boxes.float() if self.fixed else boxes).split(2, -1)
        low, high = centre - size / 2, centre + size / 2
        sides = torch.minimum(high[:, :, None], high[:, None])
        sides = (sides - torch.maximum(low[:, :, None], low[:, None])).clamp(min=0)
        shared, area = sides[..., 0] * sides[..., 1], size[..., 0] * size[..., 1]
        overlap = shared / (area[:, :, None] + area[:, None] - shared)
        keep = ~(overlap > 0.5).triu(1).any(1)
        return {"boxes": boxes * keep[..., None], "scores": scores * keep}


def _candidates() -> Any:
    rng = np.random.default_rng(0)
    objects = np.concatenate(
        [rng.uniform(100, 540, (16, 3, 2)), rng.uniform(40, 120, (16, 3, 2))], 2
    )
    boxes = objects.repeat(2, 1) + rng.uniform(-2, 2, (16, 6, 4))
    scores = np.stack([rng.permutation(np.linspace(0.3, 0.9, 6)) for _ in range(16)])
    return {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)}


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": {"use": "torch", "module": Suppress(fixed), "precision": "float16"},
        "reference": Suppress(fixed),
        "compare": True,
        "seeds": _candidates(),
        "inputs": {"boxes": {"range": (8, 640)}, "scores": {"range": (0, 1)}},
    }


def witness() -> dict[str, Any]:
    row = {name: column[0] for name, column in _candidates().items()}
    row["boxes"][:2] = [[320, 320, 300, 300], [322, 320, 300, 300]]
    return row


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    """Both get the same rounded input, so that near ties and thresholds do not count."""
    half = {name: torch.tensor(value)[None].half() for name, value in row.items()}
    full = {name: value.float() for name, value in half.items()}
    kept = [(Suppress(fixed)(**batch)["boxes"][..., 2] > 0).sum() for batch in (half, full)]
    return bool(kept[0] != kept[1])
