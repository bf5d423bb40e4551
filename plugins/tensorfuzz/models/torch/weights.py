"""A module's weights as the real numbers that they stand for, however they are stored."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import torch

from tensorfuzz import Weight
from tensorfuzz.models.torch import torchao
from tensorfuzz.models.torch.codes import Codes, codes_in
from tensorfuzz.models.torch.levels import grid_of, is_float8
from tensorfuzz.models.torch.tensors import to_numpy
from tensorfuzz.sdk import low_precision_format


class Part(NamedTuple):
    name: str
    values: Any
    """A float32 tensor."""
    spacing: Any = None
    format: str | None = None


class Quantised:
    """The weights that are not plain float tensors. Reading them is slow, so it is done once."""

    def __init__(self, model: Any) -> None:
        self.packed: dict[Any, list[Part | None]] = {}
        """By `key`: the weights and then the biases that one of PyTorch's kernels has packed."""
        self.tensors: dict[int, Part] = {}
        """By id: torchao's tensors, and PyTorch's whose own type is quantised."""
        self.codes: list[tuple[Part, Codes]] = []
        for name, held in _held(model):
            if _is_packed(held):
                parts = enumerate(_unpacked(held))
                self.packed[key(held)] = [_part(f"{name}.{at}", each) for at, each in parts]
            elif isinstance(held, Codes):
                self.codes.append((Part(name, held.values(), held.spacing()), held))
            elif torchao.is_torchaos(held):
                whole = self.tensors[id(held)] = Part(name, *torchao.dequantised(held))
                self.codes += [(whole, codes)] if (codes := torchao.codes_of(held)) else []
            elif part := _part(name, held):
                self.tensors[id(held)] = part

    def parts(self) -> Iterator[Part]:
        packed = filter(None, chain.from_iterable(self.packed.values()))
        return chain(packed, self.tensors.values(), (part for part, _ in self.codes))


def key(packed: Any) -> int:
    """Each call wraps the same object anew, and only its hash stays."""
    return hash(packed)


def weights_of(model: Any) -> dict[str, Weight]:
    floats = {
        name: Weight(
            values=to_numpy(t.float() if low_precision_format(t.dtype) else t),
            format=low_precision_format(t.dtype),
        )
        for name, t in float_tensors(model)
    }
    return floats | {
        name: Weight(
            values=to_numpy(values),
            spacing=None if spacing is None else to_numpy(spacing),
            format=floats_in,
        )
        for name, values, spacing, floats_in in Quantised(model).parts()
    }


def float_tensors(model: Any) -> list[tuple[str, Any]]:
    if not isinstance(model, torch.nn.Module):
        return []
    return [
        (name, each)
        for name, each in chain(model.named_parameters(), model.named_buffers())
        if each.is_floating_point() and each.layout == torch.strided
        if not (torchao.is_torchaos(each) or is_float8(each))
    ]


def is_quantised(model: Any) -> bool:
    """Tell whether its weights or its activations are rounded to levels."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    return any(
        hasattr(each, "fake_quant_enabled") or torchao.is_fake_quantiser(each) for each in modules
    ) or any(True for _ in _held(model))


def _held(model: Any) -> Iterator[tuple[str, Any]]:
    for path, module in model.named_modules() if isinstance(model, torch.nn.Module) else ():
        own = module.named_parameters(recurse=False), module.named_buffers(recurse=False)
        every: Iterator[tuple[str, Any]] = chain(vars(module).items(), *own, codes_in(module))
        for name, held in every:
            is_tensor = torchao.is_torchaos(held) or (torch.is_tensor(held) and held.is_quantized)
            if is_tensor or _is_packed(held) or isinstance(held, Codes):
                yield f"{path}.{name}".lstrip("."), held


def _is_packed(value: Any) -> bool:
    return type(value) is torch.ScriptObject and value._type().name().endswith("ParamsBase")


def _unpacked(packed: Any) -> list[Any]:
    kind = packed._type().name()
    if kind.startswith("Embedding"):
        return [torch.ops.quantized.embedding_bag_unpack(packed)]
    if kind.startswith("Cell"):
        _, biases, _, _, linears = packed.__getstate__()[0]
        weights, own = zip(*map(_unpacked, linears), strict=True)
        return [*weights, *(biases or own)]
    if kind.startswith("Linear"):
        return list(packed.__getstate__()[0])
    return list(packed.unpack())


def _part(name: str, tensor: Any) -> Part | None:
    if tensor is None:
        return None
    if tensor.is_quantized:
        return Part(name, tensor.dequantize(), torch.from_numpy(grid_of(tensor).spacing))
    # A packed matrix that comes back as floats was kept in float16.
    return Part(name, tensor.detach(), format="float16" if tensor.dim() > 1 else None)
