"""A graph's stored tensors, and the grids of those that are quantised."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tensorfuzz import Array, Weight
from tensorfuzz.models.numerics.walks import float_weight, narrow
from tensorfuzz.models.onnx.levels import Grid

# These only pick or arrange the elements of their first argument.
MOVES = (
    "Gather",
    "Slice",
    "Split",
    "MaxPool",
    "Expand",
    "Tile",
    "Identity",
    "Reshape",
    "Transpose",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
)
_LARGEST_TABLE_OF_INTEGERS = 64


def attributes_of(node: Any) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def read_tensor(stored: Any, folder: Path) -> Array:
    if stored.external_data:  # Reading it would put its data into the graph.
        original, stored = stored, onnx.TensorProto()
        stored.CopyFrom(original)
    return np.asarray(onnx.numpy_helper.to_array(stored, str(folder)))


class Weights:
    """`nodes` have no quantised operator left but quantisers and dequantisers."""

    def __init__(self, nodes: Sequence[Any], constants: Mapping[str, Array]) -> None:
        self._constants = constants
        self._makers = {name: node for node in nodes for name in node.output}
        self._readers = defaultdict(list)
        for node in nodes:
            for name in node.input:
                self._readers[name].append(node)
        self.grids = {name: grid for name in constants if (grid := self._grid(name))}

    def __iter__(self) -> Iterator[tuple[str, Weight]]:
        for name, stored in self._constants.items():
            if grid := self.grids.get(name):
                yield name, Weight(values=self.real(name), spacing=np.abs(grid.scale))
            elif (stored.dtype.kind == "f" or narrow(stored.dtype)) and not self._is_scale(name):
                yield name, float_weight(stored)

    def real(self, name: str) -> Array:
        stored, grid = self._constants[name], self.grids[name]
        is_levels = "int" in stored.dtype.name
        return grid.real(stored) if is_levels else grid.rounded(stored.astype(np.float32))

    def _is_scale(self, name: str) -> bool:
        return any("uantize" in n.op_type and name in n.input[1:] for n in self._readers[name])

    def _grid(self, name: str) -> Grid | None:
        stored, (node, is_direct) = self._constants[name], self._first_use(name)
        if node is None:
            return None
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            is_small = stored.dtype.name in ("int8", "uint8", "int4", "uint4")
            if is_small and node.op_type == "Cast" and stored.size > _LARGEST_TABLE_OF_INTEGERS:
                raise NotImplementedError(f"its weight {name!r} is quantised with no quantiser")
            return None
        scale, zero = (self._constants.get(each) for each in [*node.input, ""][1:3])
        if scale is None or (scale.size > 1 and not is_direct):
            raise NotImplementedError(f"the scale of its weight {name!r} is not stored with it")
        if zero is None and "int" in stored.dtype.name:
            zero = np.zeros((), stored.dtype)
        later = self._later_scale(node) if scale.size == 1 and scale == 1 else None
        return Grid.of(attributes_of(node), stored.shape, scale if later is None else later, zero)

    def _first_use(self, name: str) -> tuple[Any, bool]:
        is_direct = True
        while readers := [
            n for n in self._readers[name] if n.input[0] == name and n.op_type != "Shape"
        ]:
            if readers[0].op_type not in MOVES:
                return readers[0], is_direct
            name, is_direct = readers[0].output[0], False
        return None, False

    def _later_scale(self, node: Any) -> Array | None:
        """An integer product is cast, and then multiplied by the product of its two scales."""
        for _ in range(3):
            if not (readers := self._readers[node.output[0]]):
                return None
            if (node := readers[0]).op_type == "Mul":
                scales = (
                    n for each in node.input if (n := self._makers.get(each)) and n.op_type == "Mul"
                )
                stored = [
                    self._constants[n]
                    for each in scales
                    for n in each.input
                    if n in self._constants
                ]
                return stored[-1].ravel() if stored else None
        return None
