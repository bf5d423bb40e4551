"""Turns a PyTorch module into a case with the range and seeds of a TensorFlow one."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from casework import Case


class Port(nn.Module):  # type: ignore[misc]
    def __init__(self, repaired: bool) -> None:
        super().__init__()
        self.repaired = repaired


def ports(modules: dict[ModuleType, type[Port]], watch_gradients: bool = False) -> dict[str, Case]:
    """Return a case for each original, whose models are options of the `torch` back end."""
    cases = {}
    for original, module in modules.items():
        buggy, fixed = (
            {"use": "torch", "module": module(repaired), "watch_gradients": watch_gradients}
            for repaired in (False, True)
        )
        name = original.__name__.rpartition(".")[2]
        cases[name] = Case(buggy, fixed, original.LOW, original.HIGH, original.seeds())
    return cases


def linear(kernel: np.ndarray) -> nn.Linear:
    """Return the layer that computes `x @ kernel`."""
    layer = nn.Linear(*kernel.shape, bias=False)
    layer.load_state_dict({"weight": torch.tensor(kernel.T)})
    return layer


def on_arrays(model: dict[str, Any]) -> Callable[[np.ndarray], np.ndarray]:
    """Return a port as a plain function that gives one flat row of values, as its original does."""

    def run(rows: np.ndarray) -> np.ndarray:
        x = torch.tensor(rows, requires_grad=model["watch_gradients"])
        with torch.set_grad_enabled(x.requires_grad):
            result = model["module"](x)
            parts = list(result) if isinstance(result, tuple) else [result]
            if x.requires_grad:
                parts += torch.autograd.grad(
                    [part.sum() for part in parts if part.requires_grad], x
                )
        return np.hstack([part.detach().reshape(len(x), -1).numpy() for part in parts])

    return run
