"""The module under test: in the right mode, type and place, and left as it was found."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tensorfuzz import Arrays, ConfigError, ModelInfo
from tensorfuzz.models.numerics.compilers import without_dynamo
from tensorfuzz.models.numerics.dynamo import Caches, always_compiled
from tensorfuzz.models.numerics.epsilons import epsilons_of
from tensorfuzz.models.torch.calling import calling_for
from tensorfuzz.models.torch.compiled import uses_dynamo
from tensorfuzz.models.torch.keeping import copy_of, keep_float32
from tensorfuzz.models.torch.levels import is_float8
from tensorfuzz.models.torch.low_precision import keepable, narrowing_of
from tensorfuzz.models.torch.state import State, couples_rows
from tensorfuzz.models.torch.tensors import weight_types, working_device
from tensorfuzz.models.torch.weights import is_quantised
from tensorfuzz.sdk import (
    as_array,
    choose_layers,
    low_precision_format,
    name_outputs,
    row_count,
    without_batch_axis,
)
from tensorfuzz.sdk.copies import KEPT_INPUTS, check_converted, coarsest_format

_CONVERTERS = {"float16": "half", "bfloat16": "bfloat16", "float64": "double"}


def deep_copy(module: Any) -> Any:
    try:
        return copy_of(module) if isinstance(module, torch.nn.Module) else copy.deepcopy(module)
    except Exception as error:
        raise ConfigError(
            f"The module cannot be copied, as `precision`, `training` and `device` need: {error}"
        ) from error


class Subject:
    def __init__(
        self,
        model: Any,
        training: bool,
        precision: str | None,
        device: str | None,
        layers: Sequence[str],
        keep: Sequence[str],
        eager: bool,
        batched: bool,
    ) -> None:
        self._is_exported = isinstance(model, torch.export.ExportedProgram)
        if self._is_exported and training:
            raise ConfigError("An exported program keeps the mode that it was exported in.")
        self._calling = calling_for(model, batched)
        specs, self.batched = (self._calling.info.inputs or {}).items(), batched
        self._unbatched = [name for name, spec in specs if spec.is_scalar]
        model = model.module() if self._is_exported else model
        self._training, self._modes = training, list[tuple[Any, bool]]()
        self._dtype = getattr(torch, precision) if precision else None
        self._device = working_device(device) if device else None
        self._is_module = isinstance(model, torch.nn.Module)
        can_hook = self._is_module and not (
            self._is_exported or isinstance(model, torch.jit.ScriptModule)
        )
        self._moved = f".to({device!r})" if device else ""
        self._can_keep = bool(low_precision_format(precision) and can_hook)
        if keep and not can_hook:
            raise ConfigError(
                "keep_float32 needs a torch.nn.Module that is not exported or scripted."
            )
        self._kept = choose_layers(keep, keepable(model, True)) if keep else []
        if self._is_module and (training or precision or device):
            # Training moves batch statistics, which a fuzzer's inputs would ruin.
            model = deep_copy(model).to(device=self._device)
            source = deep_copy(model) if keep else None
            if precision:  # Not `to`, which would drop the imaginary part of a complex weight.
                model = getattr(model, _CONVERTERS[precision])()
                check_converted(precision, weight_types(model))
            if keep:
                keep_float32(model, source, self._kept)
        self.model, self._eager = model, eager
        self._is_compiled = not eager and uses_dynamo(model)
        self.can_map = not (batched or self._is_module or uses_dynamo(model))
        """It is a function of one example, which vmap may be able to run on many."""
        self._caches: Caches | None = None
        self.weights = list(model.parameters()) if self._is_module else []
        held = [*self.weights, *(model.buffers() if self._is_module else ())]
        self._device = self._device or next((each.device for each in held), torch.device("cpu"))
        floats = (each for each in held if each.is_floating_point())
        self._dtype = self._dtype or next((w.dtype for w in floats if not is_float8(w)), None)
        self.precision = precision
        if KEPT_INPUTS in self._kept:
            self._dtype = torch.float32
        self._state: State | None = None
        self.couples_rows = self._is_module and couples_rows(model)
        submodules = model.named_modules() if can_hook else ()
        self.submodules = {name: each for name, each in submodules if name}
        self._chosen = choose_layers(layers, self.submodules)

    def describe(self) -> ModelInfo:
        kinds = {type(each).__name__ for each in self.submodules.values()}
        layers = self.model.modules() if self._is_module else ()
        shares_statistics = self._training and any(
            "BatchNorm" in type(each).__name__ for each in layers
        )
        mode = "exported" if self._is_exported else "training" if self._training else "eval"
        how = "compiled" if self._is_compiled else "eager" if self._eager else None
        floats = coarsest_format(str(each.dtype) for each in self.weights)
        return replace(
            self._calling.info,
            layers=tuple(name for name in self.submodules if name not in self._chosen),
            channels="first" if "Conv2d" in kinds else None,
            max_batch_size=1 if self.couples_rows else self._calling.info.max_batch_size,
            walks_any_batch=self.couples_rows,
            coupling="quantisation scales"
            if self.couples_rows
            else "batch statistics"
            if shares_statistics
            else None,
            precision=self.precision or ("int8" if is_quantised(self.model) else floats),
            mode=", ".join(filter(None, ["PyTorch", mode, how, self.precision, str(self._device)])),
            weight_count=sum(w.numel() for w in self.weights if not torch.nn.parameter.is_lazy(w)),
            narrowing=narrowing_of(self.model, True, self._usage()) if self._can_keep else None,
        )

    def _usage(self) -> list[str]:
        method, mode = _CONVERTERS[str(self.precision)], "train" if self._training else "eval"
        return [
            "def convert(model):",
            f'    """Return a copy of a float32 model. Give it inputs of {self._dtype}."""',
            f"    keep = {self._kept!r}",
            f"    source = copy_of(model){self._moved}.{mode}()",
            f"    return keep_float32(copy_of(source).{method}(), source, keep)",
        ]

    def with_module(self, module: Any) -> "Subject":
        """Return one that feeds another module alike, and runs it in the mode that it is in."""
        other = copy.copy(self)
        other.model, other.weights = module, list(module.parameters())
        other.submodules, other._state = dict(module.named_modules()), None
        return other

    def enter(self) -> None:
        if self._is_module and not self._is_exported:
            self._modes = [(each, each.training) for each in self.model.modules()]
            self.model.train(self._training)
        self._caches = Caches(self._is_compiled)
        self.restore()  # Now, since the reference may be the same module, and run first.

    def restore(self) -> None:
        """Call this before each pass. A lazy module has no state to keep until it has run."""
        if self._state:
            self._state.restore()
        elif self._is_module and not any(map(torch.nn.parameter.is_lazy, self.weights)):
            self._state = State(self.model)

    def leave(self) -> None:
        if self._state:
            self._state.restore(thorough=True)
            self._state = None
        for module, training in self._modes:  # Parents come before their children.
            module.train(training)
        if self._caches:
            self._caches.release()

    def first_run(self, run: Callable[[], Arrays]) -> Arrays:
        """A model may use low precision only to store its weights, and then it takes float32."""
        try:
            return run()
        except RuntimeError:
            if self.precision or not low_precision_format(dtype := self._dtype):
                raise
            self._dtype = torch.float32
            with suppress(RuntimeError):
                return run()
            self._dtype = dtype
            raise

    @contextmanager
    def fed_as(self, dtype: Any) -> Iterator[None]:
        """Within this, float inputs are given this type."""
        usual, self._dtype = self._dtype, dtype
        try:
            yield
        finally:
            self._dtype = usual

    def tensors(self, inputs: Arrays) -> dict[str, Any]:
        declared = self._calling.info.inputs or {}
        made = {}
        for name, column in inputs.items():
            own_type = declared[name].dtype if name in declared else None
            tensor = torch.from_numpy(column.astype(own_type or column.dtype))
            keeps_type = own_type is not None and not self.precision
            dtype = self._dtype if tensor.is_floating_point() and not keeps_type else None
            made[name] = tensor.to(device=self._device, dtype=dtype)
        return made

    def as_deployed(self, tensors: Mapping[str, Any], layers: Sequence[str]) -> dict[str, Any]:
        """Run whatever is compiled as compiled. Nothing may be watching this pass."""
        if self._eager:
            return self(tensors, layers)
        names, hidden = [*self._chosen, *layers], {}
        if self._is_compiled and names:  # Hooks would be ignored, or compiled in for good.
            hidden, names = {n: t for n, t in self(tensors, layers).items() if n in names}, []
            self.restore()
        with always_compiled():
            return self._run(tensors, names) | hidden

    def __call__(self, tensors: Mapping[str, Any], layers: Sequence[str] = ()) -> dict[str, Any]:
        """Run the eager original, which can be watched."""
        with without_dynamo():
            return self._run(tensors, [*self._chosen, *layers])

    def _run(self, tensors: Mapping[str, Any], layers: Sequence[str]) -> dict[str, Any]:
        if self.maps_over(tensors):
            return dict(torch.vmap(partial(self._call, layers=layers))(dict(tensors)))
        unbatched = self._unbatched if self.batched else tensors
        return self._call(without_batch_axis(tensors, unbatched), layers)

    def maps_over(self, tensors: Mapping[str, Any]) -> bool:
        return self.can_map and row_count(tensors) > 1

    def _call(self, tensors: Mapping[str, Any], layers: Sequence[str]) -> dict[str, Any]:
        # Copies, since a module may change its input in place.
        positional, named = self._calling.arrange({n: t.clone() for n, t in tensors.items()})
        is_copy = self.precision == "float64"
        with (
            self._recording(layers) as hidden,
            epsilons_of("float32") if is_copy else nullcontext(),
        ):
            result = self.model(*positional, **named)
        named = name_outputs(result)
        return {n: o if torch.is_tensor(o) else as_array(n, o) for n, o in named.items()} | hidden

    @contextmanager
    def _recording(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        hidden: dict[str, Any] = {}

        def record(name: str, module: Any, arguments: Any, result: Any) -> None:
            tensors = [each for each in tree_leaves(result) if torch.is_tensor(each)]
            if tensors:  # A copy, or an in-place ReLU after it would change it.
                hidden[name] = tensors[0].clone()

        with ExitStack() as hooks:
            for name in names:
                hooks.enter_context(
                    self.submodules[name].register_forward_hook(partial(record, name))
                )
            yield hidden
