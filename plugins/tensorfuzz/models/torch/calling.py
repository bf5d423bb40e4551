"""What a module, a function or an exported program takes, and how to call it with named tensors."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, TensorArgument

from tensorfuzz import ConfigError, InputSpec, ModelInfo
from tensorfuzz.models.torch.tensors import to_numpy
from tensorfuzz.sdk import Signature

Call = tuple[list[Any], dict[str, Any]]
# A detector in torchvision's style returns a list with a mapping for each image. Exports do not.
_DETECTIONS = {n: f"output_0.{n}" for n in ("boxes", "scores", "labels", "masks", "keypoints")}


class BySignature:
    def __init__(self, model: Any) -> None:
        self._positional: list[str] = []
        if isinstance(model, torch.jit.ScriptModule):
            arguments = model.forward.schema.arguments[1:]
            required = {each.name: not each.has_default_value() for each in arguments}
        else:
            # torch.compile and DataParallel take anything, and pass it to the module inside.
            inner = model.module if isinstance(model, torch.nn.DataParallel) else model
            inner = getattr(inner, "_orig_mod", inner)
            every = inspect.signature(getattr(inner, "forward", inner)).parameters.values()
            named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            self._positional = [p.name for p in named if p.kind is p.POSITIONAL_ONLY]
            required = {p.name: p.default is p.empty for p in named}
        self._by_name = bool(required)
        specs = {name: InputSpec(required=needed) for name, needed in required.items()}
        self.info = ModelInfo(inputs=specs or {"input": InputSpec()}, aliases=_DETECTIONS)

    def arrange(self, tensors: Mapping[str, Any]) -> Call:
        # Forward hooks see only positional arguments, so the first goes by position if it can.
        first = next(iter(self.info.inputs or {}))
        if list(tensors) == [first] or not self._by_name:
            return list(tensors.values()), {}
        named = dict(tensors)
        return [named.pop(name) for name in self._positional if name in named], named


class ByFunction:
    def __init__(self, function: Any) -> None:
        signature = Signature(function)
        self.arrange = signature.arrange
        self.info = ModelInfo(inputs=signature.inputs, aliases=_DETECTIONS)


class ByExport:
    def __init__(self, program: Any, batched: bool) -> None:
        specs = program.graph_signature.input_specs
        self._arguments = [each.arg for each in specs if each.kind == InputKind.USER_INPUT]
        self._structure = program.call_spec.in_spec
        examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
        taken = {a.name: examples[a.name] for a in self._arguments if isinstance(a, TensorArgument)}
        if not taken:
            raise ConfigError("An exported program must take tensors.")
        batch = next((each.shape[0] for each in taken.values() if batched and each.dim()), 1)
        fixed, most = (batch, None) if isinstance(batch, int) else _bounds(program, batch)
        inputs = {name: _spec(example, batched) for name, example in taken.items()}
        self.info = ModelInfo(
            inputs=inputs, batch_size=fixed, max_batch_size=most, has_size_guards=True
        )

    def arrange(self, tensors: Mapping[str, Any]) -> Call:
        leaves = [
            tensors[each.name] if isinstance(each, TensorArgument) else each.value
            for each in self._arguments
        ]
        positional, named = self._structure.unflatten(leaves)
        return list(positional), named


def calling_for(model: Any, batched: bool) -> BySignature | ByFunction | ByExport:
    if isinstance(model, torch.export.ExportedProgram):
        return ByExport(model, batched)
    return BySignature(model) if isinstance(model, torch.nn.Module) else ByFunction(model)


def _bounds(program: Any, batch: Any) -> tuple[int | None, int | None]:
    allowed = program.range_constraints.get(batch.node.expr)
    if allowed is None:
        return None, None
    # PyTorch records a least size of 2 for axes that take 1 as well.
    fixed = int(allowed.lower) if allowed.lower > 2 else None
    return fixed, int(allowed.upper) if allowed.upper < 2**31 else None


def _spec(example: Any, batched: bool) -> InputSpec:
    sides = example.shape[1:] if batched else example.shape
    shape = tuple(size if isinstance(size, int) else None for size in sides)
    return InputSpec(
        axes=tuple(None if isinstance(size, int) else str(size) for size in sides),
        is_scalar=not example.dim(),
        shape=shape,
        dtype=np.dtype(to_numpy(torch.empty(0, dtype=example.dtype)).dtype),
    )
