"""Shows each PyTorch operation on whole numbers, beside its result in float64."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tensorfuzz.models.numerics.integers import can_wrap, shown
from tensorfuzz.models.numerics.places import RunningPlaces
from tensorfuzz.models.torch.tensors import leaves, to_numpy
from tensorfuzz.sdk.inspection import See

_WHOLE = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_INDICES = ("index", "indices")


class IntegerWatcher(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, see: See, places: RunningPlaces) -> None:
        super().__init__()
        self._see, self._places = see, places

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__.strip("_"), kwargs or {}
        if not can_wrap(name):
            return func(*args, **kwargs)
        before = args
        if func._schema.is_mutable and _is_whole(args[0]):
            before = (args[0].clone(), *args[1:])
        result = func(*args, **kwargs)
        if not _is_whole(result):
            return result

        def in_float64() -> Any:
            roles = (each.name for each in func._schema.arguments)
            given = [
                a if r in _INDICES else _doubled(a) for r, a in zip(roles, before, strict=False)
            ]
            return to_numpy(func(*given, **{k: _doubled(v) for k, v in kwargs.items()}))

        operands = leaves(before[name == "copy" :])
        arguments = [to_numpy(a) for a in operands if torch.is_tensor(a) or isinstance(a, int)]
        key, place = self._places.here("a conversion" if "copy" in name else name)
        other = shown(self._see, name, key, place, arguments, to_numpy(result), in_float64)
        return result if other is None else result.copy_(torch.tensor(other))


def _is_whole(value: Any) -> bool:
    return torch.is_tensor(value) and value.dtype in _WHOLE and value.layout == torch.strided


def _doubled(value: Any) -> Any:
    if torch.is_tensor(value):
        return value.to(torch.float64, copy=True)
    return torch.float64 if isinstance(value, torch.dtype) else value
