"""NaNs behind chains of rare comparisons. Each is one line in a loop, which ends at the first
comparison that fails. The comparisons read the same elements, so a step towards one upsets the
others."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from casework import Case

_rng = np.random.default_rng(0)
_SEEDS = np.asarray(_rng.uniform(-0.3, 0.3, (8, 32)), np.float32)
_MIX = np.asarray(_rng.normal(size=(5, 32)) / 6, np.float32)
_SECRET = np.asarray(_rng.uniform(-0.8, 0.8, 32), np.float32)
_CENTRES = _MIX @ _SECRET
_SIDES = np.array([1, -1, 1, -1, 1], np.float32)
# Nine tenths of what one corner of the range reaches.
_THRESHOLDS = 0.9 * _SIDES * (_MIX @ np.sign(_SIDES @ _MIX))
_SUMS = np.convolve(_SECRET, np.ones(4), "valid")


def _five_windows(row: Any, spoilt: float) -> float:
    for weights, centre in zip(_MIX, _CENTRES, strict=True):
        if abs(row @ weights - centre) > 0.005:
            return 0.0
    return spoilt


def _ten_sums(row: Any, spoilt: float) -> float:
    at = 0
    while at < 10:
        if not _SUMS[at] - 0.01 < row[at : at + 4].sum() < _SUMS[at] + 0.01:
            break
        at += 1
    return [0.0, spoilt][at // 10]


def _in_python(score: Callable[[Any, float], float], spoilt: float) -> Callable[[Any], Any]:
    return lambda x: np.array([score(row, spoilt) for row in x])


class _EarlyExits(torch.nn.Module):  # type: ignore[misc]
    """Five gates, each of which sends nearly every row out. They test `<` and `>` in turn."""

    def __init__(self, spoilt: float) -> None:
        super().__init__()
        self.weights, self.spoilt = torch.tensor(_SIDES[:, None] * _MIX), spoilt

    def forward(self, x: Any) -> Any:
        return torch.stack([self.score(row) for row in x])

    def score(self, row: Any) -> Any:
        for weights, threshold in zip(self.weights, _THRESHOLDS.tolist(), strict=True):
            if row @ weights < threshold:
                return torch.tensor(0.0)
        return torch.tensor(self.spoilt)


def _in_torch(spoilt: float) -> dict[str, Any]:
    return {"use": "torch", "module": _EarlyExits(spoilt), "watch_gradients": False}


def _case(build: Callable[[float], Any]) -> Case:
    return Case(build(math.nan), build(1.0), -1.0, 1.0, _SEEDS)


CASES = {
    "python_chain": _case(partial(_in_python, _five_windows)),
    "long_chain": _case(partial(_in_python, _ten_sums)),
    "torch_chain": _case(_in_torch),
}
