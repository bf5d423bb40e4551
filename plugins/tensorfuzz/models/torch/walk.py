"""Follows a PyTorch model an operation at a time, with a float32 shadow of each rounded tensor.

The model's own code goes on with its 16-bit and quantised tensors, since it may ask them for
their type.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tensorfuzz import Array, Arrays, Visit
from tensorfuzz.models.torch.quantised_steps import QuantisedSteps, is_quantised_kernel
from tensorfuzz.models.torch.shadows import HALF_TYPES, Shadows, laid_out_like
from tensorfuzz.models.torch.steps import Sites, Steps
from tensorfuzz.models.torch.tensors import leaves
from tensorfuzz.models.torch.weights import Quantised, float_tensors

_ABOUT_TYPES = ("q_", "qscheme", "assert_tensor_metadata")


class Memory:
    """What is slow to find out, and the same on every walk of one model."""

    def __init__(self, model: Any) -> None:
        self.quantised, self.sites = Quantised(model), Sites()


class Walker(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self,
        model: Any,
        layers: Mapping[str, Any],
        weights: Arrays | None,
        visit: Visit | None,
        memory: Memory | None = None,
    ) -> None:
        super().__init__()
        memory, self._cleanup = memory or Memory(model), ExitStack()
        self._shadows, self._steps = Shadows(), Steps(layers, visit, memory.sites)
        for name, tensor in float_tensors(model):
            self._steps.sources[tensor] = (name,)
            if weights and name in weights:
                self._shadows[tensor] = torch.from_numpy(weights[name]).to(tensor.device)
        self._quantised = QuantisedSteps(
            model, memory.quantised, weights or {}, self._shadows, self._steps
        )

    def __enter__(self) -> Any:
        self._cleanup.enter_context(self._quantised.above_the_dispatcher())
        return super().__enter__()

    def __exit__(self, *failure: Any) -> None:
        with self._cleanup:
            super().__exit__(*failure)

    def begin(self, tensor: Any, column: Array) -> None:
        """An input is rounded as it enters a low-precision model."""
        if tensor.dtype in HALF_TYPES:
            self._shadows[tensor] = torch.tensor(column, dtype=torch.float32, device=tensor.device)

    def in_float32(self, value: Any) -> Any:
        """Return what a tensor would hold if nothing had been rounded."""
        return self._shadows.in_float32(value)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        (operation, in_place, is_quantised), kwargs = _facts(func), kwargs or {}
        if self._quantised.is_in_a_fake or operation.startswith(_ABOUT_TYPES):
            return func(*args, **kwargs)
        if is_quantised:
            return self._quantised.kernel(operation, func, args, kwargs)
        given = list(leaves([*args, *kwargs.values()]))
        tensors = [each for each in given if torch.is_tensor(each)]
        is_shadowed = any(each in self._shadows for each in given)
        if is_shadowed and in_place:
            self._shadows.prepare_to_write(tensors[0])
        upcast = is_shadowed and self._upcast(args, kwargs)
        result = func(*args, **kwargs)
        unrounded = func(*upcast[0], **upcast[1]) if upcast else result
        if not isinstance(result, torch.Tensor | tuple | list):  # Such as a number to branch on.
            return unrounded
        reads = self._steps.behind(tensors)
        for real, shadow in zip(leaves([result]), leaves([unrounded]), strict=True):
            if not torch.is_tensor(real):
                continue
            self._quantised.check(operation, real, tensors)
            self._steps.sources[real] = reads
            is_same = func.is_view and real.numel() == tensors[0].numel()
            if not ((is_same and real.dtype == tensors[0].dtype) or "empty" in operation):
                shadow = self._steps.show(operation, real, shadow, None, in_place, func.is_view)
            if real.is_quantized and not func.is_view:
                shadow = laid_out_like(real, shadow)
                shadow = self._quantised.requantised(operation, real, shadow, tensors[0])
            self._shadows[real] = shadow
            if in_place and real._base is not None:
                self._shadows.write_through(real)
                self._steps.sources[real._base] = self._steps.behind([real._base, real])
        return result

    def _upcast(self, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
        unrounded, options = (
            self.in_float32(args),
            {k: self.in_float32(v) for k, v in kwargs.items()},
        )
        if (dtype := options.get("dtype")) and unrounded and torch.is_tensor(unrounded[0]):
            # Codes lie between their levels in the twin, so no cast may make them whole again.
            are_codes = unrounded[0].is_floating_point() and not args[0].is_floating_point()
            options["dtype"] = torch.float32 if are_codes and dtype != torch.bool else dtype
        return unrounded, options


class _Facts(NamedTuple):
    operation: str
    in_place: bool
    is_quantised: bool


@cache
def _facts(func: Any) -> _Facts:
    operation = func.overloadpacket.__name__.strip("_")
    return _Facts(operation, func._schema.is_mutable, is_quantised_kernel(str(func)))
