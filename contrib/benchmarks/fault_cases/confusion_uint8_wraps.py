"""A segmentation metric numbers its confusion matrix's cells as classes * truth + guess, in the
masks' own uint8. With 19 classes that wraps from class 13 on, and pixels are counted in the wrong
cell, with no error. The seeds show only the ten commonest classes.

https://github.com/open-mmlab/mmsegmentation/issues/1969
"""

from typing import Any

import numpy as np
import torch

CLASSES = 19


class Confusion(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        self.fixed = fixed

    def forward(self, truth: Any, guess: Any) -> Any:
        cell = CLASSES * (truth.long() if self.fixed else truth) + guess
        cell = cell.flatten(1).long()
        counts = torch.zeros(len(cell), CLASSES**2).scatter_add(1, cell, torch.ones(cell.shape))
        return counts.reshape(-1, CLASSES, CLASSES)


def _masks() -> Any:
    truth, guess = np.random.default_rng(0).integers(0, 10, (2, 16, 4, 4), np.uint8)
    return {"truth": truth, "guess": guess}


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": Confusion(fixed),
        "seeds": _masks(),
        "inputs": {"truth": {"range": (0, CLASSES - 1)}, "guess": {"range": (0, CLASSES - 1)}},
        "objectives": ["integer_overflow"],
    }


def witness() -> dict[str, Any]:
    row = {name: column[0] for name, column in _masks().items()}
    row["truth"][0, 0] = 15
    return row


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    matrix = Confusion(fixed)(torch.tensor(row["truth"])[None], torch.tensor(row["guess"])[None])[0]
    return not np.array_equal(matrix.sum(1), np.bincount(row["truth"].ravel(), minlength=CLASSES))
