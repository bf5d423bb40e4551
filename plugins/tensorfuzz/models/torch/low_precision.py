"""Says what a PyTorch copy can keep in float32, and how to make it without TensorFuzz."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from tensorfuzz import Narrowing
from tensorfuzz.models.torch import keeping
from tensorfuzz.sdk.copies import KEPT_INPUTS


def keepable(model: Any, has_float_inputs: bool) -> dict[str, int]:
    """Return the names that `keep_float32` takes, each with its count of weights."""
    layers = {name: sum(map(torch.numel, m.parameters())) for name, m in model.named_modules()}
    loose = {name: weight.numel() for name, weight in model.named_parameters(recurse=False)}
    del layers[""]
    inputs = {KEPT_INPUTS: 0} if has_float_inputs else {}
    return inputs | loose | layers


def narrowing_of(model: Any, has_float_inputs: bool, usage: Sequence[str]) -> Narrowing:
    floats = [each for each in model.parameters() if each.is_floating_point()]
    return Narrowing(
        layers=keepable(model, has_float_inputs),
        narrow=sum(each.numel() for each in floats if each.dtype in keeping.HALF_TYPES),
        total=sum(each.numel() for each in floats),
        code=inspect.getsource(keeping) + "\n\n" + "".join(f"{line}\n" for line in usage),
    )
