"""Runs PyTorch code in float64, with no copy of the model: a weight is upcast as it is read."""

from contextlib import ExitStack
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from tensorfuzz.models.numerics.epsilons import epsilons_of

_DOUBLED = {
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
}


class Doubling(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, precision: str) -> None:
        """`precision` is that of the model's own run."""
        super().__init__()
        self._precision, self._undo = precision, list[ExitStack]()

    def __enter__(self) -> Any:
        self._undo.append(undo := ExitStack())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        undo.enter_context(epsilons_of(self._precision))
        return super().__enter__()

    def __exit__(self, *failure: Any) -> None:
        with self._undo.pop():
            super().__exit__(*failure)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A view, or a write in place, must reach the tensor itself.
        if func.is_view or func._schema.is_mutable:
            return func(*args, **(kwargs or {}))
        return func(*tree_map(_doubled, args), **tree_map(_doubled, kwargs or {}))


def _doubled(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return _DOUBLED.get(value, value)
    if isinstance(value, torch.Tensor) and value.dtype in _DOUBLED:
        return value.to(_DOUBLED[value.dtype])
    return value
