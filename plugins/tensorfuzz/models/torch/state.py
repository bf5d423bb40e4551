"""Puts a module back as it was, so that no row affects a later one, or the user's own work."""

import copy
import operator
from collections import deque
from typing import Any

import torch

from tensorfuzz import TensorFuzzError
from tensorfuzz.models.torch.torchao import shares_scales

_MOST_WEIGHT_BYTES = 2**30
_THOROUGH_PASSES = 3
_PYTORCHS_OWN = frozenset(vars(torch.nn.Module())) - {"_buffers", "_parameters"}


class State:
    def __init__(self, model: Any) -> None:
        modules = list(model.modules())
        self._attributes = [(vars(each), dict(vars(each))) for each in modules]
        self._scripted = [
            (each, name, buffer)
            for each in modules
            if isinstance(each, torch.jit.ScriptModule)
            for name, buffer in each.named_buffers(recurse=False)
        ]
        self._containers: list[tuple[Any, Any]] = []
        tensors = {id(each): each for each in model.buffers()}
        for _, attributes in self._attributes:
            for name in attributes.keys() - _PYTORCHS_OWN:
                self._collect(attributes[name], tensors, depth=2)
        weights = {id(each): each for each in model.parameters() if _can_be_kept(each)}
        is_large = sum(each.nbytes for each in weights.values()) > _MOST_WEIGHT_BYTES
        self._watched = {
            key: (each, each.detach().clone())
            for key, each in tensors.items()
            if key not in weights and _can_be_kept(each)
        }
        self._weights = [
            (w, None if is_large else w.detach().clone(), w._version) for w in weights.values()
        ]
        self._passes = 0

    def restore(self, thorough: bool = False) -> None:
        """Comparing weights is slow, so mostly only their count of changes in place is read."""
        self._passes += 1
        for weight, saved, version in self._weights:
            is_touched = weight._version != version
            if saved is None and is_touched:
                raise TensorFuzzError(
                    "The model changes its own weights as it runs, and they are too large to put "
                    "back. So each row would depend on the rows before it."
                )
            is_due = thorough or self._passes <= _THOROUGH_PASSES
            if saved is not None and (is_touched or (is_due and not torch.equal(weight, saved))):
                self._watched[id(weight)] = weight, saved
        for held, saved in (*self._attributes, *self._containers):
            if not _holds_the_same(held, saved):
                held.clear()
                (held.extend if isinstance(held, list | deque) else held.update)(saved)
        for module, name, buffer in self._scripted:
            setattr(module, name, buffer)
        for tensor, saved in self._watched.values():
            if tensor.shape != saved.shape:
                tensor.data = saved.clone()
            elif not torch.equal(tensor, saved):
                tensor.data.copy_(saved)

    def _collect(self, value: Any, tensors: dict[int, Any], depth: int) -> None:
        if isinstance(value, torch.Tensor):
            tensors[id(value)] = value
        elif isinstance(value, list | deque | dict | set | tuple) and depth:
            if not isinstance(value, tuple):
                self._containers.append((value, copy.copy(value)))
            for each in value.values() if isinstance(value, dict) else value:
                self._collect(each, tensors, depth - 1)


def _holds_the_same(held: Any, saved: Any) -> bool:
    pair = (each.values() if isinstance(each, dict) else each for each in (held, saved))
    return len(held) == len(saved) and all(map(operator.is_, *pair))


def _can_be_kept(tensor: Any) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not (
        tensor.is_nested or tensor.is_meta or tensor.is_quantized or tensor.is_inference()
    )


def couples_rows(model: Any) -> bool:
    """Tell whether quantisation scales are taken from the whole batch."""
    for module in model.modules():
        nodes = module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ()
        is_dynamic = "quantized.dynamic" in type(module).__module__
        is_observing = bool(torch.as_tensor(getattr(module, "observer_enabled", 0)).any())
        if is_dynamic or is_observing or any("choose_qparams" in str(n.target) for n in nodes):
            return True
    return any(map(shares_scales, model.parameters()))
