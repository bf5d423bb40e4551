"""Unpacks the weights that ONNX Runtime's block operators hold as bits."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorfuzz import Array

# The sixteen values of each of MatMulBnb4's types, by `quant_type` and then by code.
_FP4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = (
    *(-1.0, -0.6961928010, -0.5250730515, -0.3949174881, -0.2844413817, -0.1847734302),
    *(-0.0910500363, 0.0, 0.0795802996, 0.1609302014, 0.2461123019, 0.3379152417),
    *(0.4407098293, 0.5626170039, 0.7229568362, 1.0),
)
_BNB4 = np.array([[*_FP4, *-_FP4], _NF4], np.float32)


class Unpacked(NamedTuple):
    """The arguments and attributes of a dequantiser that gives the weight."""

    levels: Array
    scale: Array
    zero: Array
    attributes: dict[str, Any]


def of_matmul_nbits(
    attributes: Mapping[str, Any],
    packed: Array,
    scale: Array,
    zero: Array | None,
    groups: Array | None,
) -> Unpacked:
    if attributes.get("weight_prepacked"):
        raise NotImplementedError("its weights are packed for one device")
    rows, columns, bits = attributes["K"], attributes["N"], attributes.get("bits", 4)
    levels = _split_bytes(packed.reshape(columns, -1), bits)[:, :rows]
    scale = scale.reshape(columns, -1)
    own = {"axis": 0, "block_size": attributes["block_size"], "ends": [0, 2**bits - 1]}
    if groups is not None:
        own["groups"] = groups[:rows].tolist()
    return Unpacked(levels.T.copy(), scale.T, _zero_points(zero, scale.shape, bits).T, own)


def of_gather(
    attributes: Mapping[str, Any], data: Array, scale: Array, zero: Array | None
) -> Unpacked:
    axis, bits = attributes.get("quantize_axis", 1), attributes.get("bits", 4)
    own = {"axis": axis, "block_size": attributes.get("block_size", 128) or data.shape[axis]}
    if data.dtype != np.uint8:
        return Unpacked(data, scale, np.zeros((), data.dtype) if zero is None else zero, own)
    own["ends"] = [0, 2**bits - 1]
    return Unpacked(_split_bytes(data, bits), scale, _zero_points(zero, scale.shape, bits), own)


def of_matmul_bnb4(attributes: Mapping[str, Any], packed: Array, peaks: Array) -> Unpacked:
    """Its blocks run on from one row to the next, so they are cut into parts that do not."""
    shape, size = (attributes["N"], attributes["K"]), attributes["block_size"]
    table, part = _BNB4[attributes["quant_type"]], math.gcd(size, shape[1])
    codes = np.column_stack([packed.ravel() >> 4, packed.ravel() & 15]).ravel()
    levels = table[codes[: math.prod(shape)]].reshape(shape)
    scale = peaks.repeat(size // part)[: levels.size // part].reshape(shape[0], -1)
    own = {"axis": 1, "block_size": part, "table": np.unique(table).tolist()}
    if attributes.get("transB", 1):
        levels, scale, own["axis"] = levels.T.copy(), scale.T, 0
    return Unpacked(levels, scale, np.zeros((), np.uint8), own)


def _split_bytes(packed: Array, bits: int) -> Array:
    """The low bits come first."""
    if 8 % bits:
        raise NotImplementedError(f"its weights have {bits} bits")
    parts = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return parts.reshape(*packed.shape[:-1], -1)


def _zero_points(stored: Array | None, shape: tuple[int, ...], bits: int) -> Array:
    if stored is None:
        return np.array(2 ** (bits - 1), np.uint8)
    if stored.dtype != np.uint8:  # Floats are not packed.
        return stored.reshape(shape)
    return _split_bytes(stored.reshape(*shape[:-1], -1), bits)[..., : shape[-1]]
