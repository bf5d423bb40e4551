"""Convolutions and pooling, a place of the kernel at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorfuzz import Array

_SAME = (b"SAME_UPPER", b"SAME_LOWER")


class _Geometry:
    def __init__(self, options: dict[str, Any], kernel_shape: Sequence[int]) -> None:
        count, self._kernel_shape = len(kernel_shape), kernel_shape
        self.strides = np.array(options.get("strides", [1] * count))
        self._dilations = np.array(options.get("dilations", [1] * count))
        self.spans = (np.array(kernel_shape) - 1) * self._dilations + 1
        self.mode = options.get("auto_pad")
        self.pads = np.reshape(options.get("pads", [0] * 2 * count), (2, count))
        """Those before each axis, and those after."""

    def share_padding(self, total: Array) -> None:
        halves = np.array([total // 2, total - total // 2])
        self.pads = halves if self.mode == b"SAME_UPPER" else halves[::-1]

    def fit(self, sides: Array, rounds_up: bool = False) -> Array:
        """Settle the padding for an input of this size, and return the result's size."""
        if self.mode in _SAME:
            last = (sides - 1) // self.strides * self.strides
            self.share_padding(np.maximum(last + self.spans - sides, 0))
        room = sides + self.pads.sum(axis=0) - self.spans
        counts = (-(-room // self.strides) if rounds_up else room // self.strides) + 1
        starts_in_padding = (counts - 1) * self.strides >= sides + self.pads[0]
        return np.asarray(counts - (starts_in_padding & rounds_up))

    def windows(self, counts: Sequence[int] | Array) -> Iterator[tuple[Any, Any]]:
        """Yield each place of the kernel, and the index of the elements that it meets."""
        for place in np.ndindex(*self._kernel_shape):
            starts = place * self._dilations
            stops = starts + (np.array(counts) - 1) * self.strides + 1
            yield (..., *place), (..., *map(slice, starts, stops, self.strides))


def convolution(
    options: dict[str, Any], x: Array, kernel: Array, bias: Array | None = None
) -> Array:
    geometry, groups = _Geometry(options, kernel.shape[2:]), options.get("group", 1)
    counts, padded = geometry.fit(np.array(x.shape[2:])), _padded(x, geometry.pads)
    total = np.zeros((len(x), len(kernel), *counts))
    for place, window in geometry.windows(counts):
        matrices = kernel[place].reshape(groups, -1, kernel.shape[1])
        total += _mixed(matrices, padded[window])
    return _with_bias(total, bias)


def transposed_convolution(
    options: dict[str, Any], x: Array, kernel: Array, bias: Array | None = None
) -> Array:
    geometry, groups = _Geometry(options, kernel.shape[2:]), options.get("group", 1)
    sides = np.array(x.shape[2:])
    whole = (sides - 1) * geometry.strides + geometry.spans + options.get("output_padding", 0)
    if "output_shape" in options or geometry.mode in _SAME:
        wanted = np.array(options.get("output_shape", sides * geometry.strides))[-len(sides) :]
        geometry.share_padding(np.maximum(whole - wanted, 0))
        whole = np.maximum(whole, wanted) if "output_shape" in options else whole
    total = np.zeros((len(x), groups * kernel.shape[1], *whole))
    for place, window in geometry.windows(sides):
        matrices = kernel[place].reshape(groups, -1, kernel.shape[1]).swapaxes(1, 2)
        total[window] += _mixed(matrices, x)
    before, after = geometry.pads
    inside: Any = (..., *map(slice, before, whole - after))
    return _with_bias(total[inside], bias)


def average_pool(options: dict[str, Any], x: Array) -> Array:
    geometry = _Geometry(options, options["kernel_shape"])
    counts = geometry.fit(np.array(x.shape[2:]), bool(options.get("ceil_mode")))
    counted = _padded(
        np.ones((1, 1, *x.shape[2:])), geometry.pads, options.get("count_include_pad", 0)
    )
    overhang = np.array([0 * geometry.strides, geometry.strides])
    total, count = (
        sum(each[window] for _, window in geometry.windows(counts))
        for each in (_padded(x, geometry.pads + overhang), _padded(counted, overhang))
    )
    return np.asarray(total / count)


def _padded(x: Array, pads: Array, value: float = 0) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *pads.T], constant_values=value)


def _mixed(matrices: Array, x: Array) -> Array:
    """Multiply each group of channels by its matrix."""
    grouped = x.reshape(len(x), len(matrices), matrices.shape[2], -1)
    return np.asarray(matrices @ grouped).reshape(len(x), -1, *x.shape[2:])


def _with_bias(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias.reshape(-1, *[1] * (x.ndim - 2))
