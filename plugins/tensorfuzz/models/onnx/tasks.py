"""Decides which of a graph's tensors are steps of its walk, and which never change."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from tensorfuzz import Step
from tensorfuzz.models.onnx.expansion import QUANTISERS
from tensorfuzz.models.onnx.graph import Graph, reads_of
from tensorfuzz.models.onnx.kernels import Anonymous
from tensorfuzz.models.onnx.lowering import HALF_TYPES, Lowering, may_vary
from tensorfuzz.models.onnx.weights import attributes_of


class Task(NamedTuple):
    kind: str
    attributes: dict[str, Any]
    arguments: list[str]
    reads: list[str]
    """The arguments that are given, once each, and what its branches read."""
    writes: list[str]
    kernel: Anonymous
    is_constant: bool
    steps: dict[str, Step]
    guard: str
    """In a branch: the tensor that is true when that is taken."""


def format_of(graph: Graph, name: str) -> str | None:
    return graph.precision if name in graph.downcast else HALF_TYPES.get(graph.types.get(name, 0))


def tasks_of(graph: Graph, lowered: Lowering, quantised: Collection[str]) -> Iterator[Task]:
    """`quantised` are the stored tensors whose rounding is that of a weight."""

    def origin(name: str) -> str:
        return lowered.origins.get(name, name)

    constant, varying = set(lowered.constants), set(graph.inputs)
    # For each tensor, the steps and weights that it comes from with no step between.
    sources = {name: (name,) for name in (*constant, *varying)}
    formats = {name: format_of(graph, origin(name)) for name in sources}
    for node, guard in zip(lowered.nodes, lowered.guards, strict=True):
        kind, writes = node.op_type, [name for name in node.output if name]
        reads = list(dict.fromkeys(name for name in reads_of(node) if name in sources))
        data = reads[:1] if kind in (*QUANTISERS, "DequantizeLinear") else reads
        # The types after an operator from outside the standard are not known.
        inherited = next(filter(None, map(formats.get, data)), None)
        for name in writes:
            is_known = origin(name) in graph.types
            formats[name] = format_of(graph, origin(name)) if is_known else inherited
        if kind in ("Shape", "Size"):
            data = []
        is_constant = constant.issuperset(reads) and not may_vary(node)
        # A count that is made from a shape overflows as any other value does.
        # In a branch it is not known which tensors only work out sizes, so none is a count there.
        is_cast = kind in ("Cast", "CastLike")
        is_count = is_cast and not (is_constant or guard or writes[0] in graph.sizes)
        is_varying = (
            not varying.isdisjoint(data)
            or (kind in QUANTISERS and data[0] not in quantised)
            or (is_count and formats[writes[0]] is not None)
        )
        made_from = tuple({source: 0 for name in data for source in sources[name]})
        # A dynamic quantiser also gives its scale and its zero point.
        results = writes[:1] if kind in QUANTISERS else writes
        steps = {
            name: Step(
                name=name,
                node=node.name or name,
                operation=kind,
                reads=made_from,
                format=formats[name],
            )
            for name in results
            if is_varying and kind != "DequantizeLinear"
        }
        sources |= dict.fromkeys(writes, ()) | dict.fromkeys(results, made_from)
        sources |= {name: (name,) for name in steps}
        if is_varying:
            varying.update(results)
        elif is_constant:
            constant.update(writes)
        attributes = attributes_of(node)
        if kind == "DequantizeLinear":  # That is the float type, and not the levels'.
            attributes.pop("output_dtype", None)
        kernel = Anonymous(node, reads, [graph.containers.get(origin(name)) for name in reads])
        is_constant &= not is_varying
        yield Task(
            kind, attributes, [*node.input], reads, writes, kernel, is_constant, steps, guard
        )
