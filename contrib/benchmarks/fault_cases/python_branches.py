"""Plain Python that merges two detected boxes when they are the same object. A chain of checks
guards a step that divides by the number of frames between the two, which can be 0."""

from typing import Any

import numpy as np


def _merge(row: dict[str, Any], repaired: Any) -> Any:
    x1, y1, w1, h1, score1, frame1, x2, y2, w2, h2, score2, frame2 = map(float, row)
    if not (0.3 < score1 < 0.4 and 0.55 < score2 < 0.65):
        return 0.0
    if not (8 < w1 < 40 and 150 < h1 < 190):
        return 0.0
    if not (1.5 < w2 / w1 < 2.5 and 20 < h2 - h1 < 60):
        return 0.0
    if not (5 < x2 - x1 < 40 and 5 < y1 - y2 < 40):
        return 0.0
    frames = round(frame2) - round(frame1)
    return (x2 - x1) / (max(frames, 1) if repaired else frames)


def _model(repaired: Any) -> Any:
    def speed(pair: Any) -> Any:
        return np.array([_merge(row, repaired) for row in pair], "float32")

    return speed


_HIGH = np.array([640, 480, 320, 320, 1, 30] * 2, "float32")


def settings(fixed: bool = False) -> dict[str, Any]:
    seeds = np.random.default_rng(0).random((8, 12), dtype="float32") * _HIGH
    return {
        "model": _model(fixed),
        "seeds": {"pair": seeds},
        "inputs": {"pair": {"range": (0, _HIGH)}},
    }


def witness() -> dict[str, Any]:
    return {"pair": np.array([100, 100, 20, 170, 0.35, 7, 120, 80, 40, 210, 0.6, 7], "float32")}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    try:
        _merge(row["pair"], fixed)
    except ZeroDivisionError:
        return True
    return False
