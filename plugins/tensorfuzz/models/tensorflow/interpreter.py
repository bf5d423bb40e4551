"""Runs a traced graph one operation at a time, into calls, loops and branches."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context, execute

from tensorfuzz.models.tensorflow.program import Program, Tensors
from tensorfuzz.models.tensorflow.replay import CALLS, compiled, is_compiled, needs_xla


class Held(NamedTuple):
    """A tensor, and whatever the watcher has attached to it."""

    tensor: Any
    label: Any = None


# Given an operation, its path, its arguments and its results, labels each result.
Watcher = Callable[[Any, str, Sequence[Held], Sequence[Any]], Sequence[Any]]


class Interpreter:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._attributes: dict[Any, Any] = {}
        self._compiled_graphs: set[Any] = set()
        self._compiled = cache(compiled)

    def run(self, inputs: Tensors, watcher: Watcher) -> dict[str, Held]:
        concrete = self._program.concrete
        fed = [*(inputs[name] for name in self._program.specs), *concrete.captured_inputs]
        outputs = self._graph(concrete.graph, [Held(each) for each in fed], "", watcher)
        return dict(zip(self._program.output_names, outputs, strict=True))

    def _graph(self, graph: Any, arguments: list[Held], path: str, watcher: Watcher) -> list[Held]:
        values = {old.name: new for old, new in zip(graph.inputs, arguments, strict=True)}
        for op in graph.get_operations():
            # What has no result only assigns or asserts, and the model's own run has done that.
            if op.type != "Placeholder" and op.outputs:
                given = [values[tensor.name] for tensor in op.inputs]
                results = self._operation(op, given, path, watcher)
                values.update((o.name, r) for o, r in zip(op.outputs, results, strict=False))
        return [values[tensor.name] for tensor in graph.outputs]

    def _operation(self, op: Any, given: list[Held], path: str, watcher: Watcher) -> list[Held]:
        def call(function: Any, arguments: list[Held]) -> list[Held]:
            graph = op.graph._get_function(function.name).graph
            if is_compiled(op) or op.graph in self._compiled_graphs:
                self._compiled_graphs.add(graph)
            return self._graph(graph, arguments, path + _scope(op), watcher)

        kind = op.type.removeprefix("Stateless")
        if op.type in CALLS:
            return call(op.get_attr("f"), given)
        if kind == "If":
            return call(op.get_attr("then_branch" if given[0].tensor else "else_branch"), given[1:])
        if kind == "Case":
            branches, index = op.get_attr("branches"), int(given[0].tensor)
            return call(branches[index if 0 <= index < len(branches) else -1], given[1:])
        if kind == "While":
            while call(op.get_attr("cond"), given)[0].tensor:
                given = call(op.get_attr("body"), given)
            return given
        return self._execute(op, given, path, watcher)

    def _execute(self, op: Any, given: list[Held], path: str, watcher: Watcher) -> list[Held]:
        if op not in self._attributes:
            self._attributes[op] = self._attributes_of(op)
        if op.type == "Const":
            return [Held(self._attributes[op])]
        tensors, attributes = [each.tensor for each in given], self._attributes[op]
        if needs_xla(op) and op.graph in self._compiled_graphs:
            results = self._compiled(op)(*tensors)
        else:
            results = execute.execute(
                op.type, len(op.outputs), tensors, attributes, context.context()
            )
        labels = watcher(op, path + op.name, given, results)
        return [Held(*pair) for pair in zip(results, labels, strict=True)]

    def _attributes_of(self, op: Any) -> Any:
        if op.type == "Const":
            return tf.constant(tf.make_ndarray(op.get_attr("value")), op.outputs[0].dtype)
        names = [name for name in op.node_def.attr if not name.startswith("_")]
        return tuple(item for name in names for item in (name, _plain(self._attribute(op, name))))

    def _attribute(self, op: Any, name: str) -> Any:
        return op.get_attr(name)


def _scope(op: Any) -> str:
    """Return what a call adds to the names in it, since two functions may each have a "Log"."""
    if op.type not in CALLS:  # The names in a loop or branch start with its own already.
        return ""
    return "" if op.name in CALLS else f"{op.name}/"


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, tf.DType):
        return value.as_datatype_enum
    if hasattr(value, "unknown_rank"):
        return None if value.unknown_rank else [each.size for each in value.dim]
    return value.name if isinstance(value, tf.compat.v1.NameAttrList) else value
