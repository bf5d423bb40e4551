"""What the repairs of an ONNX file share: the graph, its trial copies, and the result."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import onnx

from tensorfuzz import Array, Arrays, ConfigError, Context, Workshop
from tensorfuzz.comparing.comparison import comparison_of
from tensorfuzz.comparing.seeds import evenly
from tensorfuzz.engine import write_errors
from tensorfuzz.metrics.thresholds import LARGE_OVERFLOW_ERROR, MARGIN, SEEDS_FOR_TRIALS
from tensorfuzz.models.onnx.graph import Graph, name_of, reads_of, sort_nodes
from tensorfuzz.repairing.onnx_runtime import PlainSession, seconds_per_row
from tensorfuzz.repairing.strategy import Product, Strategy, StuckError

_LARGEST_FILE = 2**31 - 2**24


def load_whole(path: Path) -> Any:
    """Return the model with its weights inside, its nodes in order, and a name for each."""
    graph = Graph(path, None, on_cpu=False, whole=True)
    onnx.load_external_data_for_model(model := graph.model, str(graph.folder))
    if sum(len(each.raw_data) for each in model.graph.initializer) > _LARGEST_FILE:
        raise ConfigError(f"{path} is over 2 GB, which is more than `repair` can write.")
    return name_nodes(model)


def name_nodes(model: Any) -> Any:
    seen: set[str] = set()
    for node in model.graph.node:
        node.name = unused(name_of(node), seen)
    return model


def link_neighbours(path: Path, scratch: Path) -> None:
    """A tokeniser or a processor that lies beside the file must lie beside its trial copies."""
    folder = path.absolute().parent
    # A Hugging Face repository keeps them one level above its folder `onnx`.
    for place in (folder.parent, folder) if folder.name.lower() == "onnx" else (folder,):
        for file in (
            each for each in place.iterdir() if each.suffix in (".json", ".txt", ".model")
        ):
            (scratch / file.name).unlink(missing_ok=True)
            (scratch / file.name).symlink_to(file)


def unused(name: str, taken: set[str]) -> str:
    """Return the name, or one like it, that is not taken. It is taken from then on."""
    names = (f"{name}_{number}" if number > 1 else name for number in count(1))
    taken.add(found := next(each for each in names if each not in taken))
    return found


class Edit:
    """A copy of a model, to which nodes and weights can be added."""

    def __init__(self, model: Any) -> None:
        self.model = onnx.ModelProto()
        self.model.CopyFrom(model)
        self.graph = graph = self.model.graph
        self.nodes = list(graph.node)
        self._taken = {name for node in graph.node for name in (node.name, *node.output)}
        self._taken |= {each.name for each in (*graph.input, *graph.initializer)}

    def name(self, like: str) -> str:
        return unused(like, self._taken)

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def store(self, like: str, values: Array) -> str:
        self.graph.initializer.append(onnx.numpy_helper.from_array(values, name := self.name(like)))
        return name

    def add(self, kind: str, inputs: Iterable[str], output: str, **attributes: Any) -> str:
        name = self.name(f"{output}/{kind}")
        self.nodes.append(onnx.helper.make_node(kind, [*inputs], [output], name, **attributes))
        return output

    def copy(self, node: Any, inputs: Iterable[str], like: str) -> str:
        """Add a node like this one, with other inputs. Return its first result."""
        other = onnx.NodeProto()
        other.CopyFrom(node)
        other.name, other.input[:] = self.name(node.name), [*inputs]
        other.output[:] = [self.name(like) for _ in node.output]
        self.nodes.append(other)
        return str(other.output[0])

    def finished(self) -> Any:
        """Return the model without whatever no output needs any more."""
        graph, makers = self.graph, {name: node for node in self.nodes for name in node.output}
        needed, pending = set[str](), [each.name for each in graph.output]
        while pending:
            if (name := pending.pop()) not in needed:
                needed.add(name)
                pending += reads_of(makers[name]) if name in makers else ()
        nodes = [node for node in self.nodes if needed.intersection(filter(None, node.output))]
        copies = onnx.helper.make_graph(nodes, "copies", [], [])
        del graph.node[:]
        graph.node.extend(copies.node)
        sort_nodes(graph)
        gone = {each.name for each in graph.initializer} - needed
        gone |= {each.name for each in graph.value_info} - needed
        for listing in (graph.initializer, graph.input, graph.value_info):
            for at in reversed([at for at, each in enumerate(listing) if each.name in gone]):
                del listing[at]
        return self.model


def save(model: Any, path: Path) -> Path:
    with write_errors(path):
        path.write_bytes(model.SerializeToString())
    return path


class OnnxStrategy(Strategy):
    def __init__(
        self, workshop: Workshop, path: Path, size: int, scratch: Path, parts: dict[str, int]
    ) -> None:
        """`path` is the file before the repair. Its `size` counts the weights beside it."""
        super().__init__(parts)
        self._bytes_before = size
        self._workshop, self._before, self._copy = workshop, path, scratch / "repaired.onnx"

    @abstractmethod
    def _built(self, kept: Collection[str]) -> Any:
        """Return the model with these nodes in float32."""

    @abstractmethod
    def _low_precision_share(self, context: Context) -> float: ...

    def options(self, kept: Collection[str]) -> dict[str, Any]:
        path = save(self._built(kept), self._copy)
        return {"path": str(path), "precision": None, "keep_float32": ()}

    def product(self, context: Context, rows: Sequence[Arrays]) -> Product:
        comparison = comparison_of(context)
        model, after = comparison.bench.model, self._session(self._copy)
        for row in rows:
            plain, searched = model.predict_with(after.predict, row), model.predict(row)
            # The runtime may compute float16 nodes in float32, which only brings it nearer.
            right, error = comparison.bench.reference.predict(row), comparison.metric.error
            if error(plain, right)[0] > MARGIN * error(searched, right)[0] + LARGE_OVERFLOW_ERROR:
                account = comparison.metric.account(plain, right)
                raise StuckError(f"The search is clean, but on plain ONNX Runtime {account}.")
        seeds = [seed.row for seed in evenly(comparison.seeds, SEEDS_FOR_TRIALS)]
        seconds = seconds_per_row([self._session(self._before), after], comparison.bench, seeds)
        content, output = self._copy.read_bytes(), self._workshop.output
        return Product(
            files={output: content} if output else {},
            narrow_share=self._low_precision_share(context),
            bytes_before=self._bytes_before,
            bytes_after=len(content),
            seconds_before=seconds[0],
            seconds_after=seconds[1],
        )

    def _session(self, path: Path) -> PlainSession:
        table = self._workshop.model
        return PlainSession(path, table.get("device", "cpu"), table.get("batched", True))
