"""Keeps some layers of a float16 or bfloat16 PyTorch model in float32. It needs only PyTorch.

The casts are part of the model, and hold no state. A pickle of the model refers to this file by
name, so `import` the file both where the model is saved and where it is loaded.
"""

import inspect
import operator
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode, _get_current_function_mode
from torch.utils._pytree import tree_leaves, tree_map_only

HALF_TYPES = (torch.float16, torch.bfloat16)
_FLOAT_TYPES = (*HALF_TYPES, torch.float32)
# These layers take only inputs of their weights' type.
_STRICT_LAYERS = (
    *(nn.Linear, nn.Bilinear, nn.modules.conv._ConvNd, nn.RNNBase, nn.RNNCellBase),
    *(nn.LayerNorm, nn.GroupNorm, nn.modules.batchnorm._NormBase, nn.PReLU, nn.EmbeddingBag),
)
# These operations refuse a mix of types. The others promote it to float32 by themselves.
_STRICT_NAMES = """
    linear bilinear matmul __matmul__ __rmatmul__ mm bmm mv dot vdot inner tensordot einsum cross
    addmm addbmm baddbmm addmv chain_matmul multi_dot vecdot grouped_mm _grouped_mm
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d conv_tbc convolution
    layer_norm group_norm batch_norm instance_norm prelu embedding_bag
    native_layer_norm native_group_norm native_batch_norm
    scaled_dot_product_attention multi_head_attention_forward
    lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
    index_put index_add index_copy index_reduce put
    scatter scatter_add scatter_reduce masked_scatter
    lerp heaviside complex polar cdist meshgrid cartesian_prod isclose allclose
    grid_sample grid_sampler grid_sampler_2d grid_sampler_3d
    cross_entropy linear_cross_entropy nll_loss binary_cross_entropy multi_margin_loss
"""


def _operations(names: Collection[str]) -> set[Any]:
    homes = (torch, torch.Tensor, torch.linalg, nn.functional, operator)
    return {getattr(home, name) for home in homes for name in names if hasattr(home, name)}


_IN_PLACE = _operations(["__setitem__", *(f"{name}_" for name in _STRICT_NAMES.split())])
_STRICT_OPERATIONS = _operations(_STRICT_NAMES.split()) | _IN_PLACE


def copy_of(model: Any) -> Any:
    """`deepcopy` loses what `module.compile()` did, and a compiled `forward` runs the source."""
    copy = deepcopy(model)
    for old, new in zip(model.modules(), copy.modules(), strict=True):
        for name, wrapper in vars(old).items():
            method = inspect.isfunction(wrapper) and vars(wrapper).get("_torchdynamo_orig_callable")
            if isinstance(method, MethodType) and method.__self__ is old:
                compiler = inspect.getclosurevars(wrapper).nonlocals["self"]
                vars(new)[name] = compiler(MethodType(method.__func__, new))
    return copy


def keep_float32(model: Any, source: Any, names: Collection[str]) -> Any:
    """Give the named submodules and weights of `model` their values in `source`, in place.

    A kept layer's result stays in float32 until it meets a low-precision weight. So a large value
    can pass along a residual sum, or from one kept layer to the next.
    """
    if not names:
        return model
    for path, module in model.named_modules():
        for name, _ in [*module.named_parameters(recurse=False), *module.named_buffers("", False)]:
            if _is_within(f"{path}.{name}".lstrip("."), names):
                setattr(module, name, getattr(source.get_submodule(path), name))
    for path, module in model.named_modules():
        if path in names:
            _cast_on_entry(module, torch.float32)
        types = set(_float_types(module))
        if not _is_within(path, names) or types - {torch.float32}:
            _accept_float32(module, types)
    return model


def _is_within(path: str, names: Collection[str]) -> bool:
    return any(f"{path}.".startswith(f"{name}.") for name in names)


def _float_types(module: Any) -> Iterator[Any]:
    tensors = (*module.parameters(), *module.buffers())
    return (each.dtype for each in tensors if each.dtype in _FLOAT_TYPES)


def _accept_float32(module: Any, types: set[Any]) -> None:
    """Let a low-precision module take what a kept one hands on."""
    if isinstance(module, torch.jit.ScriptModule):  # Its code cannot be changed.
        return
    forward = module.forward
    is_built_in = isinstance(forward, MethodType) and forward.__module__.startswith("torch.nn.")
    if is_built_in and isinstance(module, _STRICT_LAYERS) and len(types) == 1:
        _cast_on_entry(module, *types)
    elif not is_built_in or len(inspect.signature(forward).parameters) > 1 or _is_mixed(module):
        module.forward = partial(_forward_with_casts, forward)
        module.forward.__wrapped__ = forward  # Exporters and `generate` read its signature.


def _is_mixed(module: Any) -> bool:
    return len({each.dtype for each in module.parameters(recurse=False)}) > 1


def _cast_on_entry(module: Any, dtype: Any) -> None:
    module.register_forward_pre_hook(partial(_cast_arguments, dtype), with_kwargs=True)


def _cast_arguments(dtype: Any, module: Any, args: Any, kwargs: Any) -> Any:
    return _cast((args, kwargs), dtype)


def _cast(values: Any, dtype: Any) -> Any:
    def cast(tensor: Any) -> Any:
        is_other = tensor.dtype in _FLOAT_TYPES and tensor.dtype != dtype
        return tensor.to(dtype) if is_other else tensor

    return tree_map_only(torch.Tensor, cast, values)


def _forward_with_casts(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A module's own code may bring two types together anywhere, and not only as it is entered."""
    if isinstance(_get_current_function_mode(), _Casts):  # Each thread has its own modes.
        return forward(*args, **kwargs)
    with _Casts():
        return forward(*args, **kwargs)


class _Casts(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _STRICT_OPERATIONS:
            tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
            if dtype := _common_type(func, [t for t in tensors if t.dtype in _FLOAT_TYPES]):
                args, kwargs = _cast((args, kwargs), dtype)
        return func(*args, **kwargs)


def _common_type(operation: Any, floats: list[Any]) -> Any:
    """That of the tensor that is written in place, or of a low-precision weight, or float32."""
    if all(each.dtype == floats[0].dtype for each in floats):
        return None
    if operation in _IN_PLACE:
        return floats[0].dtype
    weights = [each for each in floats if isinstance(each, nn.Parameter)]
    halves = [each.dtype for each in weights if each.dtype in HALF_TYPES]
    return halves[0] if halves else torch.float32
