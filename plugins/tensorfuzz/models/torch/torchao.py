"""Reads torchao's quantised tensors and fake quantisers, without importing it."""

from typing import Any

import torch

from tensorfuzz.models.torch.codes import Codes
from tensorfuzz.models.torch.levels import by_block, fixed_grid
from tensorfuzz.models.torch.tensors import to_numpy
from tensorfuzz.sdk import Grid, dynamic_grid

_PLAIN_CODES = ("Int8Tensor", "IntxUnpackedToInt8Tensor", "Float8Tensor")


def is_torchaos(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and type(value).__module__.startswith("torchao.")


def codes_of(weight: Any) -> Codes | None:
    """Return None if they are packed."""
    if type(weight).__name__ not in _PLAIN_CODES:
        return None
    scale, zero = by_block(weight.scale, weight.shape, weight.block_size), 0
    if getattr(weight, "zero_point", None) is not None:
        zero = by_block(weight.zero_point, weight.shape, weight.block_size)
    return Codes(weight.qdata, scale, zero)


def dequantised(weight: Any) -> tuple[Any, Any]:
    """Return the numbers that a weight stands for, and the distance between their levels."""
    kind, shape = type(weight).__name__, weight.shape
    if getattr(weight, "act_pre_scale", None) is not None:
        raise NotImplementedError("torchao has moved scales from its weights to its activations")
    if held := codes_of(weight):
        values, spacing = held.values(), held.spacing()
    elif kind == "Int4OpaqueTensor" and getattr(weight, "act_mapping_type", None) is None:
        # Only the kernel knows how its codes are packed.
        values = torch.nn.functional.linear(torch.eye(shape[1], dtype=weight.dtype), weight).T
        spacing = by_block(weight.scale_and_zero[..., 0].T, shape, weight.block_size)
    else:
        raise NotImplementedError(f"torchao's {kind} has no float form here")
    values, spacing = values.detach().float().contiguous(), spacing.abs()
    if (
        weight.dtype.itemsize < 4
    ):  # The codes were worked out in a low-precision float, which rounds too.
        spacing = spacing + 4 * torch.finfo(weight.dtype).eps * values.abs().amax(-1, keepdim=True)
    return values, spacing


def activation_grid(weight: Any, value: Any) -> Grid | None:
    """Return the levels that a product with this weight rounds its other argument to, if any."""
    if getattr(weight, "activation_quantization", None) is not None:
        return dynamic_grid(to_numpy(value), 255, axis=-1)
    if (options := getattr(weight, "act_quant_kwargs", None)) is None:
        return None
    if type(weight).__name__ != "Int8Tensor":
        raise NotImplementedError("torchao rounds its activations to float8")
    most = 63 if getattr(options, "reduce_range", False) else 127
    if (scale := getattr(weight, "act_quant_scale", None)) is not None:
        zero = getattr(weight, "act_quant_zero_point", None)
        zero = torch.zeros_like(scale) if zero is None else zero
        return fixed_grid(scale, zero, -most - 1, most, scale.shape if scale.numel() > 1 else ())
    axis = None if shares_scales(weight) else -1
    return dynamic_grid(
        to_numpy(value), 2 * most + 1, axis, options.mapping_type.name != "ASYMMETRIC"
    )


def shares_scales(weight: Any) -> bool:
    """Tell whether a product with this weight takes one scale from its whole batch."""
    granularity = getattr(getattr(weight, "act_quant_kwargs", None), "granularity", None)
    is_dynamic = getattr(weight, "act_quant_scale", None) is None
    return is_dynamic and type(granularity).__name__ == "PerTensor"


def is_fake_quantiser(module: Any) -> bool:
    kinds = type(module).__mro__
    return any(k.__module__ == "torchao.quantization.qat.fake_quantizer" for k in kinds)


def fake_grid(quantiser: Any, value: Any) -> Grid | None:
    """Of a fake quantiser that has just run. Its groups lie along the last axis."""
    if not getattr(quantiser, "enabled", True):
        return None
    if getattr(quantiser, "scale", None) is None or not quantiser.config.is_dynamic:
        raise NotImplementedError(f"its {type(quantiser).__name__} has no float form here")
    scales = quantiser.scale.detach().float().reshape(*value.shape[:-1], -1)
    return Grid(to_numpy(scales.repeat_interleave(value.shape[-1] // scales.shape[-1], -1)))
