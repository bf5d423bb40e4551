"""Resizes in float64, at the positions that ONNX Runtime chooses.

It works sizes and positions out in float32, and the last bit of those can change a shape or pick
another element. So it is asked where each element goes, and only the sums are ours.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuzz import Array

OPERATORS = ("Resize", "Upsample")


def is_plain(options: dict[str, Any]) -> bool:
    return options.get("coordinate_transformation_mode") != b"tf_crop_and_resize"


class Resizer:
    def __init__(self, options: dict[str, Any], runtime: Callable[[list[Any]], list[Any]]) -> None:
        self._picks, self._runtime = options.get("mode", b"nearest") == b"nearest", runtime
        self._matrices: dict[tuple[Any, ...], Array | None] = {}

    def __call__(self, fed: dict[str, Any]) -> list[Array]:
        x, *others = fed.values()
        if self._picks:
            places = np.arange(x.size, dtype=np.int32).reshape(x.shape)
            return [x.take(self._runtime([places, *others])[0])]
        result = x
        for axis in range(x.ndim):
            if (key := (axis, x.shape, *(each.tobytes() for each in others))) not in self._matrices:
                self._matrices[key] = self._matrix(x.shape, axis, others)
            if (matrix := self._matrices[key]) is not None:
                result = np.moveaxis(np.moveaxis(result, axis, -1) @ matrix, -1, axis)
        return [result]

    def _matrix(self, shape: tuple[int, ...], axis: int, others: list[Any]) -> Array | None:
        """Return what each element along an axis adds to each new one, unless it is left alone."""

        def resized(line: Array) -> Array:
            x = np.empty(shape, np.float32)
            np.moveaxis(x, axis, -1)[...] = line
            result = np.moveaxis(self._runtime([x, *others])[0], axis, -1)
            return np.asarray(result[(0,) * (len(shape) - 1)], float)

        ramp = np.arange(shape[axis])
        if (moved := resized(ramp)).shape == ramp.shape and np.allclose(moved, ramp, atol=1e-4):
            return None
        matrix = np.array([resized(ramp == at) for at in ramp])
        return np.asarray(matrix / matrix.sum(axis=0))
