"""Quantised tensors, held as the real numbers that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from tensorfuzz import Array


@dataclass(frozen=True)
class Grid:
    """A scale and a zero point, shaped to broadcast against their tensor."""

    scale: Array
    zero: Array
    dtype: np.dtype[Any]

    @classmethod
    def of(
        cls, attributes: Mapping[str, Any], shape: tuple[int, ...], scale: Array, zero: Array | None
    ) -> "Grid":
        def shaped(values: Array) -> Array:
            axis, values = attributes.get("axis", 1), values.astype(np.float32)
            if values.size == 1:
                return values.reshape(())
            if block := attributes.get("block_size"):
                return np.asarray(values.take(np.arange(shape[axis]) // block, axis))
            sides = [-1 if at == axis % len(shape) else 1 for at in range(len(shape))]
            return values.reshape(sides) if values.ndim == 1 else values

        named = helper.tensor_dtype_to_np_dtype(attributes.get("output_dtype") or 2)
        dtype = np.dtype(named) if zero is None else zero.dtype
        if "int" not in dtype.name:
            raise NotImplementedError(f"it is quantised to {dtype}")
        return cls(shaped(scale), shaped(np.zeros(()) if zero is None else zero), dtype)

    @cached_property
    def key(self) -> tuple[Any, ...]:
        return self.scale.shape, self.scale.tobytes(), self.zero.tobytes()

    @cached_property
    def range(self) -> tuple[Array, Array]:
        levels = ml_dtypes.iinfo(self.dtype)  # type: ignore[no-untyped-call]
        return (levels.min - self.zero) * self.scale, (levels.max - self.zero) * self.scale

    def real(self, levels: Array) -> Array:
        return np.asarray((levels.astype(np.float32) - self.zero) * self.scale)

    def rounded(self, real: Array) -> Array:
        return np.asarray(np.clip(np.rint(real / self.scale) * self.scale, *self.range))


@dataclass(frozen=True)
class Quantised:
    real: Array
    grid: Grid

    def read_with(self, grid: Grid) -> Array:
        """Return what a dequantiser makes of it. One with another grid makes other numbers."""
        own = self.grid
        if own.key == grid.key:
            return self.real
        ratio = grid.scale / np.where(own.scale == 0, 1, own.scale)
        return np.asarray(self.real * ratio + (own.zero - grid.zero) * grid.scale)

    @property
    def levels(self) -> Array:
        return np.asarray(self.real / self.grid.scale + self.grid.zero)


def dynamic_grid(real: Array) -> Grid:
    finite = real[np.isfinite(real)]
    low, high = finite.min(initial=0), finite.max(initial=0)
    scale = np.asarray((high - low) / 255 or 1, np.float32)
    return Grid(scale, np.asarray(np.rint(-low / scale) + 0, np.float32), np.dtype(np.uint8))
