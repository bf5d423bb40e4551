"""Finds the operations by which a stored graph would reach outside itself, before any of it runs.

Nearly every graph holds some that never run here: its saver's, or those of a training pipeline.
So the graph is followed back from what will run.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from tensorfuzz import ConfigError

_OUTSIDE = re.compile(
    r"File|Checkpoints|Snapshot|^Save|^Restore|^Load(Dataset|AndRemap)|^CacheDataset"
    r"|CSV.*Dataset|TFRecord|TextLine|FixedLengthRecord|LMDB|SqlDataset|RecordInput"
    r"|ImmutableConst|VocabRemapping|Summary.*Writer|^Write.*Summary|ImportEvent|InFdo"
    # Other machines.
    r"|DataService|RegisterDataset|DistributedSave|Rpc"
    # Python, graphs that are held as data, and the end of the process.
    r"|PyFunc|DatasetFromGraph|DeserializeIterator|^Abort$"
)
# Attributes that can name a file, each with its values that name none.
_HARMLESS = {
    "output_stream": re.compile(rb"stdout|stderr|log\(\w+\)"),
    "descriptor_source": re.compile(rb"|local://|bytes://.*", re.DOTALL),
    "debug_urls": re.compile(rb""),
    "vocab_file": re.compile(rb""),
}
# These only read, and may read the model's own files. With each is the input that is the path.
_READERS = {
    **dict.fromkeys(("Restore", "RestoreSlice", "RestoreV2", "ReadFile", "TextLineDataset"), 0),
    **dict.fromkeys(("InitializeTableFromTextFile", "InitializeTableFromTextFileV2"), 1),
}
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


class FileAccess:
    """Each method raises a ConfigError if it comes upon such an operation."""

    def __init__(self, graph: Any, source: object) -> None:
        self._source, self._library = source, graph.library
        self._nodes = {node.name: node for node in graph.node}
        self._functions = {each.signature.name: each for each in graph.library.function}
        self._seen = set[tuple[str, frozenset[int]]]()

    def check_run(
        self, fetched: Iterable[str], fed: Iterable[str] = (), own_paths: Iterable[str] = ()
    ) -> None:
        """`own_paths` are the tensors that are fed the paths of the model's own files."""
        own = set(map(_tensor, own_paths))
        cuts, waiting = own | set(map(_tensor, fed)), list(fetched)
        reached: dict[str, Any] = {}
        while waiting:
            name = _node(tensor := waiting.pop())
            if _tensor(tensor) not in cuts and name in self._nodes and name not in reached:
                reached[name] = self._nodes[name]
                waiting += reached[name].input
        self._check(reached, own)

    def check_restoring(self, saver: Any) -> None:
        # With "^", the operation runs even if its result is fed.
        self.check_run([f"^{saver.restore_op_name}"], own_paths=[saver.filename_tensor_name])

    def check_function(self, name: str, own_paths: Iterable[int] = ()) -> None:
        """`own_paths` are positions among its arguments. Negative ones count from the end."""
        if name in self._functions and (key := (name, frozenset(own_paths))) not in self._seen:
            self._seen.add(key)
            function = self._functions[name]
            arguments = [each.name for each in function.signature.input_arg]
            own = {
                _tensor(arguments[at]) for at in key[1] if -len(arguments) <= at < len(arguments)
            }
            self._check({node.name: node for node in function.node_def}, own)
            for other in _names_in(function.attr.values()):
                self.check_function(other)

    def check_stand_ins(self) -> None:
        """Gradients, and what the optimiser may swap in, run though no node calls them."""
        for each in chain(self._library.gradient, self._library.registered_gradients):
            self.check_function(each.gradient_func)
        for name, function in self._functions.items():
            if "api_implements" in function.attr:
                self.check_function(name)

    def _check(self, nodes: Mapping[str, Any], own: Collection[str]) -> None:
        for node in nodes.values():
            paths = [at for at, each in enumerate(node.input) if _is_own(each, nodes, own)]
            if _READERS.get(node.op) not in paths and _reaches_outside(node):
                raise ConfigError(
                    f"{self._source} holds the operation {node.op} (in the node {node.name!r}), "
                    "which can touch files or run code. If you trust it, set the model's option "
                    "allow_code = true."
                )
            self.check_function(node.op, paths)
            for key, value in node.attr.items():
                for name in _names_in([value]):
                    self.check_function(name, paths if node.op in _CALLS and key == "f" else ())


def _reaches_outside(node: Any) -> bool:
    for key in _HARMLESS.keys() & node.attr.keys():
        value = node.attr[key]
        texts = [value.s] if value.HasField("s") else value.list.s
        if value.placeholder or not all(map(_HARMLESS[key].fullmatch, texts)):
            return True
    # A function that is called by its name, such as __inference_File_3, is looked into instead.
    return not node.op.startswith("__") and bool(_OUTSIDE.search(node.op))


def _is_own(tensor: str, nodes: Mapping[str, Any], own: Collection[str]) -> bool:
    for _ in range(len(nodes) + 1):  # A graph may have a cycle.
        if _tensor(tensor) in own:
            return True
        node = nodes.get(_node(tensor))
        if node is None or node.op != "Identity" or not node.input:
            break
        tensor = node.input[0]
    return False


def _names_in(attributes: Iterable[Any]) -> Iterator[str]:
    """Yield whatever may be a function's name."""
    for value in attributes:
        yield value.s[:1000].decode(errors="replace")
        for function in (value.func, *value.list.func):
            yield function.name
            yield from _names_in(function.attr.values())


def _node(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def _tensor(name: str) -> str:
    return name if ":" in name else f"{name}:0"
