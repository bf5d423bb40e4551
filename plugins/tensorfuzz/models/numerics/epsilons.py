"""Keeps a float64 run to the function that the model computes in its own type."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tensorfuzz import Arrays

_LIBRARIES = ("torch", "jax.numpy")


def own_type(inputs: Arrays, precision: str | None = None) -> str:
    """Return the type that a model computes in, as far as its inputs and options tell."""
    types = {column.dtype.name for column in inputs.values() if column.dtype.kind == "f"}
    return precision or (types.pop() if len(types) == 1 else "float32")


@contextmanager
def epsilons_of(dtype: str) -> Iterator[None]:
    """Within this, `finfo` answers for float64 as for `dtype`.

    Otherwise `x + finfo(x.dtype).eps` would be another function in float64, and the difference
    would pass for lost digits.
    """
    with ExitStack() as undo:
        for library in filter(None, map(sys.modules.get, _LIBRARIES)):
            undo.callback(setattr, library, "finfo", library.finfo)
            library.finfo = _answering(library.finfo, getattr(library, dtype))  # type: ignore[attr-defined]
        if torch := sys.modules.get("torch"):  # Its default epsilon is looked up out of our reach.
            undo.callback(setattr, torch, "rms_norm", torch.rms_norm)
            torch.rms_norm = _with_epsilon(torch.rms_norm, torch.finfo(torch.float32).eps)  # type: ignore[attr-defined]
        yield


def _answering(finfo: Any, dtype: Any) -> Callable[..., Any]:
    def stand_in(*arguments: Any, **named: Any) -> Any:
        facts = finfo(*arguments, **named)
        return finfo(dtype) if facts.bits == 64 else facts

    return stand_in


def _with_epsilon(rms_norm: Any, usual: float) -> Callable[..., Any]:
    def stand_in(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
        return rms_norm(input, normalized_shape, weight, usual if eps is None else eps)

    return stand_in
