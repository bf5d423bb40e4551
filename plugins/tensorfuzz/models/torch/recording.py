"""Records the results of a PyTorch forward pass, and the gradient that comes back to each."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode

from tensorfuzz import Arrays
from tensorfuzz.models.numerics.places import RunningPlaces, place_of
from tensorfuzz.models.numerics.sites import Line, Site
from tensorfuzz.models.torch.tensors import leaves, to_numpy
from tensorfuzz.sdk.inspection import Recorded

_ESCAPES = ("item", "tolist", "numpy", "array", "float")
_APPLY = torch.autograd.Function.apply.__func__.__code__


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, sources: Mapping[str, Any], places: RunningPlaces) -> None:
        super().__init__()
        self._sources, self._places = sources, places
        self._results: list[tuple[Recorded, Any]] = []
        """Each with its edge in autograd's graph, which outlasts any change in place."""
        self._known: set[tuple[Any, int]] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name(func), kwargs or {}
        given = [each for each in leaves([*args, *kwargs.values()]) if torch.is_tensor(each)]
        if _is_in_a_custom_function() or not any(each.requires_grad for each in given):
            return func(*args, **kwargs)
        for each in given:
            self._note_custom(each)
        if name in _ESCAPES:
            self._note(name, "escape", args[0].detach())
            return func(args[0].detach(), *args[1:], **kwargs)
        result = func(*args, **kwargs)
        if torch.is_tensor(result) and result.is_floating_point() and not result.requires_grad:
            # It gets a gradient of its own, which shows how much was lost here.
            with torch.enable_grad():
                result = result.detach().requires_grad_().clone()
            self._note(name if torch.is_grad_enabled() else f"{name} under no_grad", "stop", result)
            return result
        for each in leaves([args[0] if name == "setitem" else result]):
            if torch.is_tensor(each) and (each.requires_grad or each.dtype == torch.bool):
                self._note(name, "operation", each)
        return result

    def results(
        self, outputs: Iterable[Any], targets: list[Any], weights: list[Any]
    ) -> list[Recorded]:
        for each in filter(torch.is_tensor, outputs):
            self._note_custom(each)
        edges = [edge for _, edge in self._results if edge]
        slopes = iter(_gradients(targets, edges, weights) if targets and edges else [])
        found = []
        for result, edge in self._results:
            if edge and (slope := next(slopes, None)) is not None:
                pull = partial(self._pull, edge, slope)
                result = replace(result, incoming=to_numpy(slope), pull=pull)
            found.append(result)
        return found

    def _pull(self, edge: Any, incoming: Any) -> Arrays:
        slopes = _gradients([edge], list(self._sources.values()), [incoming])
        pairs = zip(self._sources, slopes, strict=True)
        return {name: to_numpy(slope) for name, slope in pairs if slope is not None}

    def _note(self, name: str, role: Any, tensor: Any, site: Site | None = None) -> None:
        key, place = (site.place, partial(place_of, site)) if site else self._places.here(name)
        edge = get_gradient_edge(tensor) if tensor.requires_grad else None
        self._known.add((tensor.grad_fn, tensor.output_nr))
        value = to_numpy(tensor).copy()  # The model may yet overwrite it.
        self._results.append((Recorded(place=place, key=key, role=role, value=value), edge))

    def _note_custom(self, tensor: Any) -> None:
        """No mode sees a call of `apply`, so its result is noted when that is first used."""
        node = tensor.grad_fn
        if isinstance(node, BackwardCFunction) and (node, tensor.output_nr) not in self._known:
            owner = node._forward_cls
            code = getattr(owner.backward, "__wrapped__", owner.backward).__code__
            line = Line(code.co_filename, code.co_firstlineno + _decorators(code))
            self._note(
                "",
                "custom",
                tensor,
                Site(operation=f"{owner.__name__}.backward", line=line, column=0),
            )


def _decorators(code: Any) -> int:
    """A function's code starts at its first decorator, and not at `def`."""
    lines = (Line(code.co_filename, code.co_firstlineno + each).code for each in range(8))
    return next((at for at, text in enumerate(lines) if text.startswith("def ")), 0)


def _gradients(targets: list[Any], sources: list[Any], weights: list[Any]) -> Any:
    return torch.autograd.grad(targets, sources, weights, retain_graph=True, allow_unused=True)


def _name(func: Any) -> str:
    name = getattr(func, "__name__", str(func))
    return str(getattr(func.__self__, "__name__", name) if name == "__get__" else name).strip("_")


def _is_in_a_custom_function() -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_code is not _APPLY:
        frame = frame.f_back
    return frame is not None
