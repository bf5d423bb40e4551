"""Rounds the source's weights again, onto better grids.

Each weight goes to its nearest level, and none is clipped. So `compare` can still tell the result's
rounding from a defect.
"""

from typing import Any, NamedTuple

import numpy as np
from onnx.helper import make_attribute

from tensorfuzz import Array
from tensorfuzz.models.onnx.weights import attributes_of
from tensorfuzz.repairing.onnx_file import Edit

SMALL_BLOCK = 32
"""With smaller ones, the scales take more room than they save in error."""
UNSATURATED_TOP = 64
"""Without VNNI, x86 adds two products of bytes in 16 bits. That holds up to this signed level."""


class Requantised(NamedTuple):
    levels: Array
    scale: Array
    zero: Array


def per_channel(weight: Array, axis: int, dtype: Any, top: int, least: Array) -> Requantised:
    """The grid is symmetric, since kernels want one zero point for all channels.

    `least` is the least scale of each channel.
    """
    others = tuple(at for at in range(weight.ndim) if at != axis)
    peaks = np.abs(weight).max(axis=others)
    scale = np.maximum(np.where(peaks, peaks, peaks.max() or 1) / top, least).astype(np.float32)
    zero = np.full(len(scale), 128 if dtype == np.uint8 else 0, dtype)
    levels = np.rint(weight / np.expand_dims(scale, others)) + zero[0]
    return Requantised(levels.astype(dtype), scale, zero)


def in_blocks(edit: Edit, node: Any, weight: Array, bits: int, size: int, floats: Any) -> None:
    """Store a MatMulNBits's weight again, with a zero point for each block."""
    padded = np.pad(weight.T, [(0, 0), (0, -len(weight) % size)])
    blocks, top = padded.reshape(len(padded), -1, size), 2**bits - 1
    low, high = np.minimum(blocks.min(axis=2), 0), np.maximum(blocks.max(axis=2), 0)
    scale = np.maximum((high - low) / top, np.finfo(floats).tiny).astype(floats)
    zero = np.rint(-low / scale).clip(0, top)
    levels = (np.rint(blocks / scale[..., None]) + zero[..., None]).clip(0, top)
    parts = {"levels": _packed(levels, bits), "scales": scale, "zeros": _packed(zero, bits)}
    stored = [edit.store(f"{node.input[1]}/{name}", each) for name, each in parts.items()]
    node.input[:] = [node.input[0], *stored, *(["", *node.input[5:]] if node.input[5:] else [])]
    set_attributes(node, bits=bits, block_size=size)


def set_attributes(node: Any, **changes: Any) -> None:
    every = attributes_of(node) | changes
    del node.attribute[:]
    node.attribute.extend(make_attribute(name, value) for name, value in every.items())


def _packed(levels: Array, bits: int) -> Array:
    """The low bits come first."""
    per_byte = 8 // bits
    widths = [(0, 0)] * (levels.ndim - 1) + [(0, -levels.shape[-1] % per_byte)]
    groups = np.pad(levels, widths).astype(np.uint8).reshape(*levels.shape[:-1], -1, per_byte)
    return np.asarray(np.bitwise_or.reduce(groups << np.arange(0, 8, bits, dtype=np.uint8), -1))
