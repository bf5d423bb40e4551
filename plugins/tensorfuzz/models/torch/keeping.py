"""Keeps some layers of a float16 or bfloat16 PyTorch model in float32. It needs only PyTorch."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

HALF_TYPES = (torch.float16, torch.bfloat16)


def keep_float32(model: Any, source: Any, names: Collection[str]) -> Any:
    """Give the named submodules and weights of `model` their values in `source`, in place.

    A kept layer's result stays in float32 until it meets a low-precision weight. So a large value
    can pass along a residual sum, or from one kept layer to the next.
    """
    for path, module in model.named_modules():
        for name, _ in [*module.named_parameters(recurse=False), *module.named_buffers("", False)]:
            if any(f".{path}.{name}.".replace("..", ".").startswith(f".{n}.") for n in names):
                setattr(module, name, getattr(source.get_submodule(path), name))
        if path in names:
            module.register_forward_pre_hook(_upcast_arguments, with_kwargs=True)
    mixing = _Mixing()
    for module in model.modules():
        module.register_forward_pre_hook(mixing.enter)
        module.register_forward_hook(mixing.leave, always_call=True)
    return model


def _upcast_arguments(module: Any, args: Any, kwargs: Any) -> Any:
    return _cast((args, kwargs), torch.float32)


def _cast(values: Any, dtype: Any) -> Any:
    def cast(tensor: Any) -> Any:
        return tensor.to(dtype) if tensor.dtype in (*HALF_TYPES, torch.float32) else tensor

    return tree_map_only(torch.Tensor, cast, values)


class _Mixing(TorchFunctionMode):  # type: ignore[misc]
    """Most operations take mixed types. One that refuses gets its weight's type, or float32."""

    depth = 0

    def enter(self, *_: Any) -> None:
        self.depth += 1
        if self.depth == 1:
            self.__enter__()

    def leave(self, *_: Any) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.__exit__(None, None, None)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        try:
            return func(*args, **kwargs or {})
        except (RuntimeError, ValueError):
            tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
            halves = [each for each in tensors if each.dtype in HALF_TYPES]
            if not halves or all(each.dtype != torch.float32 for each in tensors):
                raise
        weights = [each for each in halves if isinstance(each, torch.nn.Parameter)]
        args, kwargs = _cast((args, kwargs or {}), weights[0].dtype if weights else torch.float32)
        return func(*args, **kwargs)
