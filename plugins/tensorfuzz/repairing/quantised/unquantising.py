"""Takes some quantisers out of an ONNX graph."""

from collections.abc import Collection
from typing import Any

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from tensorfuzz import Array, Arrays
from tensorfuzz.comparing.twin.intervention import Bounds
from tensorfuzz.models.onnx.expansion import QUANTISERS, Expansion, is_quantised, unpacked_name
from tensorfuzz.models.onnx.levels import Levels
from tensorfuzz.models.onnx.weights import MOVES, attributes_of, holds_levels
from tensorfuzz.repairing.onnx_file import Edit
from tensorfuzz.repairing.quantised.products import DEQUANTISER, scaling_of
from tensorfuzz.repairing.quantised.requantising import set_attributes

# These can be done to floats as they are to levels.
_ON_LEVELS = (*MOVES, "Resize")


class Unquantising:
    def __init__(
        self,
        edit: Edit,
        constants: dict[str, Array],
        known: Arrays,
        bounds: Bounds,
        levels: Collection[str],
        nodes: Collection[str],
    ) -> None:
        """`levels` are the quantisers' results and the stored levels that become floats. `nodes`
        no longer round their argument within themselves. `known` holds the source's weights."""
        self._edit, self._constants, self._known, self._bounds = edit, constants, known, bounds
        self._levels, self._nodes = set(levels), nodes
        self._floats: dict[str, str] = {}
        self._index()

    def is_taken_out(self, levels: str) -> bool:
        return self._origin(levels) in self._levels

    def apply(self) -> None:
        self._index()
        self._edit.nodes = [part for node in self._edit.nodes for part in self._opened(node)]
        self._index()
        for node in list(self._edit.nodes):
            if node.op_type == "Gather":
                self._gather_levels(node)
            # Between quantisers, ONNX Runtime would quantise a float kernel again as it loads.
            has_float_kernel = any(map(self._is_widened_kernel, node.input))
            was_given_levels = bool(node.input and self._dequantiser(node.input[0]))
            self._read_floats(node, every=has_float_kernel)
            is_product = node.op_type in ("MatMul", "Gemm")
            # Behind a dequantiser, ONNX Runtime would pick a kernel that rounds the floats again.
            if is_product and was_given_levels and not self._dequantiser(node.input[0]):
                node.input[1] = self._spelt_out(node.input[1])
        for node in (each for each in list(self._edit.nodes) if each.op_type == DEQUANTISER):
            self._replace_dequantiser(node)

    def _replace_dequantiser(self, node: Any) -> None:
        """It keeps its result's name, by which the graph's outputs and its branches read it."""
        scale = self._constants.get(node.input[1], 0)
        if self.is_taken_out(node.input[0]):
            given = self._float_of(node.input[0], node)
        elif np.ndim(scale) > 1:  # As an LSTM's have. A dequantiser takes that only for blocks.
            given = self._spelt_out(node.output[0])
        else:
            return
        if given != node.output[0]:
            node.op_type, node.domain, node.input[:] = "Identity", "", [given]
            del node.attribute[:]

    def _index(self) -> None:
        self._makers = {name: node for node in self._edit.nodes for name in node.output}
        self._readers = {name: node for node in self._edit.nodes for name in node.input}

    def _origin(self, levels: str) -> str:
        while (node := self._makers.get(levels)) and node.op_type in (*_ON_LEVELS, "Cast"):
            levels = node.input[0]
        return levels

    def _opened(self, node: Any) -> list[Any]:
        """Write a quantised operator as a float one between quantisers, if one of those goes."""
        if not is_quantised(node) or node.op_type in (*QUANTISERS, DEQUANTISER):
            return [node]
        tensors = [*node.input, *node.output, unpacked_name(node)]
        if not any(map(self.is_taken_out, tensors)):
            if node.name not in self._nodes:
                return [node]
            if node.op_type == "MatMulNBits":
                set_attributes(node, accuracy_level=0)
                return [node]
        before = set(self._constants)
        parts = list(Expansion(node, self._constants))
        self._edit.reserve(name for part in parts for name in part.output)
        for name in sorted(self._constants.keys() - before - {unpacked_name(node)}):
            self._edit.store(name, self._constants[name])
        if node.op_type.endswith("Integer") and not self._give_scales(node, parts):
            return [node]
        main = next(
            n for n in parts if n.op_type not in (*QUANTISERS, DEQUANTISER, "Transpose", "Einsum")
        )
        for part in (each for each in parts if each is not main):
            part.name = self._edit.name(f"{node.name}/{part.op_type}")
        self._levels.update(n.output[0] for n in parts if n.op_type == "DynamicQuantizeLinear")
        return parts

    def _give_scales(self, node: Any, parts: list[Any]) -> bool:
        """Move an integer product's scales from its result to its arguments."""
        if not (scaling := scaling_of(node, self._makers, self._readers)):
            return False
        scales, maker = list(scaling.scales.input), self._makers.get(node.input[0])
        if (maker and scales[1] in maker.output) or scales[0] in self._constants:
            scales.reverse()
        for dequantiser, scale in zip(parts[:2], scales, strict=True):
            if np.size(values := self._constants.get(scale, 0)) > 1:
                zero = self._constants.get([*dequantiser.input, ""][2])
                scale = self._store(scale, np.ravel(values))
                if zero is not None:
                    zeros = np.broadcast_to(zero, np.size(values))
                    dequantiser.input[2] = self._store(dequantiser.input[2], zeros)
            dequantiser.input[1] = scale
        parts[-1].output[0] = result = scaling.multiplying.output[0]
        scaling.multiplying.output[0] = self._edit.name(result)  # Nothing reads that.
        return True

    def _store(self, like: str, values: Array) -> str:
        self._constants[name := self._edit.store(like, values)] = values
        return name

    def _dequantiser(self, name: str) -> Any:
        node = self._makers.get(name)
        return node if node and node.op_type == DEQUANTISER else None

    def _is_widened_kernel(self, name: str) -> bool:
        levels = node.input[0] if (node := self._dequantiser(name)) else ""
        return levels in self._levels and np.squeeze(self._known.get(levels, 0)).ndim > 1

    def _read_floats(self, node: Any, every: bool) -> None:
        for at, name in enumerate(node.input):
            if not (dequantiser := self._dequantiser(name)):
                continue
            levels = dequantiser.input[0]
            # A bias has the same size in float32, which a node that computes in floats can take.
            is_bias = levels in self._known and self._constants[levels].dtype == np.int32
            is_free = is_bias and at > 0 and not self._dequantiser(node.input[0])
            is_result = self._is_quantiser(self._origin(levels))
            if self.is_taken_out(levels) or is_free or (every and is_result):
                node.input[at] = self._float_of(levels, dequantiser)

    def _spelt_out(self, weight: str) -> str:
        """Return a dequantised weight as plain operators make it, or else as it is."""
        if not (dequantiser := self._dequantiser(weight)):
            return weight
        edit, own = self._edit, attributes_of(dequantiser)
        levels, scale, zero, *_ = *map(self._constants.get, dequantiser.input), None
        if levels is None or scale is None or own.get("block_size") or not holds_levels(levels):
            return weight
        grid = Levels.of(own, levels.shape, scale, zero, levels.dtype)
        code = np_dtype_to_tensor_dtype(scale.dtype)
        name = edit.add("Cast", dequantiser.input[:1], edit.name(f"{weight}/levels"), to=code)
        if grid.zero.any():
            zeros = edit.store(f"{weight}/zero", grid.zero.astype(scale.dtype))
            name = edit.add("Sub", [name, zeros], edit.name(f"{weight}/centred"))
        scales = edit.store(f"{weight}/scale", grid.scale.astype(scale.dtype))
        return edit.add("Mul", [name, scales], edit.name(weight))

    def _is_quantiser(self, levels: str) -> bool:
        return levels in self._makers and self._makers[levels].op_type in QUANTISERS

    def _gather_levels(self, node: Any) -> None:
        """With no quantiser after it, the runtime would dequantise the whole table on each call."""
        table, reader = self._dequantiser(node.input[0]), self._readers.get(node.output[0])
        if not (table and reader and table.input[0] in self._constants.keys() - self._levels):
            return
        if (
            self.is_taken_out(reader.output[0])
            and np.size(self._constants.get(table.input[1], ())) == 1
        ):
            result, node.input[0] = node.output[0], table.input[0]
            node.output[0] = self._edit.name(f"{result}/levels")
            self._edit.add(DEQUANTISER, [node.output[0], *table.input[1:]], result)
            self._edit.nodes[-1].domain = table.domain

    def _float_of(self, levels: str, dequantiser: Any) -> str:
        """Return the float tensor that these levels were made from."""
        if levels in self._floats:
            return self._floats[levels]
        edit = self._edit
        maker: Any = self._makers.get(levels)
        dtype = self._constants.get(dequantiser.input[1], np.float32(1)).dtype
        if levels in self._known:
            found = edit.store(f"{levels}/float32", np.asarray(self._known[levels], dtype))
        elif maker.op_type == "Cast":
            found = self._float_of(maker.input[0], dequantiser)
        elif maker.op_type not in QUANTISERS:
            given = [self._float_of(maker.input[0], dequantiser), *maker.input[1:]]
            edit.copy(maker, given, levels)
            self._floats |= dict(zip(maker.output, edit.nodes[-1].output, strict=True))
            return self._floats[levels]
        elif levels in self._bounds:  # The quantiser was also an activation.
            largest = np.finfo(dtype).max
            ends = np.clip(self._bounds[levels], -largest, largest).astype(dtype)
            given = [edit.store(f"{levels}/bound", np.asarray(end)) for end in ends]
            found = edit.add("Clip", [maker.input[0], *given], edit.name(f"{levels}/clipped"))
        else:
            found = maker.input[0]
        self._floats[levels] = found
        return found
