"""Watches the inside of a graph's loops and branches, whose tensors cannot be fetched.

The graph is run an operation at a time for that, so it is done only where there is much to see.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuzz import Arrays, Risk, Trace
from tensorfuzz.models.numerics import graphs
from tensorfuzz.models.numerics.decision_log import numpy_tensors
from tensorfuzz.models.numerics.decisions import Decider
from tensorfuzz.models.numerics.edges import RESULT, Edge, reduce_over_visits
from tensorfuzz.models.tensorflow.causes import site_of
from tensorfuzz.models.tensorflow.decisions import use_of
from tensorfuzz.models.tensorflow.interpreter import Held, Interpreter
from tensorfuzz.models.tensorflow.program import Program, to_tensor
from tensorfuzz.models.tensorflow.replay import CALLS, functions_of
from tensorfuzz.models.tensorflow.taps import edges_of, nodes_of
from tensorfuzz.sdk import row_count


class Enclosed:
    def __init__(self, program: Program, watch: Collection[str]) -> None:
        self._program, self._watch = program, {"decisions"}.intersection(watch)
        self._edges = defaultdict[Any, dict[str, Edge]](dict)
        self.deciding, self._has_risks = set[Any](), "risks" in watch
        graph = program.concrete.graph
        self._plan(graph, [each.name for each in graph.inputs[: len(program.specs)]], False)
        self._interpreter = Interpreter(program)

    def __bool__(self) -> bool:
        return bool(self._edges or self.deciding)

    def trace(self, inputs: Arrays) -> Trace:
        tensors = numpy_tensors(count := row_count(inputs))
        decider, visits = Decider(tensors, self._watch), defaultdict[str, list[Any]](list)

        def watch(op: Any, path: str, given: Sequence[Held], results: Sequence[Any]) -> list[Any]:
            labels: list[Any] = [None] * len(results)
            if op in self._edges or op in self.deciding:
                arguments, made = (
                    [np.asarray(each.tensor) for each in given],
                    [*map(np.asarray, results)],
                )
                for name, edge in self._edges.get(op, {}).items():
                    read = (made[0] if at == RESULT else arguments[at] for at in edge.reads)
                    visits[name].append(edge.in_numpy(*map(tensors.real, read)))
                if op in self.deciding:
                    use = use_of(
                        op, path, arguments, made, [each.label for each in given], np.asarray
                    )
                    labels[0] = use and decider.see(use)
            return labels

        specs = self._program.specs.items()
        self._interpreter.run(
            {name: to_tensor(inputs[name], spec.dtype) for name, spec in specs}, watch
        )
        risks = {}
        for name, edge in (pair for each in self._edges.values() for pair in each.items()):
            headroom, reached = reduce_over_visits(visits.get(name, ()), count)
            risks[name] = Risk(headroom=headroom, reached=reached, measure=edge.measure)
        return Trace({}, risks, decider.log.decisions())

    def _plan(self, graph: Any, inputs: list[str], is_enclosed: bool) -> None:
        nodes = nodes_of(graph)
        if is_enclosed:
            self.deciding.update(
                each.own for each in graphs.deciding_nodes(nodes, inputs, self._watch)
            )
            for node, edge in edges_of(nodes, inputs) if self._has_risks else ():
                if node.operation.limited:
                    self._edges[node.own][edge.named(site_of(node.own, node.own.name).title)] = edge
        moved = graphs.downstream(nodes, inputs)
        for node in (each for each in nodes if not moved.isdisjoint(each.reads)):
            for body in (function.graph for function in functions_of(node.own)):
                taken = [each.name for each in body.inputs if _may_be_moved(each)]
                if node.own.type in CALLS:
                    taken = [
                        t.name for t, n in zip(body.inputs, node.reads, strict=True) if n in moved
                    ]
                self._plan(body, taken, is_enclosed or node.own.type not in CALLS)


def _may_be_moved(tensor: Any) -> bool:
    """A loop's counters and its weights are not."""
    return bool(
        tensor.dtype != tf.resource and not (tensor.dtype.is_integer and tensor.shape.rank == 0)
    )
