"""Builds a network of the zoo, and a copy of it with one planted defect."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from zoo_networks import Architecture

# With no training, a batch norm's statistics must come from a pass over some rows.
_ROWS_FOR_STATISTICS = 64


def built(architecture: Architecture) -> Any:
    rows = architecture.rows(_ROWS_FOR_STATISTICS, 3)
    if architecture.family == "sklearn":
        return architecture.build()
    if architecture.family == "keras":
        import keras

        keras.utils.set_random_seed(0)
        model = architecture.build()
        for layer in (each for each in model.layers if hasattr(each, "moving_mean")):
            # An offset keeps most units on, as training does. Else rounding grows in each layer.
            layer.momentum = 0.0
            layer.beta.assign(np.full(layer.beta.shape, 1.5))
        model(*rows.values(), training=True)
        return model
    import torch

    torch.manual_seed(0)
    model = architecture.build().eval()
    for name, weight in model.named_parameters():
        if name.endswith("bias"):  # Libraries start them at 0, which would hide their loss.
            torch.nn.init.normal_(weight, 0, 0.1)
    if norms := [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.train().momentum = 1.0
        with torch.no_grad():
            model(*map(torch.tensor, rows.values()))
    return model.eval()


def defects(architecture: Architecture) -> dict[str, Callable[[Any], Any]]:
    """Each takes a model and returns a broken copy. Some leave some models as they were."""
    if architecture.family == "sklearn":
        return {"a tree is repeated": _repeat_a_tree}
    if architecture.family == "keras":
        return {
            "a kernel's channels are shifted": partial(_shift_channels, place=0.5),
            "the last kernel's channels are shifted": partial(_shift_channels, place=1),
        }
    return {
        "an activation is another": _swap_activation,
        "a norm's epsilon is wrong": _change_epsilon,
        "a bias is lost": _lose_bias,
        "a weight's rows are swapped": _swap_rows,
    }


def _middle(model: Any, fits: Callable[[Any], bool]) -> tuple[Any, str, Any]:
    """Return a copy, and the name and the module of the middle layer that fits, if any does."""
    model = copy.deepcopy(model)
    fitting = [(name, each) for name, each in model.named_modules() if fits(each)]
    return model, *(fitting[len(fitting) // 2] if fitting else ("", None))


def _swap_activation(model: Any) -> Any:
    import torch

    kinds = ("GELU", "ReLU", "SiLU")
    model, name, _ = _middle(model, lambda each: any(k in type(each).__name__ for k in kinds))
    if name:
        model.set_submodule(name, torch.nn.LeakyReLU(0.1))
    return model


def _change_epsilon(model: Any) -> Any:
    model, name, norm = _middle(model, lambda each: hasattr(each, "eps"))
    if name:
        norm.eps = 0.1
    return model


def _lose_bias(model: Any) -> Any:
    model, name, layer = _middle(model, lambda each: getattr(each, "bias", None) is not None)
    if name and hasattr(layer.bias, "data"):
        layer.bias.data.zero_()
    return model


def _swap_rows(model: Any) -> Any:
    def has_a_matrix(layer: Any) -> bool:
        return type(layer).__name__ in ("Linear", "Conv1D", "Conv2d")

    model, _, layer = _middle(model, has_a_matrix)
    layer.weight.data[:4] = layer.weight.data[:4].flip(0)
    return model


def _shift_channels(model: Any, place: float) -> Any:
    import keras

    broken = keras.models.clone_model(model)
    broken.set_weights(model.get_weights())
    kernels = [each for each in broken.weights if each.name == "kernel"]
    values = np.array(kernel := kernels[min(int(place * len(kernels)), len(kernels) - 1)])
    values[..., :4] = np.roll(values[..., :4], 1, axis=-1)
    kernel.assign(values)
    return broken


def _repeat_a_tree(model: Any) -> Any:
    broken = copy.deepcopy(model)
    broken.estimators_[3] = broken.estimators_[2]
    return broken
