"""Options and hooks of an ONNX model."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import PrivateAttr

from tensorfuzz import Arrays, Context, ModelInfo, Plugin, Trace, hookimpl
from tensorfuzz.models.common.batching import Batcher, row_count
from tensorfuzz.models.common.extras import require
from tensorfuzz.models.common.naming import choose_layers

if TYPE_CHECKING:
    from tensorfuzz.models.onnx.graph import Graph
    from tensorfuzz.models.onnx.session import Session
    from tensorfuzz.models.onnx.taps import Taps


class Onnx(Plugin):
    """An .onnx file on ONNX Runtime."""

    path: Path
    device: str = "cpu"
    """An execution provider, such as "cuda" or "CoreMLExecutionProvider"."""
    layers: tuple[str, ...] = ()
    """Inner tensors to add to the outputs, by name or pattern."""
    risky_operations: bool = True
    """Watch the operations that have a limited domain or range, and steer towards their edges."""

    _note: Callable[[str], None] = PrivateAttr()
    _graph: "Graph" = PrivateAttr()
    _session: "Session" = PrivateAttr()
    _inner: "dict[tuple[str, ...], Session]" = PrivateAttr()
    """Exposing a tensor stops fusions and so shifts the outputs. Hence sessions of their own."""
    _taps: "Taps | None" = None
    _chosen: tuple[str, ...] = ()
    _wanted: tuple[str, ...] = ()
    _batcher: Batcher = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        require("onnx", "onnx", "onnxruntime")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read at import.
        from tensorfuzz.models.onnx.graph import Graph
        from tensorfuzz.models.onnx.session import Session
        from tensorfuzz.models.onnx.taps import Taps

        self._note, self._inner = context.note, {}
        self._graph, self._session = Graph(self.path), Session(self.path, self.device)
        self._taps = Taps(self._graph) if self.risky_operations else None
        self._chosen = tuple(choose_layers(self.layers, self._graph.hidden))
        self._batcher = Batcher(self._run, context.note, self._graph.batch_size)
        if self._graph.couples_rows:
            context.note(
                f"{self.path.name} takes its quantisation scales from the whole batch, so it runs "
                "a row at a time."
            )

    @hookimpl
    def describe(self) -> ModelInfo:
        return ModelInfo(
            inputs=self._graph.inputs,
            layers=tuple(name for name in self._graph.hidden if name not in self._chosen),
            batch_size=self._graph.batch_size,
            max_batch_size=1 if self._graph.couples_rows else None,
            mode=f"ONNX Runtime, {self.device}",
        )

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        self._wanted = (*self._chosen, *layers)
        return self._batcher(inputs)

    @hookimpl
    def trace(self, inputs: Arrays, layers: tuple[str, ...]) -> Trace:
        outputs = self.predict(inputs, layers)
        if self._taps is None or not self._taps.tensors:
            return Trace(outputs, {})
        first = self._taps.tensors not in self._inner
        try:
            values = self._exposing(self._taps.tensors).run(self._graph.typed(inputs))
        except Exception as error:
            if not first:
                raise
            self._note(f"The graph cannot be tapped, so the search steers by outputs: {error}")
            self._taps = None
            return Trace(outputs, {})
        return Trace(outputs, self._taps.measure(values, row_count(inputs)))

    @hookimpl
    def explain(self, inputs: Arrays, outputs: tuple[str, ...]) -> dict[str, str]:
        from tensorfuzz.models.onnx.causes import find_causes

        fed = self._graph.typed(inputs)
        tensors = self._exposing(self._graph.computed).run(fed)
        return find_causes(self._graph, fed | tensors, outputs)

    def _run(self, inputs: Arrays) -> Arrays:
        fed = self._graph.typed(inputs)
        outputs = self._session.run(fed)
        return outputs | (self._exposing(self._wanted).run(fed) if self._wanted else {})

    def _exposing(self, tensors: tuple[str, ...]) -> "Session":
        from tensorfuzz.models.onnx.session import Session

        if tensors not in self._inner:
            self._inner[tensors] = Session(self.path, self.device, self._graph.exposing(tensors))
        return self._inner[tensors]
