"""Moves values between NumPy and PyTorch."""

from typing import Any

import numpy as np
import torch

from tensorfuzz import Array, ConfigError


def to_numpy(value: Any) -> Array:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    widened = value.float() if value.dtype == torch.bfloat16 else value  # NumPy lacks bfloat16.
    return np.asarray(widened.numpy(force=True))


def working_device(name: str) -> Any:
    try:
        return torch.zeros(1, device=name).device
    except Exception as error:  # Which kind it is depends on how PyTorch was built.
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"PyTorch cannot use the device {name!r}: {reason}") from error


def weight_types(module: Any) -> dict[str, str]:
    return {name: str(weight.dtype) for name, weight in module.named_parameters()}
