"""A stored tensor as the numbers that it stands for, with the distance between its levels."""

from collections.abc import Iterator

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from tensorfuzz import Array, Weight
from tensorfuzz_gguf.file import GgufFile, Tensor

_FLOATS = {Type.F32: None, Type.F16: "float16", Type.BF16: "bfloat16"}
# The steps from minus to plus a block's largest value. So the spacing follows from the values, and
# no type's bits need be unpacked here. Where levels are uneven, this is for the widest gap.
_STEPS = {
    Type.Q8_0: 254,
    Type.Q6_K: 64,
    Type.Q5_0: 32,
    Type.Q5_1: 31,
    Type.Q5_K: 31,
    Type.Q4_0: 16,
    Type.Q4_1: 15,
    Type.Q4_K: 15,
    Type.IQ4_NL: 13,
    Type.IQ4_XS: 13,
    Type.MXFP4: 12,
    Type.Q3_K: 8,
    Type.Q2_K: 4,
}
# A block's largest value takes the lowest level, and its opposite has none and is clipped.
_LOPSIDED = (Type.Q4_0, Type.Q5_0)
_BLOCK = 32
# A K-quant's scales are themselves whole multiples of one scale for eight blocks. So a block of
# small values is no finer than this share of the largest of the eight.
_LEAST_SHARE = 0.25
_SCALE_ROUNDING = 2.0**-9  # Scales are float16, and so may the weights have been.
_FLOAT4_ROUNDING = 0.5  # MXFP4's levels are floats, whose gaps grow with their size.
_BLOCKS_AT_A_TIME = 2**11  # These stay in the processor's cache.


def weights_of(file: GgufFile) -> Iterator[tuple[str, Weight]]:
    """Raise NotImplementedError at once if some type's rounding cannot be told from a defect."""
    tensors = [each for each in file.tensors if each.is_weight]
    if unknown := sorted(t.name for t in {each.type for each in tensors} - {*_FLOATS, *_STEPS}):
        raise NotImplementedError(f"the rounding of {' and '.join(unknown)} cannot be undone")
    return ((each.name, _weight(file, each)) for each in tensors)


def _weight(file: GgufFile, tensor: Tensor) -> Weight:
    with np.errstate(all="ignore"):  # A damaged scale may be any number.
        values = file.values(tensor)
        if tensor.type in _FLOATS:
            return Weight(values=values, format=_FLOATS[tensor.type])
        blocks = values.reshape(-1, _BLOCK)
        spacing = np.empty_like(blocks)
        for start in range(0, len(blocks), _BLOCKS_AT_A_TIME):
            part = slice(start, start + _BLOCKS_AT_A_TIME)
            spacing[part] = _spacing(np.abs(blocks[part]), tensor.type)
    return Weight(values=values, spacing=spacing.reshape(values.shape))


def _spacing(sizes: Array, kind: Type) -> Array:
    peaks = sizes
    while peaks.shape[1] > 1:  # Halving is several times quicker than `max` along a short axis.
        peaks = np.maximum(peaks[:, ::2], peaks[:, 1::2])
    groups = peaks.reshape(-1, gguf.GGML_QUANT_SIZES[kind][0] // _BLOCK)
    peaks = np.maximum(groups, _LEAST_SHARE * groups.max(axis=1, keepdims=True)).reshape(-1, 1)
    steps = peaks * np.float32(2 / _STEPS[kind])
    if kind in _LOPSIDED:
        steps = steps + steps * (sizes > peaks - 1.5 * steps)
    relative = _FLOAT4_ROUNDING if kind == Type.MXFP4 else _SCALE_ROUNDING
    return np.asarray(steps + np.float32(relative) * sizes)
