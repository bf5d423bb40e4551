"""Watches the risky operations that a PyTorch model calls."""

import inspect
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from tensorfuzz.models.numerics import risks

_SPELLINGS = {
    "div": "truediv itruediv divide true_divide floor_divide floordiv",
    "reciprocal": "rdiv rtruediv",
    "remainder": "mod",
    "pow": "ipow float_power",
    "mul": "rmul imul multiply",
    "cast": "to half type type_as to_copy",
    "matmul": "mm bmm addmm baddbmm",
    "conv": "conv1d conv2d conv3d convolution",
    "norm": "vector_norm matrix_norm",
    "sigmoid": "expit",
}
_KINDS = {name: kind for kind, names in _SPELLINGS.items() for name in names.split()}
_NOT_THE_MODEL = (str(Path(torch.__file__).parent), str(Path(__file__).parent), "<")


class Tap(NamedTuple):
    measure: str
    headroom: Any
    reached: Any


class Taps(TorchFunctionMode):  # type: ignore[misc]
    """Measures every edge that the inputs can move, or only those that are `wanted`."""

    def __init__(self, inputs: Iterable[Any], count: int, wanted: Collection[str] | None) -> None:
        super().__init__()
        self._count, self._wanted = count, wanted
        self._moved = WeakIdKeyDictionary(dict.fromkeys(inputs, frozenset()))
        """The tensors that an input affects, each with the saturating edges that lie behind it."""
        self._visits: Counter[str] = Counter()
        self._matter: set[str] = set()
        self.found: dict[str, Tap] = {}

    def measures(self) -> dict[str, str]:
        return {name: tap.measure for name, tap in self.found.items() if name in self._matter}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        sources = [t for t in _tensors([*args, *kwargs.values()]) if t in self._moved]
        if not sources:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        kind, in_place = _kind(name)
        operands = [
            *args,
            *(kwargs[key] for key in ("input", "other", "exponent") if key in kwargs),
        ]
        # An operation in place is about to overwrite its argument.
        before = self._operands(operands) if kind and in_place else None
        result = func(*args, **kwargs)
        behind = frozenset[str]().union(*(self._moved[each] for each in sources))
        if kind and _is_risky(kind, operands[0], result):
            axis = kwargs.get("dim", args[1] if kind == "softmax" and len(args) > 1 else None)
            names = self._measure(kind, operands, before or self._operands(operands), result, axis)
            if kind in risks.SATURATING:
                behind |= names
            else:
                self._matter |= names | (behind if names and kind in risks.LIMITED else set())
        for tensor in _tensors([args[0] if name == "__setitem__" else result]):
            self._moved[tensor] = behind
        return result

    def _operands(self, operands: list[Any]) -> list[Any]:
        moved = [t if torch.is_tensor(t) and t in self._moved else None for t in operands[:2]]
        return [None if each is None else _widened(each) for each in (*moved, None)]

    def _measure(
        self, kind: str, operands: list[Any], values: list[Any], result: Any, axis: Any
    ) -> set[str]:
        site = _site(kind)
        self._visits[site] += 1
        site += f" #{self._visits[site]}" if self._visits[site] > 1 else ""
        is_fixed_power = kind == "pow" and isinstance(operands[-1], int | float)
        operation = risks.Operation(
            kind=kind,
            library=torch,
            arguments=values,
            result=_widened(result),
            floats=torch.finfo(result.dtype),
            exponent=operands[-1] if is_fixed_power else None,
            axis=axis if isinstance(axis, int) else -1,
        )
        names = set()
        for side, measure, distance in risks.RULES[kind](operation):
            name = f"{site}, {side}" if side else site
            if self._wanted is None or name in self._wanted:
                self.found[name] = Tap(measure, *risks.reduce_by_row(distance, self._count, torch))
                names.add(name)
        return names


@cache
def _kind(name: str) -> tuple[str | None, bool]:
    """Return the operation's name in the rules, and whether it works in place."""
    name = name.partition(".")[0]  # An exported program calls "log.default".
    bare = name.strip("_").removeprefix("special_").removeprefix("linalg_").replace("arc", "a")
    kind = _KINDS.get(bare, bare)
    in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    return kind if kind in risks.RULES else None, in_place


def _is_risky(kind: str, first: Any, result: Any) -> bool:
    if not torch.is_tensor(result) or not result.is_floating_point():
        return False
    if kind == "cast":
        return bool(result.dtype == torch.float16 and first.dtype != torch.float16)
    return kind not in risks.NARROW or bool(result.dtype == torch.float16)


def _tensors(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _widened(tensor: Any) -> Any:
    # Always a copy: a backward pass needs the values, and the model may yet overwrite them.
    real = tensor.abs() if tensor.is_complex() else tensor
    return real.to(torch.float64 if real.dtype == torch.float64 else torch.float32, copy=True)


def _site(kind: str) -> str:
    """Name an operation after the line of the model that called it."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_MODEL):
        if frame.f_code.co_filename.endswith("subject.py"):
            return kind  # No line of the user's lies between the call and here.
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno} ({kind})" if frame else kind
