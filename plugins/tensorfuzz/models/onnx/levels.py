"""Quantised tensors, held as the real numbers that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from tensorfuzz import Array


@dataclass(frozen=True)
class Levels:
    """The values that a quantised tensor can take."""

    scales: Array
    zeros: Array
    ends: tuple[float, float]
    """The lowest and the highest level."""
    blocks: tuple[int, Array] | None = None
    """An axis, and the block that each position along it is in. Without blocks, the scales and
    zero points broadcast against the tensor."""
    table: Array | None = None
    """Every level in order, if they are not evenly spaced."""

    @classmethod
    def of(
        cls,
        attributes: Mapping[str, Any],
        shape: tuple[int, ...],
        scale: Array,
        zero: Array | None,
        dtype: np.dtype[Any] | None = None,
    ) -> "Levels":
        """Beside ONNX's attributes, our own nodes may have `ends`, `table`, and `groups` for
        blocks whose members are scattered. `dtype` is that of the stored levels."""
        axis, blocks = attributes.get("axis", 1), None
        if (size := attributes.get("block_size")) and scale.size > 1:
            blocks = axis, np.asarray(attributes.get("groups", np.arange(shape[axis]) // size))

        def shaped(values: Array) -> Array:
            values = values.astype(np.float32)
            if values.size == 1:
                return values.reshape(())
            sides = [-1 if at == axis % len(shape) else 1 for at in range(len(shape))]
            return values.reshape(sides) if values.ndim == 1 else values

        if dtype is None and zero is not None and not _is_full_precision(zero.dtype):
            dtype = zero.dtype
        elif dtype is None:
            named = attributes.get("output_dtype") or TensorProto.UINT8
            dtype = np.dtype(helper.tensor_dtype_to_np_dtype(named))
        table = np.array(attributes["table"]) if "table" in attributes else _table_of(dtype)
        own = whole_range(dtype) if table is None else (table[0], table[-1])
        low, high = np.clip(attributes.get("ends", own), *own).tolist()
        zeros = shaped(np.zeros(()) if zero is None else zero)
        return cls(shaped(scale), zeros, (low, high), blocks, table)

    @property
    def scale(self) -> Array:
        return self._spread(self.scales)

    @property
    def zero(self) -> Array:
        return self._spread(self.zeros)

    @cached_property
    def key(self) -> tuple[Any, ...]:
        blocks = self.blocks and self.blocks[1].tobytes()
        return self.scales.shape, self.scales.tobytes(), self.zeros.tobytes(), blocks

    @property
    def range(self) -> tuple[Array, Array]:
        one, other = (self.real(np.asarray(end)) for end in self.ends)
        return np.minimum(one, other), np.maximum(one, other)  # A scale may be negative.

    def real(self, levels: Array) -> Array:
        return np.asarray((levels.astype(np.float32) - self.zero) * self.scale)

    def levels(self, real: Array) -> Array:
        """They are neither rounded nor held to the ends."""
        scale = self.scale
        return np.asarray(real / np.where(scale == 0, 1, scale) + self.zero)

    def nearest(self, real: Array) -> Array:
        """Return the levels that a quantiser gives."""
        if self.table is None:
            return np.asarray(np.clip(np.rint(real / self.scale) + self.zero, *self.ends))
        borders = (self.table[1:] + self.table[:-1]) / 2
        return np.asarray(self.table[np.searchsorted(borders, self.levels(real))])

    def spacing(self, levels: Array) -> Array:
        """Return the distance between the levels around each one, or the larger of two."""
        if self.table is None:
            return np.asarray(np.abs(self.scale))
        gaps = np.pad(np.diff(self.table), 1, "edge").astype(np.float32)
        below = gaps[np.searchsorted(self.table, levels, "left")]
        above = gaps[np.searchsorted(self.table, levels, "right")]
        return np.asarray(np.maximum(below, above) * np.abs(self.scale))

    def _spread(self, values: Array) -> Array:
        if self.blocks is None or not values.ndim:
            return values
        axis, members = self.blocks
        return np.asarray(values.take(members, axis))


@dataclass(frozen=True)
class Quantised:
    real: Array
    grid: Levels

    def read_with(self, grid: Levels) -> Array:
        """Return what a dequantiser makes of it. One with another grid makes other numbers."""
        own = self.grid
        if own.key == grid.key:
            return self.real
        ratio = grid.scale / np.where(own.scale == 0, 1, own.scale)
        return np.asarray(self.real * ratio + (own.zero - grid.zero) * grid.scale)

    @property
    def levels(self) -> Array:
        return self.grid.levels(self.real)


def whole_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    levels = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(levels.min), int(levels.max)


def dynamic_grid(real: Array, block_size: int | None) -> Levels:
    """With blocks, it is the grid that MatMulNBits rounds its activations to."""
    finite = np.where(np.isfinite(real), real, 0)
    if block_size:
        starts = np.arange(0, real.shape[-1], block_size)
        peaks = np.maximum.reduceat(np.abs(finite), starts, axis=-1)
        scales = np.where(peaks, peaks / 127, 1).repeat(block_size, -1)[..., : real.shape[-1]]
        return Levels(scales, np.zeros((), np.float32), (-127, 127))
    low, high = finite.min(initial=0), finite.max(initial=0)
    scale = np.asarray((high - low) / 255 or 1, np.float32)
    return Levels(scale, np.asarray(np.rint(-low / scale) + 0, np.float32), (0, 255))


def _is_full_precision(dtype: np.dtype[Any]) -> bool:
    """A zero point that lies between two levels is stored as one."""
    return "float" in dtype.name and dtype.itemsize > 1


@cache
def _table_of(dtype: np.dtype[Any]) -> Array | None:
    if "int" in dtype.name:
        return None
    if _is_full_precision(dtype):
        raise NotImplementedError(f"it is quantised to {dtype}")
    bits = ml_dtypes.finfo(dtype).bits  # type: ignore[no-untyped-call]
    values = np.arange(2**bits, dtype=np.uint8).view(dtype).astype(np.float32)
    return np.unique(values[np.isfinite(values)])
