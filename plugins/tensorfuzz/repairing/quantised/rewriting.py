"""Makes a copy of a quantised graph, with new ranges and some changes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from tensorfuzz import Array, Arrays, ConfigError
from tensorfuzz.comparing.twin.intervention import Bounds
from tensorfuzz.metrics.gaps import norm
from tensorfuzz.models.onnx.expansion import unpacked_name
from tensorfuzz.models.onnx.levels import Levels
from tensorfuzz.models.onnx.weights import attributes_of
from tensorfuzz.repairing.onnx_file import Edit, name_nodes
from tensorfuzz.repairing.quantised import requantising
from tensorfuzz.repairing.quantised.changes import Change, Kind, of_kind, tensors_of
from tensorfuzz.repairing.quantised.products import DEQUANTISER, Product, Slot, products_of
from tensorfuzz.repairing.quantised.ranges import Pair
from tensorfuzz.repairing.quantised.unquantising import Unquantising

_PER_AXIS_OPSET = 13
_LARGEST_BIAS = 2**30


@dataclass(frozen=True)
class Original:
    model: Any
    constants: Mapping[str, Array]
    real: Arrays
    """The weights before their rounding, as far as the source shows them."""
    known: Arrays
    """Those of them that leave no doubt."""
    bounds: Bounds

    @cached_property
    def with_axes(self) -> Any:
        """The model in an opset whose dequantisers take an axis."""
        if next(o.version for o in self.model.opset_import if not o.domain) >= _PER_AXIS_OPSET:
            return self.model
        try:
            return name_nodes(onnx.version_converter.convert_version(self.model, _PER_AXIS_OPSET))
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise ConfigError(
                f"The repair needs opset {_PER_AXIS_OPSET}, and the file cannot be converted: "
                f"{error!s:.200}. Export it with a later opset."
            ) from error


class Rewriting:
    def __init__(
        self,
        original: Original,
        grids: Mapping[Pair, tuple[Array, Array]],
        changes: Collection[Change],
    ) -> None:
        self._edit = edit = Edit(original.with_axes if changes else original.model)
        self._original, self._changes = original, changes
        self._constants, self._known = dict(original.constants), dict(original.known)
        self._floats = tensors_of(changes, Kind.UNROUNDED, Kind.FLOAT32)
        self._in_floats = {each.node for each in of_kind(changes, Kind.UNROUNDED)}
        self._unquantising = Unquantising(
            edit, self._constants, self._known, original.bounds, self._floats, self._in_floats
        )
        self._requantised: dict[str, str] = {}
        products = list(products_of(edit, self._constants))
        spacings = [self._bias_spacing(each) for each in products]
        self._refit(grids)
        finer, unsaturated = (tensors_of(changes, k) for k in (Kind.FINER, Kind.UNSATURATED))
        for product, before in zip(products, spacings, strict=True):
            name = product.weight.levels.name
            if name in finer | unsaturated and name not in self._floats:
                self._per_channel(product, name in finer, name in unsaturated)
            self._rescale_bias(product, before)
        wider = tensors_of(changes, Kind.EIGHT_BITS)
        for node in (each for each in edit.nodes if each.op_type == "MatMulNBits"):
            if (name := unpacked_name(node)) not in self._floats and (
                name in finer or name in wider
            ):
                self._in_blocks(node, name, name in wider)
        self._unquantising.apply()
        self.model = edit.finished()

    def account(self, change: Change) -> str | None:
        """Say what a change of weights has come to. It is left out where it would not help."""
        return next(filter(None, map(self._requantised.get, change.tensors)), None)

    def _store(self, like: str, values: Array) -> str:
        self._constants[name := self._edit.store(f"{like}/refitted", values)] = values
        return name

    def _refit(self, grids: Mapping[Pair, tuple[Array, Array]]) -> None:
        names = {pair: list(map(self._store, pair, grid)) for pair, grid in grids.items()}
        for node in self._edit.nodes:
            for at in range(len(node.input) - 1):
                before = node.input[at - 1] if at else ""
                is_stored = before in self._original.real
                is_weight = is_stored and self._constants[before].dtype != np.int32
                if (pair := tuple(node.input[at : at + 2])) in names and not is_weight:
                    node.input[at : at + 2] = names[pair]

    def _bias_spacing(self, product: Product) -> Array | None:
        """Integer kernels take a bias's scale to be that of the input times that of the weight."""
        if not (product.bias and product.input and product.input.scale.name in self._constants):
            return None
        scales = (self._constants[each.scale.name] for each in (product.input, product.weight))
        return np.ravel(np.multiply(*scales))

    def _rescale_bias(self, product: Product, before: Array | None) -> None:
        bias, spacing = product.bias, self._bias_spacing(product)
        if not bias or before is None or spacing is None or np.array_equal(before, spacing):
            return
        name, holder = bias.name, bias.node
        if holder.op_type == DEQUANTISER:
            spacing = (np.ravel(self._constants[holder.input[1]]) * (spacing / before)).astype("f")
            holder.input[1:] = [self._store(holder.input[1], spacing.squeeze())]
            holder.input.append(self._store(name, np.zeros_like(spacing.squeeze(), np.int32)))
            if spacing.size > 1:
                requantising.set_attributes(holder, axis=self._constants[name].ndim - 1)
        levels = np.rint(self._original.real[name] / spacing.astype(float))
        bias.put(self._store(name, levels.clip(-(2**31), 2**31 - 1).astype(np.int32)))
        if name in self._known:
            self._known[bias.name] = self._known[name]

    def _per_channel(self, product: Product, if_finer: bool, if_saturating: bool) -> None:
        (levels, scale, zero), node = product.weight, product.node
        stored, weight = self._constants[levels.name], self._original.real.get(levels.name)
        axis, own = product.channel_axis(stored), attributes_of(levels.node)
        is_bytes = stored.dtype in (np.int8, np.uint8) and not own.get("block_size")
        if axis is None or weight is None or not is_bytes:
            return
        can_saturate = stored.dtype == np.int8 and self._is_integer_kernel(product)
        top = requantising.UNSATURATED_TOP if can_saturate else 127
        new = requantising.per_channel(weight, axis, stored.dtype, top, self._least_scale(product))
        old = self._constants[scale.name], self._constants.get(zero.name)
        if can_saturate and np.abs(stored.astype(int)).max() > top and if_saturating:
            account = "now has 7-bit weights per channel, which no CPU's kernels saturate on"
        elif if_finer and _error(weight, axis, *new) < 0.9 * _error(weight, axis, stored, *old):
            account = "now has a scale for each channel"
        else:
            return
        self._requantised[levels.name] = account
        if node.op_type == "ConvInteger":  # It takes one zero point, and is scaled afterwards.
            sides = (-1, *[1] * (weight.ndim - 2))
            new = new._replace(scale=new.scale.reshape(sides), zero=np.asarray(new.zero[0]))
        like = levels.name
        for slot, values in zip(product.weight, new, strict=True):
            slot.put(self._store(like, values))
        if levels.node.op_type == DEQUANTISER:
            requantising.set_attributes(levels.node, axis=axis)

    def _is_integer_kernel(self, product: Product) -> bool:
        if product.input is None:
            is_dynamic = product.node.op_type == "DynamicQuantizeMatMul"
            return is_dynamic and product.node.name not in self._in_floats
        return not self._unquantising.is_taken_out(product.input.levels.name)

    def _least_scale(self, product: Product) -> Array:
        """With a finer one, the bias's levels would not fit their type."""
        if not (product.bias and product.input and product.input.scale.name in self._constants):
            return np.zeros(())
        bias = np.abs(self._original.real[product.bias.name]).ravel()
        return np.asarray(bias / self._constants[product.input.scale.name].max() / _LARGEST_BIAS)

    def _in_blocks(self, node: Any, name: str, is_widened: bool) -> None:
        own, floats = attributes_of(node), self._constants[node.input[2]].dtype
        bits, size = own.get("bits", 4), own["block_size"]
        if is_widened and bits < 8:
            bits, self._requantised[name] = 8, "now has 8-bit weights"
        elif size > requantising.SMALL_BLOCK or not Slot(node, 3).name:
            size = min(size, requantising.SMALL_BLOCK)
            self._requantised[name] = f"now has blocks of {size} weights, each with a zero point"
        else:
            return
        requantising.in_blocks(self._edit, node, self._known[name], bits, size, floats)


def _error(weight: Array, axis: int, levels: Array, scale: Array, zero: Array | None) -> float:
    grid = Levels.of({"axis": axis}, levels.shape, np.ravel(scale), zero, levels.dtype)
    return norm(grid.real(levels) - weight)
