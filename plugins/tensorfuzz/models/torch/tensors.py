"""Moves values between NumPy and PyTorch."""

from collections.abc import Iterable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
import torch

from tensorfuzz import Array, ConfigError


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from leaves(value) if isinstance(value, list | tuple) else [value]


def to_numpy(value: Any) -> Array:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    upcast = value.float() if value.dtype == torch.bfloat16 else value  # NumPy lacks bfloat16.
    plain = upcast.dequantize() if upcast.is_quantized else upcast.to_dense()
    return np.asarray(plain.numpy(force=True))


def to_output(value: Any) -> Array:
    """Keep bfloat16, so that tolerances can follow it."""
    is_brain_float = getattr(value, "dtype", None) is torch.bfloat16
    return to_numpy(value).astype(ml_dtypes.bfloat16) if is_brain_float else to_numpy(value)


def working_device(name: str) -> Any:
    try:
        return torch.zeros(1, device=name).device
    except Exception as error:  # Which kind it is depends on how PyTorch was built.
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"PyTorch cannot use the device {name!r}: {reason}") from error


def weight_types(module: Any) -> dict[str, str]:
    return {name: str(weight.dtype) for name, weight in module.named_parameters()}


def upcast(value: Any) -> Any:
    # Always a copy: a backward pass needs the values, and the model may yet overwrite them.
    real = tensor.abs() if (tensor := torch.as_tensor(value)).is_complex() else tensor
    return real.to(torch.float64 if real.dtype == torch.float64 else torch.float32, copy=True)
