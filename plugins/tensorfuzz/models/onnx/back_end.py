"""Options and hooks of an ONNX model."""

import json
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveInt, PrivateAttr

from tensorfuzz import (
    Arrays,
    Context,
    ModelInfo,
    Plugin,
    Processor,
    Trace,
    Visit,
    Vocabulary,
    Weight,
    hookimpl,
)
from tensorfuzz.metrics.gaps import gaps
from tensorfuzz.models.common.extras import require
from tensorfuzz.models.common.processors import beside
from tensorfuzz.models.numerics.decisions import with_cancellation
from tensorfuzz.sdk import Batcher, choose_layers, row_count
from tensorfuzz.sdk.copies import Precision, keeping_needs_precision, verify_copy
from tensorfuzz.sdk.decoders import Decoder, require_memory
from tensorfuzz.sdk.decoders.runner import MAX_NEW_TOKENS, DecoderRunner
from tensorfuzz.sdk.inspection import Inspector

if TYPE_CHECKING:
    from tensorfuzz.models.onnx.graph import Graph
    from tensorfuzz.models.onnx.session import GraphRunner, OrtRunner
    from tensorfuzz.models.onnx.tapping import Tapping
    from tensorfuzz.models.onnx.walk import Walk

_MOST_WEIGHTS_TO_DOUBLE = 50_000_000


class Onnx(Plugin):
    """An .onnx file on ONNX Runtime."""

    path: Path
    batched: bool = True
    """False: a call takes one example, with no batch axis, and may return any shapes."""
    device: str = "cpu"
    """An execution provider, such as "cuda" or "CoreMLExecutionProvider"."""
    precision: Precision | None = None
    """Round every weight, and the result of every node, to this type."""
    keep_float32: tuple[str, ...] = ()
    """Nodes that the copy leaves in float32, by name or pattern."""
    layers: tuple[str, ...] = ()
    """Inner tensors to add to the outputs, by name or pattern."""
    risky_operations: bool = True
    """Watch the operations that have a limited domain or range, and steer towards their edges."""
    as_decoder: bool = True
    """Treat a graph that takes `past_key_values` as a language model, and keep its cache for it."""
    max_new_tokens: PositiveInt = MAX_NEW_TOKENS
    """How much a language model writes under `run`. It always takes the likeliest token."""

    _note: Callable[[str], None] = PrivateAttr()
    _graph: "Graph" = PrivateAttr()
    _session: "GraphRunner" = PrivateAttr()
    _as_it_is: "OrtRunner | None" = None
    _plain: "OrtRunner | None" = None
    _doubled: "Onnx | None" = None
    _walk: "Walk | None" = None
    _context: Context = PrivateAttr()
    _inner: "dict[tuple[str, ...], GraphRunner]" = PrivateAttr()
    """Exposing a tensor stops fusions and so shifts the outputs. Hence sessions of their own."""
    _tapping: "Tapping | None" = None
    _chosen: tuple[str, ...] = ()
    _wanted: tuple[str, ...] = ()
    _batcher: Batcher = PrivateAttr()
    _text: DecoderRunner | None = None
    """It runs a language model's rows, which the graph cannot take as they are."""

    _keeps_in_a_copy = keeping_needs_precision(allows_float64=True)

    @hookimpl
    def setup(self, context: Context) -> None:
        require("onnx", "onnx", "onnxruntime")
        _switch_telemetry_off(context.note)
        from tensorfuzz.models.onnx.decoder.layout import is_decoder
        from tensorfuzz.models.onnx.decoder.model import OnnxDecoder, weight_count
        from tensorfuzz.models.onnx.graph import Graph
        from tensorfuzz.models.onnx.session import OrtRunner, provider_for
        from tensorfuzz.models.onnx.tapping import Tapping

        self._context, self._note, self._inner = context, context.note, {}
        on_cpu = provider_for(self.device) == "CPUExecutionProvider"
        graph = self._graph = Graph(self.path, self.precision, on_cpu, self.keep_float32)
        if not self.batched:
            graph.take_single_examples()
        if reads_text := self.as_decoder and is_decoder(graph):
            require_memory(self.path.name, weight_count(graph))
        self._session = (
            self._exposing(tuple(graph.outputs))
            if graph.is_rounded or graph.is_doubled
            else OrtRunner(self.path, self.device, graph.labels)
        )
        self._as_it_is = self._plain = self._walk = self._text = self._tapping = None
        self._doubled = None
        if reads_text:
            decoder = OnnxDecoder(self.path, graph, self._session, self._mode)
            self._text = DecoderRunner(decoder, context.comparing, self.max_new_tokens)
            return
        self._chosen = tuple(choose_layers(self.layers, self._graph.hidden))
        self._batcher = Batcher(self._run, context.note, self._graph.batch_size, self.batched)
        if self.risky_operations:
            # Finding out takes two more sessions, which only a large model repays.
            is_worth_it = on_cpu and self.describe().is_large
            is_the_file = not (graph.is_rounded or graph.is_doubled or self._chosen)
            if_same = self._edited_if_same if is_worth_it and is_the_file else None
            self._tapping = Tapping(graph, self._edited, context.note, if_same)
        if self._graph.couples_rows:
            context.note(
                f"{self.path.name} takes its quantisation scales from the whole batch, so it runs "
                "a row at a time."
            )

    @hookimpl
    def describe(self) -> ModelInfo:
        if self._text:
            return self._text.describe()
        return ModelInfo(
            inputs=self._graph.inputs,
            layers=tuple(name for name in self._graph.hidden if name not in self._chosen),
            batch_size=self._graph.batch_size,
            takes_one_row=self._batcher.takes_one_row,
            max_batch_size=1 if self._graph.couples_rows else None,
            walks_any_batch=self._graph.couples_rows,
            mode=self._mode,
            precision=self._graph.precision or ("int8" if self._graph.is_quantised else None),
            coupling="quantisation scales" if self._graph.couples_rows else None,
            weight_count=sum(math.prod(each.dims) for each in self._graph.constants.values()),
            unchecked=_not_doubled(self._graph.left_in_float32),
        )

    @hookimpl
    def processor(self, model: ModelInfo) -> Processor | None:
        return None if self._text else beside(self.path, model, self._note)

    @hookimpl
    def decoder(self) -> Decoder | None:
        return self._text.decoder if self._text else None

    @hookimpl
    def vocabulary(self) -> Vocabulary | None:
        return self._text.vocabulary() if self._text else None

    @hookimpl
    def verify(self, batches: Sequence[Arrays]) -> None:
        if self.precision and not self._text:
            verify_copy(self, batches, self._context)

    @hookimpl
    def remark(self, inputs: Arrays) -> str | None:
        from tensorfuzz.models.onnx.session import OrtRunner

        if self._text or self.precision or not self._graph.is_rounded:
            return None
        self._as_it_is = self._as_it_is or OrtRunner(self.path, self.device, self._graph.labels)
        true, own = (
            each.run(self._graph.typed(inputs)) for each in (self._session, self._as_it_is)
        )
        for name in (n for n, each in own.items() if each.dtype.kind == "f"):
            ours, theirs = (
                np.atleast_1d(each[name])[0].astype(float).ravel() for each in (true, own)
            )
            if (apart := gaps(ours, theirs)).any():
                at = apart.argmax()
                return (
                    f"In true float16, element {at} of {name!r} is {ours[at]:.5g}. ONNX Runtime on "
                    f"this CPU computes in float32 instead, and gives {theirs[at]:.5g}"
                )
        return None

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        if self._text:
            return self._text.predict(inputs, layers)
        self._wanted = (*self._chosen, *layers)
        return self._batcher(inputs)

    @hookimpl
    def trace(self, inputs: Arrays, layers: tuple[str, ...], watch: frozenset[str]) -> Trace:
        if not self._tapping:
            return Trace(self.predict(inputs, layers), {})
        watch, count = with_cancellation(watch, self.precision), row_count(inputs)
        is_one_call = not layers and (count == 1 or not self._batcher.one_at_a_time)
        if not (is_one_call and (trace := self._tapping.in_one_pass(inputs, watch))):
            return self._tapping.trace(inputs, self.predict(inputs, layers), watch)

        def run(rows: Arrays) -> Arrays:
            is_whole = row_count(rows) == count
            return trace.outputs if is_whole else self._session.run(self._graph.typed(rows))

        return replace(trace, outputs=self._batcher.through(run, inputs))

    @hookimpl
    def explain(self, inputs: Arrays, outputs: tuple[str, ...]) -> dict[str, str] | None:
        from tensorfuzz.models.onnx.causes import find_causes

        if self._text:
            return None
        fed = self._graph.typed(inputs)
        tensors = self._exposing(self._graph.computed).run(fed)
        return find_causes(self._graph, fed | tensors, outputs)

    @hookimpl
    def in_float64(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        if self._text or self.describe().weight_count > _MOST_WEIGHTS_TO_DOUBLE:
            raise NotImplementedError("the model is too large for a copy in float64")
        if self._doubled is None:
            options = {"batched": self.batched, "layers": self.layers, "risky_operations": False}
            doubled = Onnx(path=self.path, precision="float64", **options)  # type: ignore[arg-type]
            doubled.setup(replace(self._context, note=lambda text: None))
            self._doubled = doubled
        return self._doubled.predict(inputs, layers)

    @hookimpl
    def weights(self) -> dict[str, Weight]:
        return dict(self._walked().weights)

    @hookimpl
    def inspector(self) -> Inspector | None:
        from tensorfuzz.models.onnx.inspector import OnnxInspector

        return None if self._text else OnnxInspector(self._graph)

    @hookimpl
    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        return self._batcher.through(lambda rows: self._walked().run(rows, weights, visit), inputs)

    @hookimpl
    def unoptimised(self, inputs: Arrays) -> Arrays:
        from tensorfuzz.models.onnx.session import OrtRunner

        plain = self._plain = self._plain or OrtRunner(
            self.path, self.device, self._graph.labels, optimise=False
        )
        return self._batcher.through(lambda rows: plain.run(self._graph.typed(rows)), inputs)

    @property
    def _mode(self) -> str:
        words = ["ONNX Runtime", self.device]
        if self._graph.is_rounded:
            words.append(f"true {self._graph.precision}")
        if self._graph.is_doubled:
            words.append("float64")
        return ", ".join(words)

    def _walked(self) -> "Walk":
        from tensorfuzz.models.onnx.walk import Walk

        self._walk = self._walk or Walk(self._graph)
        return self._walk

    def _run(self, inputs: Arrays) -> Arrays:
        fed = self._graph.typed(inputs)
        outputs = self._session.run(fed)
        return outputs | (self._exposing(self._wanted).run(fed) if self._wanted else {})

    def _exposing(self, tensors: tuple[str, ...]) -> "GraphRunner":
        from tensorfuzz.models.onnx.nesting import MAIN, exposing

        if tensors not in self._inner:
            self._inner[tensors] = self._edited(exposing(self._graph.model, {MAIN: tensors}))
        return self._inner[tensors]

    def _edited(self, content: bytes) -> "GraphRunner":
        from tensorfuzz.models.onnx.float64 import has_own_kernel
        from tensorfuzz.models.onnx.session import Edited, OrtRunner
        from tensorfuzz.models.onnx.stepwise import Stepwise

        graph = self._graph
        if graph.is_doubled and any(has_own_kernel(node.own) for node in graph.nodes):
            return Stepwise(content, graph.folder, graph.labels)
        edited = Edited(content, graph.folder, graph.is_rounded, graph.weights)
        return OrtRunner(self.path, self.device, graph.labels, edited)

    def _edited_if_same(self, content: bytes, rows: Arrays) -> "GraphRunner | None":
        from tensorfuzz.models.onnx.session import Edited, with_the_same_kernels

        edited = Edited(content, self._graph.folder, False, self._graph.weights, stands_in=True)
        return with_the_same_kernels(self.path, self._graph.labels, edited, rows)


def _not_doubled(nodes: Mapping[str, str]) -> tuple[str, ...]:
    kinds = ", ".join(sorted(set(nodes.values())))
    text = (
        f"There is no float64 kernel for {kinds}, so digits lost there cannot be seen. To "
        f"accept that, set model.keep_float32 = {json.dumps(list(nodes))}."
    )
    return (text,) if nodes else ()


def _switch_telemetry_off(note: Callable[[str], None]) -> None:
    """ONNX Runtime reads its switch once, as it is imported."""
    if "ORT_DISABLE_TELEMETRY" not in os.environ and (runtime := sys.modules.get("onnxruntime")):
        runtime.disable_telemetry_events()
        note(
            "ONNX Runtime was imported with its telemetry on, and may have sent some. It is off "
            "now. To keep it off from the start, set ORT_DISABLE_TELEMETRY=1."
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
