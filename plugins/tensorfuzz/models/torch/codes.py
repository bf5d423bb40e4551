"""Finds the weights that a module keeps as small codes, beside scales that its own code applies."""

import math
import re
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from tensorfuzz.models.torch.levels import along, by_block, code_spacing, is_float8

_SCALE, _ZERO = re.compile(r"scale|step|delta|(^|_)s$", re.I), re.compile(r"zero|zp|offset", re.I)


class Codes(NamedTuple):
    """They stand for (codes - zero) * scale."""

    codes: Any
    scale: Any
    zero: Any

    def values(self) -> Any:
        return (self.codes.detach().float() - self.zero) * self.scale

    def spacing(self) -> Any:
        return self.scale * code_spacing(self.codes)


def codes_in(module: Any) -> Iterator[tuple[str, Codes]]:
    """A wrong guess hides no defect: the twin moves no code by more than half a level."""
    if isinstance(module, torch.fx.GraphModule):
        yield from _in_graph(module)
    held = {**vars(module), **dict(module.named_buffers(recurse=False))}
    held |= dict(module.named_parameters(recurse=False))
    tensors = {n: t for n, t in held.items() if type(t) in (torch.Tensor, torch.nn.Parameter)}
    for name, codes in tensors.items():
        is_small = codes.dtype in (torch.int8, torch.uint8) or is_float8(codes)
        if not is_small or codes.dim() < 2 or _ZERO.search(name):
            continue
        if not is_float8(codes) and not (codes.float().abs() > 1).any():  # It is a mask.
            continue
        # Of several weights' scales, the one whose name is most like this one's comes first.
        others = sorted(tensors.keys() - {name}, key=lambda other: _unlikeness(name, other))
        fitting = [
            n for n in others if tensors[n].numel() and not codes.numel() % tensors[n].numel()
        ]
        scales = [n for n in fitting if _may_be_scales(n, tensors[n])]
        if scale := next((n for n in scales if _SCALE.search(n)), next(iter(scales), None)):
            size = tensors[scale].numel()
            zeros = (tensors[n] for n in fitting if _ZERO.search(n) and tensors[n].numel() == size)
            if found := _laid_out(codes, tensors[scale], next(zeros, None)):
                yield name, found
        elif is_float8(codes):
            yield name, Codes(codes, torch.ones(()), 0)


def _in_graph(module: Any) -> Iterator[tuple[str, Codes]]:
    """A program that has been quantised after its export states each weight's scales."""

    def read(node: Any) -> Any:
        return attrgetter(node.target)(module) if isinstance(node, torch.fx.Node) else node

    for node in module.graph.nodes:
        is_stored = all(each.op == "get_attr" for each in node.all_input_nodes)
        if is_stored and str(node.target).startswith("quantized_decomposed.dequantize_per_"):
            codes, scale, zero, axis = map(read, node.args[:4])
            shape = along(codes, axis) if "per_channel" in str(node.target) else ()
            scale, zero = (torch.as_tensor(0 if v is None else v).float() for v in (scale, zero))
            yield node.args[0].target, Codes(codes, scale.reshape(shape), zero.reshape(shape))


def _unlikeness(name: str, other: str) -> tuple[int, str]:
    return -len(set(name.split("_")) & set(other.split("_"))), other


def _may_be_scales(name: str, tensor: Any) -> bool:
    is_float = tensor.is_floating_point() and not is_float8(tensor)
    return bool(is_float and "bias" not in name and not _ZERO.search(name) and (tensor >= 0).all())


def _laid_out(codes: Any, scale: Any, zero: Any) -> Codes | None:
    """The codes that share a scale reach the end of their range, which shows how they lie."""
    blocks = list(_blocks(codes.shape, scale))
    if not blocks:
        return None
    block = max(blocks, key=lambda each: _least_reach(codes, each))
    scale = by_block(scale, codes.shape, block)
    if scale.median() > 1:  # Weights are small, so this one divides.
        scale = 1 / scale
    zero = 0 if zero is None else by_block(zero, codes.shape, block)
    return Codes(codes, scale.clamp(min=torch.finfo(torch.float32).tiny), zero)


def _blocks(shape: Any, scale: Any) -> Iterator[list[int]]:
    """Yield the shapes that the codes of one scale may have."""
    count, every = scale.numel(), range(len(shape))
    counts = [
        [count if at == axis else 1 for at in every] for axis in every if shape[axis] == count
    ]
    if scale.dim() == len(shape):
        counts.append(list(scale.shape))
    counts += [[shape[0], count // shape[0], *[1] * (len(shape) - 2)], [1] * len(shape)]
    for each in counts:
        if math.prod(each) == count and not any(s % n for s, n in zip(shape, each, strict=True)):
            yield [side // n for side, n in zip(shape, each, strict=True)]


def _least_reach(codes: Any, block: list[int]) -> float:
    sides = [n for side, size in zip(codes.shape, block, strict=True) for n in (side // size, size)]
    reach = codes.float().abs().reshape(sides).amax(list(range(1, len(sides), 2)))
    return float(reach[reach > 0].min()) if reach.any() else 0
