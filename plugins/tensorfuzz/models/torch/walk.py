"""Follows a PyTorch model an operation at a time, with a float32 shadow of each narrow tensor.

The model's own code goes on with its narrow tensors, since it may ask them for their type.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import chain
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from tensorfuzz import Array, Arrays, Step, Weight
from tensorfuzz.models.numerics.sites import Site, running_site
from tensorfuzz.models.numerics.walks import Visit, narrow
from tensorfuzz.models.torch.tensors import leaves, to_numpy

_NARROW = (torch.float16, torch.bfloat16)


def weights_of(model: Any) -> dict[str, Weight]:
    return {
        name: Weight(values=to_numpy(_wide(each)), format=narrow(each.dtype))
        for name, each in _stored(model)
    }


def _stored(model: Any) -> Iterable[tuple[str, Any]]:
    if not isinstance(model, torch.nn.Module):
        return ()
    every = chain(model.named_parameters(), model.named_buffers())
    return [(n, t) for n, t in every if t.is_floating_point() and t.layout == torch.strided]


class Walker(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self, model: Any, layers: Mapping[str, Any], weights: Arrays | None, visit: Visit | None
    ) -> None:
        super().__init__()
        self._visit, self._paths = visit, {id(module): name for name, module in layers.items()}
        self._shadows, self._sources = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        for name, tensor in _stored(model):
            self._sources[tensor] = (name,)
            if weights and name in weights:
                self._shadows[tensor] = torch.from_numpy(weights[name]).to(tensor.device)
        self._sites: dict[tuple[Any, ...], Site] = {}
        self._visits: Counter[str] = Counter()

    def begin(self, tensor: Any, column: Array) -> None:
        """An input is rounded as it enters a narrow model."""
        if tensor.dtype in _NARROW:
            self._shadows[tensor] = torch.tensor(column, dtype=torch.float32, device=tensor.device)

    def wide(self, value: Any) -> Any:
        """Return what a tensor would hold if nothing had been rounded."""
        if isinstance(value, list | tuple):
            return [self.wide(each) for each in value]
        if not torch.is_tensor(value):
            return torch.float32 if any(value is each for each in _NARROW) else value
        if value.dtype in _NARROW and value not in self._shadows:
            self._shadows[value] = value.detach().float()
        return self._shadows.get(value, value)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation, in_place = _facts(func)
        kwargs = kwargs or {}
        tensors = [each for each in leaves([*args, *kwargs.values()]) if torch.is_tensor(each)]
        is_shadowed = any(each in self._shadows or each.dtype in _NARROW for each in tensors)
        is_shadowed |= any(each is dtype for each in (*args, *kwargs.values()) for dtype in _NARROW)
        if is_shadowed and in_place and self.wide(target := tensors[0]) is target:
            self._shadows[target] = target.detach().clone()
        widened = is_shadowed and (self.wide(args), {k: self.wide(v) for k, v in kwargs.items()})
        result = func(*args, **kwargs)
        wide = func(*widened[0], **widened[1]) if widened else result
        if not isinstance(result, torch.Tensor | tuple | list):  # Such as a number to branch on.
            return wide
        reads = tuple({name: 0 for each in tensors for name in self._sources.get(each, ())})
        for real, shadow in zip(leaves([result]), leaves([wide]), strict=True):
            if not torch.is_tensor(real):
                continue
            if real is not shadow:
                self._shadows[real] = shadow
            self._sources[real] = reads
            is_same = func.is_view and (real.numel(), real.dtype) == (
                tensors[0].numel(),
                tensors[0].dtype,
            )
            if self._visit and _is_plain_float(real) and not is_same and "empty" not in operation:
                self._show(operation, real, shadow, reads, in_place)
        return result

    def _show(
        self, operation: str, real: Any, shadow: Any, reads: tuple[str, ...], in_place: bool
    ) -> None:
        assert self._visit is not None
        site = self._site(operation)
        node = site.operation + (f" at {line}" if (line := site.caller or site.line) else "")
        self._visits[place := f"{site.within}: {node}"] += 1
        step = Step(
            name=f"{place} #{self._visits[place]}",
            node=node,
            operation=site.operation,
            layer=site.within,
            reads=reads,
            format=narrow(real.dtype),
        )
        self._sources[real] = (step.name,)
        value = to_numpy(shadow).copy()  # The model may yet overwrite it.
        if (changed := self._visit(step, value)) is not value:
            # The same strides, since the model may take a view of it.
            made = shadow if in_place else torch.empty_like(shadow)
            made.copy_(torch.tensor(changed))
            if made is not real:
                self._shadows[real] = made

    def _site(self, operation: str) -> Site:
        """Reading the whole stack is slow, and a generator comes to each place many times."""
        frame, places = sys._getframe(), []
        while frame := frame.f_back:  # type: ignore[assignment]
            places.append((frame.f_code, frame.f_lasti))
            if frame.f_code.co_name == "forward":
                break
        key = (operation, frame and id(frame.f_locals.get("self")), *places)
        if key not in self._sites:
            self._sites[key] = running_site(operation, paths=self._paths)
        return self._sites[key]


@cache
def _facts(func: Any) -> tuple[str, bool]:
    """Return an operation's name, and whether it works in place."""
    if "quantize" in str(func):
        raise NotImplementedError(f"it calls {func}, which has no float form here")
    return func.overloadpacket.__name__.strip("_"), func._schema.is_mutable


def _wide(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in _NARROW else tensor


def _is_plain_float(tensor: Any) -> bool:
    return bool(
        tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_nested
    )
