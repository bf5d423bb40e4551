"""The levels that PyTorch's quantisers round to."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tensorfuzz.models.torch.tensors import to_numpy
from tensorfuzz.sdk import Grid


def fixed_grid(scale: Any, zero: Any, least: int, most: int, shape: Sequence[int] = ()) -> Grid:
    spacing, offset = (to_numpy(each).astype(np.float32).reshape(shape) for each in (scale, zero))
    return Grid(spacing, ((least - offset) * spacing, (most - offset) * spacing))


def grid_of(tensor: Any) -> Grid:
    """Of a tensor whose own type is quantised."""
    ends = torch.iinfo(tensor.dtype)
    if tensor.qscheme() == torch.per_tensor_affine:
        return fixed_grid(tensor.q_scale(), tensor.q_zero_point(), ends.min, ends.max)
    scale, zero = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return fixed_grid(scale, zero, ends.min, ends.max, along(tensor, tensor.q_per_channel_axis()))


def stated_grid(arguments: Mapping[str, Any], value: Any) -> Grid | None:
    """Of a quantiser that is given its levels as arguments. None if it is switched off."""
    if not arguments.get("fake_quant_on", arguments.get("fake_quant_enabled", True)):
        return None
    scale, zero = stated_levels(arguments, value)
    least, most = arguments.get("quant_min"), arguments.get("quant_max")
    if least is None or most is None:
        ends = torch.iinfo(arguments["output_dtype"])
        least, most = ends.min, ends.max
    return fixed_grid(scale, zero.expand_as(scale), least, most, scale.shape)


def stated_levels(arguments: Mapping[str, Any], value: Any) -> tuple[Any, Any]:
    """Return the scale and the zero point, shaped to broadcast against the value."""

    def shaped(name: str) -> Any:
        given = arguments.get(name, arguments.get(f"{name}s"))
        tensor = torch.as_tensor(0 if given is None else given).detach().float()
        if tensor.numel() == 1:
            return tensor.reshape(())
        if "block_size" in arguments:
            return by_block(tensor, value.shape, arguments["block_size"])
        return tensor.reshape(along(value, arguments.get("axis", arguments.get("ch_axis", 0))))

    return shaped("scale"), shaped("zero_point")


def along(tensor: Any, axis: int) -> list[int]:
    return [-1 if at == axis % tensor.dim() else 1 for at in range(tensor.dim())]


def by_block(scales: Any, shape: Sequence[int], block: Sequence[int]) -> Any:
    """Lay out a scale for each block so that it broadcasts against the whole tensor."""
    counts = [side // size for side, size in zip(shape, block, strict=True)]
    scales = scales.detach().float().reshape(counts)
    for axis, size in enumerate(block):
        scales = scales.repeat_interleave(size, axis) if counts[axis] > 1 else scales
    return scales


def is_float8(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.dtype.itemsize == 1)


def code_spacing(codes: Any) -> Any:
    """Return the distance from each code to the next: 1 for whole numbers."""
    if not is_float8(codes):
        return torch.ones(())
    floats = torch.finfo(codes.dtype)
    return floats.eps * codes.float().abs().clamp(min=floats.tiny).log2().floor().exp2()
