"""How long a call of a model may take."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from tensorfuzz_core.spec.arrays import Arrays

LOADING = 15  # Times the timeout. Loading may mean a download, and a first call may compile.
SLOWDOWN = 10
_SHORTEST_SECONDS = 0.2


class Patience:
    def __init__(self, timeout: float) -> None:
        self.timeout, self.longest = timeout, 0.0
        self._pace: dict[Hashable, tuple[int, float]] = {}
        """For each kind of call: the size and seconds of the latest of its largest batches."""

    @staticmethod
    def kind(key: str, hook: str, arguments: Mapping[str, Any]) -> Hashable | None:
        """Each kind may compile anew. Other hooks, such as a twin's, do work of any length."""
        if hook not in ("predict", "trace", "gradient"):
            return None
        return key, hook, tuple(arguments.get("layers", ())), arguments.get("watch")

    def seconds(self, kind: Hashable, arguments: Mapping[str, Any], least: float | None) -> float:
        """`least` takes the place of the timeout. With 0, only this kind's own pace counts."""
        if kind not in self._pace:
            return max(LOADING * self.timeout, SLOWDOWN * self.longest)
        size, took = self._pace[kind]
        usual = took * max(1, _size(arguments["inputs"]) / size)
        if least == 0:
            return max(_SHORTEST_SECONDS, SLOWDOWN * usual)
        return max(least or self.timeout, SLOWDOWN * max(usual, self.longest))

    def learn(self, kind: Hashable, arguments: Mapping[str, Any], seconds: float) -> None:
        if kind is not None:
            self.longest, size = max(self.longest, seconds), _size(arguments["inputs"])
            if size >= self._pace.get(kind, (0, 0))[0]:
                self._pace[kind] = size, seconds


def _size(inputs: Arrays) -> int:
    texts = (int(np.strings.str_len(c).sum()) for c in inputs.values() if c.dtype.kind == "T")
    return max(1, sum(column.size for column in inputs.values()) + sum(texts))
