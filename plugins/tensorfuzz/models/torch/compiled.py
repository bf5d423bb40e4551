"""Finds the parts of a module that `torch.compile` has wrapped."""

from typing import Any

import torch

from tensorfuzz.models.numerics.compilers import is_compiled, is_dynamos


def uses_dynamo(model: Any) -> bool:
    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    held = (value for each in modules for value in vars(each).values())
    return any(map(is_dynamos, held)) or is_compiled([model, *modules])
