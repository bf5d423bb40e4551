"""Shows each node of an ONNX graph that computes with whole numbers, beside float64's result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorfuzz import Arrays, Visit
from tensorfuzz.models.numerics.integers import can_wrap, shown
from tensorfuzz.models.onnx.graph import Graph
from tensorfuzz.models.onnx.kernels import Kernels
from tensorfuzz.models.onnx.protos import subgraphs
from tensorfuzz.models.onnx.tasks import Task
from tensorfuzz.models.onnx.walk import Walk
from tensorfuzz.sdk.inspection import Inspector, Place, See

# Their second argument holds axes or indices, and so keeps its type.
_INDEXED = ("Reduce", "CumSum", "Scatter")


class OnnxInspector(Inspector, Walk):
    _see: See

    def __init__(self, graph: Graph) -> None:
        Walk.__init__(self, graph)
        loops = (task for task in self._tasks if task.kind in ("Loop", "Scan"))
        self.unseen = [
            f"the body of the {task.kind} that gives {task.writes[0]!r}"
            for task in loops
            if any(can_wrap(n.op_type) for body in subgraphs(task.kernel.own) for n in body.node)
        ]

    def watch_integers(self, inputs: Arrays, see: See) -> Arrays:
        self._see = see
        return self.run(inputs, None, None)

    def _carry_out(self, task: Task, given: list[Any], visit: Visit | None) -> list[Any]:
        results = super()._carry_out(task, given, visit)
        is_shift = task.kind == "BitShift" and task.attributes["direction"] in (b"LEFT", "LEFT")
        kind = "left_shift" if is_shift else task.kind
        if not (can_wrap(kind) and all(isinstance(a, np.ndarray) for a in (*given, *results))):
            return results
        named = dict(zip(task.reads, given, strict=True))
        arguments = [named[name] for name in task.arguments if name]
        again = partial(_in_float64, self._kernels, task, given)
        other = shown(self._see, kind, task.writes[0], _place(task), arguments, results[0], again)
        return results if other is None else [other]


def _place(task: Task) -> Callable[[], Place]:
    step = task.steps.get(task.writes[0])
    node = step.node if step else task.writes[0]
    return lambda: Place(node, f"{task.kind} in the node {node!r}")


def _in_float64(kernels: Kernels, task: Task, given: list[Any]) -> Any:
    kept = task.arguments[1:2] if task.kind.startswith(_INDEXED) else []
    doubled = [a if n in kept else a.astype(float) for n, a in zip(task.reads, given, strict=True)]
    return kernels.run(task.kernel, doubled)[0]
