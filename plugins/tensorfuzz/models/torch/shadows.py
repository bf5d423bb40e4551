"""The float32 tensors that stand beside a model's own, and hold what nothing has rounded."""

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

HALF_TYPES = (torch.float16, torch.bfloat16)


class Shadows:
    def __init__(self) -> None:
        self._of = WeakIdKeyDictionary()

    def __contains__(self, value: Any) -> bool:
        """Tell whether an argument of an operation has another value in the twin."""
        if not torch.is_tensor(value):
            return any(value is each for each in HALF_TYPES)
        is_rounded = value.dtype in HALF_TYPES or value.is_quantized
        return is_rounded or value in self._of or self._is_in_a_shadow(value)

    def __setitem__(self, real: Any, shadow: Any) -> None:
        if real is not shadow:
            self._of[real] = shadow

    def in_float32(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.in_float32(each) for each in value]
        if value not in self:
            return value
        if not torch.is_tensor(value):
            return torch.float32
        if value not in self._of:
            if self._is_in_a_shadow(value):
                self._of[value] = self._part_of_base(value)
            else:
                self._of[value] = (
                    value.dequantize() if value.is_quantized else value.detach().float()
                )
        return self._of[value]

    def prepare_to_write(self, target: Any) -> None:
        """What is written in place needs a shadow, as does the tensor that it is a view of."""
        for each in (target._base, target):
            if each is not None and self.in_float32(each) is each:
                self._of[each] = each.detach().clone()

    def write_through(self, view: Any) -> None:
        """A visit may have replaced the view's shadow with one that shares nothing."""
        if self._is_in_a_shadow(view):
            self._part_of_base(view).copy_(self.in_float32(view).clone())

    def _is_in_a_shadow(self, view: Any) -> bool:
        base = view._base
        if base is None or base not in self._of or base.dtype != view.dtype or view.is_nested:
            return False
        return bool(self._of[base].stride() == base.stride() and self._of[base].shape == base.shape)

    def _part_of_base(self, view: Any) -> Any:
        shadow = self._of[view._base]
        offset = shadow.storage_offset() + view.storage_offset() - view._base.storage_offset()
        return shadow.as_strided(view.shape, view.stride(), offset)


def laid_out_like(real: Any, shadow: Any) -> Any:
    """A quantised kernel picks its own strides, and the model takes views that suit those."""
    if shadow.stride() == real.stride() or shadow.shape != real.shape:
        return shadow
    return torch.empty_strided(real.shape, real.stride(), dtype=shadow.dtype).copy_(shadow)
