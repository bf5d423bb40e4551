"""What an ONNX file says about its inputs, its inner tensors and its batches."""

from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tensorfuzz import Array, Arrays, ConfigError, InputSpec
from tensorfuzz.models.numerics.graphs import Node, downstream
from tensorfuzz.models.numerics.operations import find
from tensorfuzz.models.onnx.doubling import double
from tensorfuzz.models.onnx.expansion import is_quantised
from tensorfuzz.models.onnx.external_data import follow_links, set_weights_aside
from tensorfuzz.models.onnx.kernels import containers_of
from tensorfuzz.models.onnx.normalising import make_dense, without_functions
from tensorfuzz.models.onnx.protos import constants_of, subgraphs
from tensorfuzz.models.onnx.rounding import rounded
from tensorfuzz.sdk import choose_layers, without_batch_axis
from tensorfuzz.sdk.copies import check_converted, copy_refusal

FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)


class Graph:
    def __init__(
        self,
        path: Path,
        precision: str | None,
        on_cpu: bool,
        keep: Sequence[str] = (),
        whole: bool = False,
    ) -> None:
        self.weights: dict[str, Array] = {}
        """Those that are taken out of `model`, unless it is to be `whole`."""
        try:
            self.model = onnx.load(path, format="protobuf", load_external_data=False)
            if not whole and precision != "float64":
                self.model, self.weights = set_weights_aside(self.model)
            if self.model.functions:  # Their tensors could not be watched or rounded.
                self.model = without_functions(self.model)
            self.folder = follow_links(self.model, path)
            make_dense(self.model.graph, self.folder)
            sort_nodes(self.model.graph)
            kept = _set_apart(self.model.graph, keep) if keep else set()
            inferred = onnx.shape_inference.infer_shapes(self.model).graph
        except ConfigError:
            raise
        except Exception as error:  # protobuf's errors and onnx's share no narrower class.
            raise ConfigError(f"Cannot read {path} as an ONNX model: {error}") from error
        graph = self.model.graph
        self.opset = next((o.version for o in self.model.opset_import if not o.domain), 13)
        self.left_in_float32, self.is_doubled = dict[str, str](), precision == "float64"
        if self.is_doubled:
            self.left_in_float32 = double(
                graph, dict(_types(inferred)), self.opset, self.folder, kept
            )
            inferred, precision = onnx.shape_inference.infer_shapes(self.model).graph, None
        self.written = graph
        """As in the file, whatever rounding is added to the model."""
        self.nodes = [Node(find("onnx", n.op_type), reads_of(n), n.output, n) for n in graph.node]
        self.constants = constants_of(graph)
        self.types = dict(_types(inferred))
        self.containers = containers_of(inferred)
        self.labels = _labels(graph)
        """The keys of each map of probabilities, in their order."""
        fed = [each for each in graph.input if each.name not in self.constants]
        if not fed:
            raise ConfigError(f"{path} is not an ONNX model with inputs.")
        self._fed, self.inputs = fed, {each.name: _spec(each) for each in fed}
        self._unbatched = [name for name, spec in self.inputs.items() if spec.is_scalar]
        batches = [each.type.tensor_type.shape.dim[:1] for each in fed]
        self.batch_size = next((b[0].dim_value for b in batches if b and b[0].dim_value > 0), None)
        self.outputs = [each.name for each in graph.output]
        made = [name for node in graph.node for name in node.output if name not in self.outputs]
        floats = [name for name in made if name and self.types.get(name) in (*FLOATS, None)]
        self.computed = (*self.outputs, *floats)
        """Every tensor that a node makes and that may hold floats."""
        moved = downstream(self.nodes, self.inputs)
        self.hidden = [name for name in made if name in moved and self.types.get(name) in FLOATS]
        self.couples_rows = any(
            n.op_type.startswith("DynamicQuantize") for n in with_nested(graph.node)
        )
        self.is_quantised = any(map(is_quantised, with_nested(graph.node)))
        # Weights that are only stored in float16, and upcast at once, lose nothing as it runs.
        halves = {name for name, code in self.types.items() if code == onnx.TensorProto.FLOAT16}
        computed_halves = dict.fromkeys(halves - self.constants.keys(), "float16")
        self.precision = precision or (
            "float16" if halves else "float64" if self.is_doubled else None
        )
        self.is_rounded = bool(precision or (computed_halves and on_cpu))
        self.sizes = self._sizes(moved)
        self.downcast: set[str] = set()
        """The tensors that hold values of lower precision than their type says."""
        if precision:
            self._check_types_are_known(precision)
            check_converted(precision, computed_halves)
            full = {name for name, code in self.types.items() if code in FLOATS}
            self.downcast = full - self.sizes - kept
        if self.is_rounded:
            exact = self.types.keys() - self.downcast
            self.model = rounded(self.model, self.types, precision, exact)

    def _check_types_are_known(self, precision: str) -> None:
        used = {name for node in self.nodes for name in node.reads}
        made = (name for node in with_nested(self.model.graph.node) for name in node.output)
        for name in (each for each in made if each in used and each not in self.types):
            raise copy_refusal(
                precision, f"the graph does not tell the type of its tensor {name!r}."
            )

    def _sizes(self, moved: set[str]) -> set[str]:
        """Return the tensors that only work out sizes. No converter downcasts those."""
        sizes: set[str] = set()
        for _, reads, writes, node in reversed(self.nodes):
            if node.op_type in ("Resize", "Upsample"):
                sizes.update(reads[1:])
            elif not moved.intersection(writes) and (
                sizes.intersection(writes) or self.types.get(writes[0]) not in FLOATS
            ):
                sizes.update(reads)
        return sizes

    def take_single_examples(self) -> None:
        self.inputs = {each.name: _spec(each, first=0) for each in self._fed}
        self._unbatched, self.batch_size = list(self.inputs), None

    def typed(self, inputs: Arrays) -> dict[str, Array]:
        typed = {n: np.asarray(column, self.inputs[n].dtype) for n, column in inputs.items()}
        return without_batch_axis(typed, self._unbatched)

    def constant(self, name: str) -> Array:
        """Return a stored tensor, or a stand-in for one that is not at hand."""
        stored = self.constants.get(name)
        if stored is None or stored.external_data:
            return np.zeros((), int)
        return np.asarray(onnx.numpy_helper.to_array(stored))


def name_of(node: Any) -> str:
    return str(node.name or next(filter(None, node.output)))


def _set_apart(graph: Any, keep: Sequence[str]) -> set[str]:
    """Return the tensors that keep their type. Other nodes are made to read rounded copies."""
    names = set(choose_layers(keep, [name_of(node) for node in graph.node]))
    kept = [node for node in graph.node if name_of(node) in names]
    given = {each.name for each in (*graph.input, *graph.initializer)}
    given |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    full = {name for node in with_nested(kept) for name in node.output}
    full |= given & {name for node in kept for name in reads_of(node)}
    copied = dict[str, str]()
    for node in with_nested(n for n in graph.node if name_of(n) not in names):
        copied |= {name: f"{name}/narrowed" for name in node.input if name in full and name}
        node.input[:] = [copied.get(name, name) for name in node.input]
    graph.node.extend(onnx.helper.make_node("Identity", [n], [copy]) for n, copy in copied.items())
    sort_nodes(graph)
    return full


def sort_nodes(graph: Any) -> None:
    """Converters append their casts to the list, wherever those belong."""
    makers = {name: at for at, node in enumerate(graph.node) for name in node.output}
    needs = {
        at: [makers[n] for n in reads_of(node) if n in makers] for at, node in enumerate(graph.node)
    }
    if any(other > at for at, others in needs.items() for other in others):
        copies = onnx.helper.make_graph(
            [graph.node[at] for at in TopologicalSorter(needs).static_order()], "sorted", [], []
        )
        del graph.node[:]
        graph.node.extend(copies.node)


def reads_of(node: Any) -> list[str]:
    """Return a node's inputs, and the tensors that its loops and branches read."""
    return [name for each in with_nested([node]) for name in each.input if name]


def with_nested(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from with_nested(graph.node)


def _types(graph: Any) -> Iterator[tuple[str, int]]:
    yield from ((each.name, each.data_type) for each in graph.initializer)
    for each in (*graph.input, *graph.value_info, *graph.output):
        if each.type.WhichOneof("value"):
            yield each.name, each.type.tensor_type.elem_type
    for inner in (each for node in graph.node for each in subgraphs(node)):
        yield from _types(inner)


def _labels(graph: Any) -> dict[str, list[Any]]:
    found = dict[str, list[Any]]()
    for node in graph.node:
        if node.op_type == "ZipMap":
            strings = [each.decode() for given in node.attribute for each in given.strings]
            found[node.output[0]] = strings or [n for given in node.attribute for n in given.ints]
        elif node.op_type == "Identity" and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]]
    return found


def _spec(value: Any, first: int = 1) -> InputSpec:
    """`first` is the first axis of a row."""
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        raise ConfigError(f"The input {value.name!r} is not a tensor.")
    sides = tensor.shape.dim[first:]
    sizes = tuple(each.dim_value if each.dim_value > 0 else None for each in sides)
    names = tuple(each.dim_param or None for each in sides)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return InputSpec(
        shape=sizes if tensor.HasField("shape") else None,
        dtype=np.dtype(dtype),
        axes=names,
        is_scalar=tensor.HasField("shape") and not tensor.shape.dim,
    )
