"""Finds the PyTorch operations that made a NaN or infinity, inside its own layers too."""

import traceback
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from tensorfuzz.models.numerics.operations import find
from tensorfuzz.models.numerics.provenance import Forward, Marks, Provenance, Value, spread
from tensorfuzz.models.numerics.sites import Site, running_site
from tensorfuzz.models.torch.tensors import to_numpy

_OVERWRITES = ("copy", "fill", "zero")


class Watcher(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, provenance: Provenance, layers: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self._provenance = provenance
        self._layer_names = {id(module): name for name, module in (layers or {}).items()}
        self._marks = WeakIdKeyDictionary()
        self._written: dict[int, Marks] = {}
        """By the address of a storage: what was written in place, which all its views share."""
        self._forward_sites: dict[int, Site] = {}
        self._forward_arguments: dict[int, list[Any]] = {}
        """Both are by the number of the node that differentiates the operation."""
        self.saw_any = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.saw_any, kwargs = True, kwargs or {}
        name = func.overloadpacket.__name__.strip("_")
        in_place = func._schema.is_mutable
        given = [*args[name in _OVERWRITES :], *(v for k, v in kwargs.items() if k != "out")]
        given = [each for each in tree_leaves(given) if _is_real(each) or isinstance(each, float)]
        before = [self.value(each) for each in given] if in_place else None
        if torch.is_grad_enabled() and any(getattr(t, "requires_grad", False) for t in given):
            self._remember(name, [each.array for each in before] if before else given)
        result = func(*args, **kwargs)
        for tensor in filter(_is_real, () if "empty" in name else tree_leaves(result)):
            if not tensor.isfinite().all():
                arguments = before or [self.value(each) for each in given]
                operation, site = find("torch", name), self._site(name)
                forward = self._forward if site.backward else None
                marks = self._provenance.step(operation, site, arguments, _copy(tensor), forward)
                self._marks[tensor] = marks
                if in_place and tensor._base is not None:
                    self._write_through(tensor, marks)
        return result

    def _remember(self, operation: str, arguments: list[Any]) -> None:
        # Autograd has just numbered the node that will differentiate this operation.
        if (number := torch.autograd._get_sequence_nr() - 1) not in self._forward_sites:
            self._forward_sites[number] = self._site(operation)
            self._forward_arguments[number] = arguments

    def _write_through(self, view: Any, marks: Marks) -> None:
        address = view.untyped_storage().data_ptr()
        self._written[address] = spread([self._written.get(address, {}), marks])

    def value(self, given: Any) -> Value:
        if isinstance(given, float):
            return Value(np.array(given))
        written = self._written.get(given.untyped_storage().data_ptr(), {})
        return Value(_copy(given), {**written, **self._marks.get(given, {})})

    def _site(self, operation: str) -> Site:
        if (node := torch._C._current_autograd_node()) is None:
            return running_site(operation, self._layer(), self._layer_names)
        site = self._forward_sites.get(node._sequence_nr()) or running_site(node.name())
        return replace(site, backward=True)

    def _forward(self) -> Forward | None:
        node = torch._C._current_autograd_node()
        # The operations inside a custom function are not what is differentiated.
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            return Forward(node.name().removesuffix("Backward"), find("torch", "custom"), ())
        if (site := self._forward_sites.get(node._sequence_nr())) is None:
            return None
        arguments = list(map(_copy, self._forward_arguments[node._sequence_nr()]))
        return Forward(site.operation, find("torch", site.operation), arguments)

    def _layer(self) -> str | None:
        """Name the running layer if it is one of PyTorch's, whose lines tell the user nothing."""
        for frame, _ in traceback.walk_stack(None) if self._layer_names else ():
            if isinstance(module := frame.f_locals.get("self"), torch.nn.Module):
                is_torchs = type(module).__module__.startswith("torch.")
                return self._layer_names.get(id(module)) if is_torchs else None
        return None


def _is_real(value: Any) -> bool:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_dense and not value.is_nested and (value.is_floating_point() or value.is_complex())


def _copy(tensor: Any) -> Any:
    return to_numpy(tensor).copy()  # The model may yet overwrite it.
