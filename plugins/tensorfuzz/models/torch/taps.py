"""Watches the risky operations and the decisions that a PyTorch model calls."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from tensorfuzz.metrics.formats import format_of
from tensorfuzz.models.numerics.decisions import matters
from tensorfuzz.models.numerics.edges import RESULT, Call, Tap, masking, reduce_by_row
from tensorfuzz.models.numerics.graphs import LARGEST_MASK
from tensorfuzz.models.numerics.operations import Operation, find
from tensorfuzz.models.numerics.sites import running_site
from tensorfuzz.models.torch.attention import attention_mask
from tensorfuzz.models.torch.decisions import Decisions
from tensorfuzz.models.torch.tensors import leaves, upcast

_MASKED = "\0masked"
_ATTENTION = find("torch", "attention")._replace(names={"all": "attention"}, edges=masking)


class Taps(TorchFunctionMode):  # type: ignore[misc]
    """Measures every edge that the inputs can move, or only those that are `wanted`."""

    def __init__(
        self,
        inputs: Iterable[Any],
        count: int,
        wanted: Collection[str] | None,
        layers: Mapping[str, Any],
        watch: Collection[str],
    ) -> None:
        super().__init__()
        self._watch, self.decisions = watch, Decisions(count, watch)
        self._count, self._wanted = count, wanted
        self._moved = WeakIdKeyDictionary(dict.fromkeys(inputs, frozenset()))
        """The tensors that an input affects, each with the masks and saturating edges behind it."""
        self._paths = {id(module): name for name, module in layers.items()}
        self._visits: Counter[str] = Counter()
        self._matter: set[str] = set()
        self.found: dict[str, Tap] = {}

    def measures(self) -> dict[str, str]:
        return {name: tap.measure for name, tap in self.found.items() if name in self._matter}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = list(leaves([*args, *kwargs.values()]))
        if not (sources := [self._moved[each] for each in given if self._is_moved(each)]):
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "").partition(".")[0]  # An export calls "log.default".
        operation = find("torch", bare := name.removeprefix("special_").removeprefix("linalg_"))
        behind = frozenset[str]().union(*sources)
        if self._wanted is None and any(_is_mask(g) for g in given if not self._is_moved(g)):
            behind |= {_MASKED}
        operands = [*args, *(kwargs[k] for k in ("input", "other", "exponent") if k in kwargs)]
        if (
            name.startswith("__i")
            or kwargs.get("inplace")
            or (name.endswith("_") and not name.endswith("__"))
        ):
            is_read = operation.edges or matters(operation.decision, self._watch)
            if is_read and self._is_moved(operands[0]):  # It is about to be overwritten.
                operands[0] = self.decisions.copy(operands[0])
                self._moved[operands[0]] = behind
        elif operation.limited:
            args = [_with_finite_gradient(each) for each in args]
        result = func(*args, **kwargs)
        if "risks" in self._watch and (mask := attention_mask(name, args, kwargs)) is not None:
            self._measure(_ATTENTION, [mask], mask, -1, behind | {_MASKED}, is_moved=True)
        elif "risks" in self._watch and operation.edges and (main := _main(result)) is not None:
            axis = kwargs.get("dim", args[1] if len(args) > 1 else None)
            behind = self._measure(operation, operands, main, axis, behind)
        if operation.decision and "decisions" in self._watch:
            site = partial(self._site, bare.strip("_"), with_column=True)
            self.decisions.see(operation.decision, func, site, operands, kwargs, result)
        for tensor in filter(
            torch.is_tensor, leaves([args[0] if name == "__setitem__" else result])
        ):
            self._moved[tensor] = behind
        return result

    def _site(self, operation: str, with_column: bool = False) -> str:
        found = running_site(operation, paths=self._paths)
        line = found.caller or found.line
        column = f":{found.column}" if with_column and found.column and not found.caller else ""
        place = ", ".join(filter(None, [found.within, line and f"{line}{column}"]))
        return f"{place} ({operation})" if place else operation

    def _is_moved(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value in self._moved

    def _measure(
        self,
        operation: Operation,
        operands: list[Any],
        result: Any,
        axis: Any,
        behind: frozenset[str],
        is_moved: bool = False,
    ) -> frozenset[str]:
        """Return what lies behind the result."""
        if not (operation.edges and (result.is_floating_point() or operation.kind == "div")):
            return behind
        floats, source = (format_of(str(getattr(t, "dtype", ""))) for t in (result, operands[0]))
        exponent = operands[-1] if isinstance(operands[-1], int | float) else None
        call = Call(floats, source, exponent, axis if isinstance(axis, int) else -1)
        if not (edges := operation.edges(call)):
            return behind
        site = self._site(operation.kind)
        self._visits[site] += 1
        site += f" #{self._visits[site]}" if self._visits[site] > 1 else ""
        for edge in (each for each in edges if max(each.reads) < len(operands)):
            name, read = (
                edge.named(site),
                [result if at == RESULT else operands[at] for at in edge.reads],
            )
            is_wanted = edge.when != "masked" or _MASKED in behind
            is_wanted = is_wanted if self._wanted is None else name in self._wanted
            # The risks are settled by the first row, and a branch may hide others from it.
            is_late = self._wanted is not None and operation.limited and "decisions" in self._watch
            if (is_wanted or is_late) and (
                is_moved or RESULT in edge.reads or any(map(self._is_moved, read))
            ):
                distance = edge.distance(torch, *map(upcast, read))
                tap = Tap(edge.measure, *reduce_by_row(distance, self._count, torch))
                if not is_wanted:
                    self.decisions.edge(name, tap.headroom)
                    continue
                self.found[name] = tap
                if edge.when == "feeding":
                    behind |= {name}
                else:
                    self._matter |= {name, *(behind if operation.limited else ())}
        return behind


def _is_mask(value: Any) -> bool:
    if torch.is_tensor(value) and value.layout == torch.strided and value.is_floating_point():
        return bool(value.numel() <= LARGEST_MASK and value.isinf().any())
    return isinstance(value, float) and math.isinf(value)


def _with_finite_gradient(value: Any) -> Any:
    """One harmless sqrt(0) would otherwise turn the gradient of every signal into NaN."""
    if torch.is_grad_enabled() and getattr(value, "requires_grad", False):
        value = value.view_as(value)
        value.register_hook(lambda slope: slope if slope is None else slope.nan_to_num(0, 0, 0))
    return value


def _main(result: Any) -> Any:
    """Of a decomposition's parts, return the values and not the vectors."""
    parts = [each for each in leaves([result]) if torch.is_tensor(each)]
    return min(reversed(parts), key=torch.Tensor.dim, default=None)
