"""Puts PyTorch's calls into the terms of the shared rules for decisions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from tensorfuzz import Decision
from tensorfuzz.models.numerics.decision_log import Tensors
from tensorfuzz.models.numerics.decisions import Decider, Use, matters
from tensorfuzz.models.torch.tensors import leaves, to_numpy, upcast

_REDUCING = ("every", "some", "least", "most", "total", "largest", "smallest", "distance")


class Decisions:
    def __init__(self, count: int, watch: Collection[str]) -> None:
        self._watch, self._margins, self._device = watch, WeakIdKeyDictionary(), None
        self.decider = Decider(Tensors(torch, count, self._real, to_numpy), watch)

    def copy(self, tensor: Any) -> Any:
        made = tensor.clone()
        if tensor in self._margins:
            self._margins[made] = self._margins[tensor]
        return made

    def edge(self, site: str, headroom: Any) -> None:
        self.decider.log.record(site, Decision(distances=headroom[:, None], kind="edge"))

    def see(
        self,
        role: str,
        func: Any,
        site: Callable[[], str],
        operands: Sequence[Any],
        kwargs: Mapping[str, Any],
        result: Any,
    ) -> None:
        has_margin = any(torch.is_tensor(each) and each in self._margins for each in operands)
        if not operands or not (
            has_margin
            or matters(role, self._watch)
            or role == "cast"
            or func is torch.Tensor.__bool__
        ):
            return
        name, redo = func.__name__.partition(".")[0].strip("_"), None
        role, arguments, axis = _arranged(role, name, list(operands), kwargs, result)
        tensors = [each for each in arguments if torch.is_tensor(each)]
        if not tensors or not all(map(_is_plain, arguments)):
            return
        if name in ("getitem", "expand"):
            redo = partial(_again, func, operands[1:], kwargs)
        margins = [self._margins.get(each) if torch.is_tensor(each) else None for each in arguments]
        results, self._device = list(leaves([result])), tensors[0].device
        use = Use(
            role=role,
            site=site,
            arguments=arguments,
            results=results,
            margins=margins,
            axis=axis,
            redo=redo,
        )
        if (margin := self.decider.see(use)) is not None and torch.is_tensor(results[0]):
            self._margins[results[0]] = margin

    def _real(self, value: Any) -> Any:
        return upcast(
            value
            if torch.is_tensor(value)
            else torch.tensor(value, dtype=torch.float32, device=self._device)
        )


def _arranged(
    role: str, name: str, given: list[Any], kwargs: Mapping[str, Any], result: Any
) -> tuple[str, list[Any], Any]:
    """Return the role, the arguments and the axis, as a `Use` has them."""
    if name == "topk":
        is_largest = kwargs.get("largest", given[3] if given[3:] else True)
        return (
            role if is_largest else "smallest",
            given[:1],
            kwargs.get("dim", given[2] if given[2:] else -1),
        )
    if role in _REDUCING or (name in ("max", "min") and not any(map(torch.is_tensor, given[1:]))):
        axis = kwargs.get("dim", kwargs.get("axis", given[1] if given[1:] else None))
        return role, given[:1], tuple(axis) if isinstance(axis, list) else axis
    if role == "clip":
        ends = [kwargs.get(end, kwargs.get(f"{end}_val")) for end in ("min", "max")]
        return role, (given + ends[len(given) - 1 :])[:3], None
    if role in ("larger", "smaller"):
        return role, [*given, *(kwargs[end] for end in ("min", "max") if end in kwargs)][:2], None
    if role == "branch" or isinstance(result, bool):
        truths = [e for e in (*given, *kwargs.values()) if getattr(e, "dtype", None) == torch.bool]
        return "branch", truths[:1], None
    return role, given[: 1 if role in ("move", "cast", "whole", "activation") else 2], None


def _is_plain(value: Any) -> bool:
    if torch.is_tensor(value):
        return value.layout == torch.strided and not (value.is_nested or value.is_quantized)
    return value is None or isinstance(value, int | float)


def _again(func: Any, others: Sequence[Any], kwargs: Mapping[str, Any], first: Any) -> Any:
    return func(first, *others, **kwargs)
