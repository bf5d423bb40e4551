"""Takes the rounding out of GELU, which llama.cpp looks up in a float16 table even in float32.

The table moves distilgpt2's logits by up to 0.007 of their spread, which is ten times what a wrong
epsilon does.
"""

from collections import deque
from collections.abc import Iterator
from itertools import permutations
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorfuzz_gguf.graph import Node

_Values: TypeAlias = NDArray[Any]

_TABULATED = ("GELU", "GELU_QUICK", "GEGLU", "GEGLU_QUICK")
_INPUTS = ("ffn_up", "ffn_gate", "ffn_moe_up", "ffn_moe_gate")
# The table is of GELU's tanh form. These families are trained with its exact form.
_WITH_ERF = ("falcon", "gptneox", "mpt")
_TABLE_ERROR = 3e-3  # Its input and its result are rounded, and it may be of the other form.
# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7 of erf.
_ERF_SCALE = 0.3275911
_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)


class ExactGelu:
    """Watches a graph, and overwrites each of the table's results.

    A result may lie where its input did, so likely inputs are copied as they pass. A new result
    is written only if it is within the table's error of llama.cpp's own.
    """

    def __init__(self, architecture: str) -> None:
        self._gelu = _erf_gelu if architecture in _WITH_ERF else _tanh_gelu
        self._inputs = deque[_Values](maxlen=4)
        self.replaced = self.left = 0

    def wants(self, node: Node) -> bool:
        return node.operation in _TABULATED or node.name.startswith(_INPUTS)

    def see(self, node: Node) -> None:
        values = node.values()
        if node.operation not in _TABULATED:
            if values is not None:
                self._inputs.appendleft(values)
        elif values is not None and (exact := self._recomputed(values)) is not None:
            node.overwrite(exact)
            self.replaced += 1
        else:
            self.left += 1

    def _recomputed(self, result: _Values) -> _Values | None:
        for gate, up in self._arguments(result):
            with np.errstate(all="ignore"):
                exact = self._gelu(gate) * up
                leeway = _TABLE_ERROR * (np.abs(exact) + np.abs(up))
                if (np.abs(exact - result) <= leeway).all():
                    return exact
        return None

    def _arguments(self, result: _Values) -> Iterator[tuple[_Values, _Values]]:
        """GELU stands alone, or gates a second input, or gates the other half of its own."""
        alike = [each for each in self._inputs if each.shape == result.shape]
        if alike:
            yield alike[0], np.ones(1, np.float32)
        yield from permutations(alike, 2)
        for each in self._inputs:
            if each.shape == (len(result), 2 * result.shape[1]):
                yield from permutations(np.hsplit(each, 2), 2)


def _tanh_gelu(x: _Values) -> _Values:
    return np.asarray(x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))))


def _erf_gelu(x: _Values) -> _Values:
    z = np.abs(x) / 2**0.5
    tail = np.polyval(_ERF_TERMS, 1 / (1 + _ERF_SCALE * z)) * np.exp(-z * z) / 2
    return np.asarray(x * np.where(x > 0, 1 - tail, tail))
