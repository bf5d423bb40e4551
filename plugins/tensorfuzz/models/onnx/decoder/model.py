"""An ONNX decoder on ONNX Runtime, and its twin, which is walked a node at a time."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np

from tensorfuzz import Array, Arrays, Step, Visit, Weight
from tensorfuzz.metrics.formats import FORMATS
from tensorfuzz.models.onnx.decoder.layout import Layout
from tensorfuzz.models.onnx.decoder.metadata import GROUPED_ATTENTION, Folder, settings_of_export
from tensorfuzz.models.onnx.graph import Graph, with_nested
from tensorfuzz.models.onnx.session import GraphRunner
from tensorfuzz.models.onnx.walk import Walk
from tensorfuzz.sdk.decoders import Decoder, Tokens

# A graph gives all of a call's logits at once, so a longer input goes through its cache in parts.
_MOST_LOGITS = 2**26
_FEWEST_TOKENS_IN_A_CALL = 256


def weight_count(graph: Graph) -> int:
    nodes = with_nested(graph.written.node)
    two_in_a_byte = {node.input[1] for node in nodes if node.op_type == "MatMulNBits"}
    return sum(
        int(np.prod(each.dims)) * (2 if name in two_in_a_byte else 1)
        for name, each in graph.constants.items()
    )


class OnnxDecoder(Decoder):
    def __init__(self, path: Path, graph: Graph, session: GraphRunner, mode: str) -> None:
        folder = Folder(path)
        self._graph, self._layout = graph, Layout(graph, path.name, folder.head_size)
        self.tokeniser, self.mode, self.weight_count = folder.tokeniser, mode, weight_count(graph)
        self.settings = settings_of_export(folder, graph)
        self.rounds = graph.is_quantised or graph.precision in ("float16", "bfloat16")
        pads_right = any(n.op_type == GROUPED_ATTENTION for n in with_nested(graph.written.node))
        self.takes_padding = "attention_mask" in graph.inputs and not pads_right
        self._run: Callable[[Arrays], Arrays] = session.run
        self._walk = cache(partial(Walk, graph))
        self._readers = {name: node.name for node in graph.written.node for name in node.input}
        self._makers = {node.output[0]: node.name for node in graph.written.node}
        self._weights: Arrays | None = None
        """The twin's."""
        self._tokens_in_a_call = 1 if self._layout.takes_one_token else _FEWEST_TOKENS_IN_A_CALL
        self.start(0)

    def start(self, length: int, padding: int = 0) -> None:
        self._cache = dict(self._layout.empty_cache)
        self._mask, self._padding = list[int](), padding

    def feed(self, tokens: Tokens, last: int | None = None) -> Iterator[Array]:
        unwanted = len(tokens) - min(last or len(tokens), len(tokens))
        done = 0
        while done < len(tokens):
            part = tokens[done : done + self._tokens_in_a_call]
            if (logits := self._advance(part)) is None:
                self._tokens_in_a_call = 1
                continue
            if done + len(part) > unwanted:
                yield logits[max(0, unwanted - done) :]
            done += len(part)

    def weights(self) -> Iterator[tuple[str, Weight]]:
        return ((self._label(name), weight) for name, weight in self._walk().weights)

    def twin(self, weights: Iterable[tuple[str, Array]]) -> Decoder:
        twin = copy.copy(self)
        names = {self._label(name): name for name in self._walk().weights.names}
        given = {names[label]: np.ascontiguousarray(values) for label, values in weights}
        twin._weights = {**(self._weights or {}), **given}
        twin._run, twin.rounds = partial(twin._walked, visit=None), False
        return twin

    def states(self, tokens: Tokens) -> Mapping[str, Array]:
        found = dict[str, Array]()

        def keep(step: Step, value: Array) -> Array:
            if value.dtype.kind == "f" and value.shape[:-1] in ((1, len(tokens)), (len(tokens),)):
                # A node with several results goes by its own name for the first.
                name = step.name if step.node in found else step.node
                found[name] = value.reshape(len(tokens), -1)[-1].copy()
            return value

        self._visit(tokens, keep)
        return found

    def first_overflow(self, tokens: Tokens) -> str | None:
        found = list[str]()

        def watch(step: Step, value: Array) -> Array:
            # A mask is meant to be as negative as can be, so only the upper end counts.
            if step.format and value.size and value.max() > FORMATS[step.format].max:
                found.append(step.node)
            return value

        if self._graph.precision == "float16":
            self._visit(tokens, watch)
        return found[0] if found else None

    def _label(self, name: str) -> str:
        """Exporters name a weight by a number, and its node after its layer."""
        stored, _, result = name.partition("/levels of ")
        node = self._makers.get(result) or self._readers.get(stored)
        return f"{node} (its weight {stored})" if node and node not in stored else name

    def _visit(self, tokens: Tokens, visit: Visit) -> None:
        if not self._layout.takes_one_token:
            fed = self._layout.feed(tokens, [1] * len(tokens), self._layout.empty_cache)
            self._walked(fed, visit)

    def _walked(self, fed: Arrays, visit: Visit | None) -> Arrays:
        return self._walk().run_as_given(fed, self._weights, visit)

    def _advance(self, tokens: Tokens) -> Array | None:
        """Return None, and change nothing, if the graph gives only the last token's logits."""
        padding = 0 if self._mask else self._padding
        mask = self._mask + [0] * padding + [1] * len(tokens)
        outputs = self._run(self._layout.feed([0] * padding + list(tokens), mask, self._cache))
        logits = outputs[self._layout.logits]
        logits = logits.reshape(-1, logits.shape[-1])[-len(tokens) :].astype(np.float32, copy=False)
        if len(logits) < len(tokens):
            return None
        self._mask, self._cache = mask, dict(self._layout.cache_from(outputs))
        if self._tokens_in_a_call > 1:
            self._tokens_in_a_call = max(_FEWEST_TOKENS_IN_A_CALL, _MOST_LOGITS // logits.shape[1])
        return logits
