"""Copies a traced graph into the one being built, opening nested calls so that all is in reach."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tensorfuzz.models.tensorflow.program import Program, Tensors

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
# These refer to the original graph.
_STALE_ATTRIBUTES = ("_class", "_gradient_op_type", "_output_shapes")


class GraphCopy:
    """One copy of a program's graph."""

    def __init__(
        self,
        program: Program,
        inputs: Tensors,
        side_effects: bool,
        adapt_input: Callable[[str, Any], Any] = lambda op_type, tensor: tensor,
    ) -> None:
        self._target = tf.compat.v1.get_default_graph()
        self._side_effects, self._adapt_input = side_effects, adapt_input
        self.operations: list[tuple[Any, Any]] = []
        """The copies in order, each after its original."""
        captured = [self._target.capture(each) for each in program.concrete.captured_inputs]
        arguments = [inputs[name] for name in program.specs] + captured
        outputs = self._copy(program.concrete.graph, arguments)
        self.outputs = dict(zip(program.output_names, outputs, strict=True))

    def _copy(self, graph: Any, arguments: list[Any], in_xla: bool = False) -> list[Any]:
        values = {old.name: new for old, new in zip(graph.inputs, arguments, strict=True)}
        for op in graph.get_operations():
            if op.type == "Placeholder" or not (op.outputs or self._side_effects):
                continue
            inputs = [values[tensor.name] for tensor in op.inputs]
            if op.type in CALLS:
                outputs = self._copy(
                    next(functions_of(op)).graph, inputs, in_xla or is_compiled(op)
                )
            elif in_xla and needs_xla(op):
                outputs = compiled(op)(*inputs)
            else:
                for function in functions_of(op):
                    self._target._add_function_recursive(function)
                outputs = _copy_of(op, [self._adapt_input(op.type, each) for each in inputs])
                if outputs:
                    self.operations.append((op, outputs[0].op))
            values.update((old.name, new) for old, new in zip(op.outputs, outputs, strict=False))
        return [values[tensor.name] for tensor in graph.outputs]


def is_compiled(call: Any) -> bool:
    attributes = call.node_def.attr
    return "_XlaMustCompile" in attributes and bool(attributes["_XlaMustCompile"].b)


def has_xla(graph: Any) -> bool:
    return any(
        is_compiled(op) or any(has_xla(each.graph) for each in functions_of(op))
        for op in graph.get_operations()
    )


def without_xla(function: Callable[[Tensors], Tensors]) -> Callable[[Tensors], Tensors]:
    """Return the same function, with the calls that XLA would compile opened."""

    def opened(tensors: Tensors) -> Tensors:
        specs = {name: tf.TensorSpec(each.shape, each.dtype) for name, each in tensors.items()}
        return GraphCopy(Program(function, specs), tensors, side_effects=True).outputs

    traced: Callable[[Tensors], Tensors] = tf.function(opened, autograph=False)
    return traced


def needs_xla(op: Any) -> bool:
    """On a CPU, grouped and channels-first convolutions exist only under XLA, as its own do."""
    return "Conv" in op.type or bool(op.type.startswith("Xla"))


def compiled(op: Any) -> Any:
    return tf.function(
        lambda *inputs: _copy_of(op, list(inputs)),
        jit_compile=True,
        autograph=False,
        reduce_retracing=True,
    )


def _copy_of(op: Any, inputs: list[Any]) -> list[Any]:
    attributes = {k: v for k, v in op.node_def.attr.items() if k not in _STALE_ATTRIBUTES}
    graph, dtypes = tf.compat.v1.get_default_graph(), [tensor.dtype for tensor in op.outputs]
    copy = graph._create_op_internal(op.type, inputs, dtypes, attrs=attributes)
    for old, new in zip(op.outputs, copy.outputs, strict=True):
        new.set_shape(old.shape)
    return list(copy.outputs)


def functions_of(op: Any) -> Iterator[Any]:
    for attribute in op.node_def.attr.values():
        for function in (attribute.func, *attribute.list.func):
            if function.name:
                yield op.graph._get_function(function.name)


def types_within(graph: Any) -> Iterator[str]:
    for op in graph.get_operations():
        yield op.type
        for function in functions_of(op):
            yield from types_within(function.graph)
