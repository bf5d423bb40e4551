"""Recognises quantisation that an exporter has spelt out in plain operators."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper

from tensorfuzz import Array
from tensorfuzz.models.onnx.graph import reads_of
from tensorfuzz.models.onnx.weights import holds_levels


class Idioms:
    """The nodes are changed in place."""

    def __init__(
        self, nodes: Sequence[Any], outputs: Sequence[str], constants: Mapping[str, Array]
    ) -> None:
        self._nodes, self._outputs, self._constants = nodes, outputs, constants
        self._readers = defaultdict(list)
        for node in nodes:
            for name in reads_of(node):
                self._readers[name].append(node)

    def tighten_ranges(self) -> None:
        """A Clip of a quantiser's levels stands for a quantiser that has fewer."""
        for quantiser in (each for each in self._nodes if each.op_type == "QuantizeLinear"):
            last = quantiser
            while passing := self._next(last, "Identity", "Cast"):
                last = passing
            if not (clip := self._next(last, "Clip")) or clip.attribute:
                continue
            bounds = zip([*clip.input[1:], "", ""], (-np.inf, np.inf), strict=False)
            ends = [self._constants.get(name) if name else np.array(end) for name, end in bounds]
            if len(known := [float(each.item()) for each in ends if each is not None]) == 2:
                quantiser.attribute.append(helper.make_attribute("ends", known))
                clip.op_type = "Identity"
                del clip.input[1:]

    def name_dequantisers(self) -> set[str]:
        """Stored levels may be cast, perhaps shifted, and then scaled. Return the tensors that are
        no longer needed once that is one node."""
        spent = set[str]()
        for cast in (each for each in self._nodes if each.op_type == "Cast"):
            if (levels := self._constants.get(cast.input[0])) is None or not holds_levels(levels):
                continue
            shift = self._next(cast, "Sub")
            if not (product := self._next(last := shift or cast, "Mul")):
                continue
            scale = next(name for name in product.input if name != last.output[0])
            names = [cast.input[0], scale, *(shift.input[1:] if shift else ())]
            if cast.output[0] not in names and _dequantise([*map(self._constants.get, names)]):
                product.op_type, product.input[:] = "DequantizeLinear", names
                product.attribute.append(helper.make_attribute("axis", -1))
                spent |= {cast.output[0], last.output[0]}
        return spent

    def _next(self, node: Any, *kinds: str) -> Any:
        """Return the one node that reads this one's result, if it is of such a kind."""
        readers = self._readers[node.output[0]]
        is_alone = len(readers) == 1 and node.output[0] not in self._outputs
        return readers[0] if is_alone and readers[0].op_type in kinds else None


def _dequantise(arguments: Sequence[Any]) -> bool:
    """Could these be the levels, the scale and the zero point of a weight?"""
    if any(each is None for each in arguments):
        return False
    levels, scale = arguments[:2]
    shape = np.broadcast_shapes(*(each.shape for each in arguments))
    return "float" in scale.dtype.name and shape == levels.shape
