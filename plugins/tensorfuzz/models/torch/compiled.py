"""Finds the parts of a module that `torch.compile` has wrapped."""

import inspect
from collections.abc import Iterator
from types import MethodType
from typing import Any

import torch

from tensorfuzz.models.numerics.compilers import is_compiled, is_dynamos


def uses_dynamo(model: Any) -> bool:
    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    return any(any(_wrappers(each)) for each in modules) or is_compiled([model, *modules])


def compile_alike(source: Any, copy: Any) -> None:
    """A copy loses what `module.compile()` did, and its compiled `forward` runs the source."""
    for old, new in zip(source.modules(), copy.modules(), strict=True):
        for name, wrapper in _wrappers(old):
            method = wrapper._torchdynamo_orig_callable
            if getattr(method, "__self__", None) is old:
                compiler = inspect.getclosurevars(wrapper).nonlocals["self"]
                vars(new)[name] = compiler(MethodType(method.__func__, new))


def _wrappers(module: Any) -> Iterator[tuple[str, Any]]:
    return ((name, each) for name, each in vars(module).items() if is_dynamos(each))
