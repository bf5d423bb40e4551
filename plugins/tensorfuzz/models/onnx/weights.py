"""A graph's stored tensors, and the grids of those that are quantised."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tensorfuzz import Array, Weight
from tensorfuzz.metrics.formats import FORMATS
from tensorfuzz.models.onnx.levels import Levels
from tensorfuzz.models.onnx.protos import subgraphs
from tensorfuzz.sdk import float_weight, low_precision_format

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


def holds_levels(stored: Array) -> bool:
    has_few_bits = stored.dtype.name in ("int8", "uint8", "int4", "uint4")
    return has_few_bits and stored.size > _LARGEST_TABLE_OF_INTEGERS


class Weights:
    """`nodes` have no quantised operator left but quantisers and dequantisers."""

    def __init__(self, nodes: Sequence[Any], constants: Mapping[str, Array]) -> None:
        self._constants = constants
        self._makers = {name: node for node in nodes for name in node.output}
        self._readers = defaultdict(list)
        for node in nodes:
            for name in node.input:
                self._readers[name].append(node)
        self._used = set(_inputs(nodes))
        self.grids: dict[str, Levels] = {}
        self.stored_as_levels: set[str] = set()
        """The other weights that have a grid are floats, which the graph itself quantises."""
        self._scale_formats: dict[str, str | None] = {}
        for name in constants:
            self._find_grid(name)

    def __iter__(self) -> Iterator[tuple[str, Weight]]:
        for name, stored in self._constants.items():
            is_float = stored.dtype.kind == "f" or low_precision_format(stored.dtype)
            if name in self.grids:
                yield name, Weight(values=self.real(name), spacing=self._spacing(name))
            elif is_float and name in self._used and not self._is_scale(name):
                yield name, float_weight(stored)

    @property
    def names(self) -> list[str]:
        return list(self._constants)

    def real(self, name: str) -> Array:
        return self.grids[name].real(self._levels(name))

    def _levels(self, name: str) -> Array:
        stored = self._constants[name].astype(np.float32)
        return stored if name in self.stored_as_levels else self.grids[name].nearest(stored)

    def _spacing(self, name: str) -> Array:
        grid, levels = self.grids[name], self._levels(name)
        spacing = grid.spacing(levels)
        if grid.table is None and (grid.blocks or grid.ends[1] - grid.ends[0] < 16):
            # A symmetric block's largest value takes the lowest level, and its opposite has none.
            # So a weight at an end may have been clipped by a whole level.
            spacing = np.where(np.isin(levels, grid.ends), 2 * spacing, spacing)
        if floats := self._scale_formats.get(name):  # The scale is rounded, and the weight was.
            spacing = spacing + np.float32(2 * FORMATS[floats].eps) * np.abs(grid.real(levels))
        return spacing

    def _is_scale(self, name: str) -> bool:
        return any("uantize" in n.op_type and name in n.input[1:] for n in self._readers[name])

    def _find_grid(self, name: str) -> None:
        stored, readers = self._constants[name], self._readers[name]
        node, is_direct = self._first_use(name)
        if node is None:
            self._find_grid_of_padding(name)
        elif node.op_type == "DequantizeLinear":
            self._take_grid(name, node, is_direct, stored.dtype)
        elif all(each.op_type == "QuantizeLinear" for each in readers):
            # Other quantisers of floats are steps of the walk, as those of activations are.
            if all(each in self._constants for each in node.input[1:] if each):
                self._take_grid(name, node, is_direct, None)
        elif node.op_type == "Cast" and holds_levels(stored):
            raise NotImplementedError(f"its weight {name!r} is quantised with no quantiser")

    def _find_grid_of_padding(self, name: str) -> None:
        """Levels are padded with a level, which stands for a rounded number unless that is 0."""
        pads = (n for n in self._readers[name] if n.op_type == "Pad" and n.input[2:3] == [name])
        node, stored = next(pads, None), self._constants[name]
        while node and node.input and "uantize" not in node.op_type:
            node = self._makers.get(node.input[0])
        if node and node.op_type == "QuantizeLinear" and stored.dtype.itemsize == 1:
            zero = self._constants.get([*node.input, ""][2], 0)
            if np.size(zero) == 1 and stored != zero:
                self._take_grid(name, node, False, stored.dtype)

    def _take_grid(self, name: str, node: Any, is_direct: bool, dtype: Any) -> None:
        """`dtype` is that of the levels, if those are what is stored."""
        given = [self._constants.get(each) for each in node.input[1:] if each]
        scale, zero, *_ = *given, None
        is_misaligned = scale is not None and scale.size > 1 and not is_direct
        if scale is None or any(each is None for each in given) or is_misaligned:
            raise NotImplementedError(f"the scale of its weight {name!r} is not stored with it")
        if scale.size == 1 and scale == 1 and (later := self._later_scale(node)) is not None:
            scale = later
        shape = self._constants[name].shape
        self.grids[name] = Levels.of(attributes_of(node), shape, scale, zero, dtype)
        self._scale_formats[name] = low_precision_format(scale.dtype)
        if dtype is not None:
            self.stored_as_levels.add(name)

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


def _inputs(nodes: Sequence[Any]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for graph in subgraphs(node):
            yield from _inputs(graph.node)
