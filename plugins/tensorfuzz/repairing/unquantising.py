"""Takes the quantisers off some nodes of an ONNX graph."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz.comparing.twin.intervention import Bounds
from tensorfuzz.models.onnx.expansion import QUANTISERS, Expansion, is_quantised
from tensorfuzz.repairing.onnx_file import Edit

_DEQUANTISER = "DequantizeLinear"


def quantised_nodes(graph: Any, constants: Mapping[str, Array]) -> dict[str, int]:
    """Return the nodes that work on quantised values, each with its count of weights."""
    sources = {n.output[0]: n.input[0] for n in graph.node if n.op_type == _DEQUANTISER}
    return {
        node.name: sum(np.size(constants.get(sources.get(n, n), ())) for n in node.input)
        for node in graph.node
        if node.op_type not in (*QUANTISERS, _DEQUANTISER)
        and (is_quantised(node) or sources.keys() & node.input)
    }


class Unquantising:
    def __init__(
        self, edit: Edit, constants: dict[str, Array], real: Arrays, bounds: Bounds
    ) -> None:
        """`real` holds the quantised weights as they were before their rounding."""
        self._edit, self._constants, self._real, self._bounds = edit, constants, real, bounds
        self._floats: dict[str, str] = {}

    def apply(self, kept: Collection[str]) -> None:
        edit = self._edit
        for node in [each for each in edit.nodes if each.name in kept and is_quantised(each)]:
            self._expand(node)
        self._makers = {name: node for node in edit.nodes for name in node.output}
        for node in [each for each in edit.nodes if each.name in kept]:
            node.input[:] = [self._unrounded(name) for name in node.input]
        for output in edit.graph.output:
            last = self._makers.get(output.name)
            quantiser = self._makers.get(last.input[0]) if last and last.input else None
            maker = self._makers.get(quantiser.input[0]) if quantiser and quantiser.input else None
            if (
                maker
                and maker.name in kept
                and (name := self._unrounded(output.name)) != output.name
            ):
                edit.nodes = [node for node in edit.nodes if node is not last]
                edit.add("Identity", [name], output.name)

    def _expand(self, node: Any) -> None:
        """Write a quantised operator as a float one, which keeps its name, between quantisers."""
        edit, known, gone = self._edit, set(self._constants), [node]
        parts = list(Expansion(node, self._constants))
        if node.op_type.endswith("Integer"):  # Its result is cast, and then given its scale.
            for _ in range(2):
                gone += [next(n for n in edit.nodes if gone[-1].output[0] in n.input)]
            parts[-1].output[0] = gone[-1].output[0]
        for name in sorted(self._constants.keys() - known):
            edit.store(name, self._constants[name])
        floats = [each for each in parts if each.op_type not in (*QUANTISERS, _DEQUANTISER)]
        for part in parts:
            if part is not next(n for n in floats if n.op_type != "Transpose"):
                part.name = edit.name(f"{node.name}/{part.op_type}")
        edit.nodes = [n for n in edit.nodes if not any(n is each for each in gone)] + parts

    def _unrounded(self, name: str) -> str:
        """Return the float tensor that a dequantised one was made from."""
        node, edit = self._makers.get(name), self._edit
        if node is None or node.op_type != _DEQUANTISER:
            return name
        if (levels := node.input[0]) not in self._floats:
            quantiser = self._makers.get(levels)
            if levels in self._real:
                found = edit.store(f"{levels}/float32", np.asarray(self._real[levels], np.float32))
            elif quantiser is None or quantiser.op_type not in QUANTISERS:
                return name
            elif levels in self._bounds:  # The quantiser was also an activation.
                largest = np.finfo(np.float32).max
                ends = np.clip(self._bounds[levels], -largest, largest).astype(np.float32)
                given = [edit.store(f"{levels}/bound", np.asarray(end)) for end in ends]
                found = edit.add(
                    "Clip", [quantiser.input[0], *given], edit.name(f"{levels}/clipped")
                )
            else:
                found = quantiser.input[0]
            self._floats[levels] = found
        return self._floats[levels]
