"""Runs a graph a node at a time, in float32, with its quantisers rounding nothing."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from tensorfuzz import Array, Arrays, Step, Visit
from tensorfuzz.models.onnx.expansion import QUANTISERS
from tensorfuzz.models.onnx.graph import Graph
from tensorfuzz.models.onnx.kernels import Kernels
from tensorfuzz.models.onnx.levels import Levels, Quantised, dynamic_grid, whole_range
from tensorfuzz.models.onnx.lowering import Lowering
from tensorfuzz.models.onnx.tasks import Task, format_of, tasks_of
from tensorfuzz.models.onnx.weights import MOVES, Weights
from tensorfuzz.sdk import low_precision_format


class Walk:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._kernels = graph, Kernels(graph.model, graph.folder)
        lowered = Lowering(graph, self._kernels)
        self._constants = lowered.constants
        self.weights = Weights(lowered.nodes, self._constants)
        self._tasks = list(tasks_of(graph, lowered, self.weights.grids))
        last = {name: at for at, task in enumerate(self._tasks) for name in task.reads}
        self._spent: list[list[str]] = [[] for _ in self._tasks]
        for name in last.keys() - set(graph.outputs):
            self._spent[last[name]].append(name)
        self._memory: dict[tuple[Any, ...], tuple[Any, Any]] = {}
        """Results that do not depend on the inputs, each with what it was made from."""

    def run(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> dict[str, Array]:
        return self.run_as_given(self._graph.typed(inputs), weights, visit)

    def run_as_given(
        self, inputs: Arrays, weights: Arrays | None, visit: Visit | None
    ) -> dict[str, Array]:
        """A float16 input may then be given in float32, and is not rounded."""
        values: dict[str, Any] = {}
        for name, column in inputs.items():
            values[name] = _upcast(column)
            if visit and column.dtype.kind in "fiu":
                floats = format_of(self._graph, name)
                step = Step(name=name, node=name, operation="input", format=floats)
                values[name] = visit(step, values[name])
        for at, task in enumerate(self._tasks):
            if task.guard and not values.get(task.guard, False):
                continue
            given = [
                values[n] if n in values else self._stored(n, weights or {}) for n in task.reads
            ]
            if not task.is_constant:
                results = self._carry_out(task, given, visit)
            elif (key := (at, *map(id, given))) in self._memory:
                results = self._memory[key][0]
            else:
                self._memory[key] = (results := self._carry_out(task, given, None)), given
            values.update(zip(task.writes, results, strict=True))
            for name in self._spent[at]:
                values.pop(name, None)
        return {
            name: _output(values.get(name, self._constants.get(name)))
            for name in self._graph.outputs
        }

    def _stored(self, name: str, weights: Arrays) -> Any:
        given = weights.get(name)
        if (key := (name, id(given))) not in self._memory:
            value: Any = given
            if grid := self.weights.grids.get(name):
                value = self.weights.real(name) if given is None else np.asarray(given, order="C")
                value = Quantised(value, grid) if name in self.weights.stored_as_levels else value
            self._memory[key] = _upcast(self._constants[name]) if value is None else value, given
        return self._memory[key][0]

    def _carry_out(self, task: Task, given: list[Any], visit: Visit | None) -> list[Any]:
        if task.kind in (*QUANTISERS, "DequantizeLinear"):
            named = dict(zip(task.reads, given, strict=True))
            return self._quantising(task, visit, *(named.get(name) for name in task.arguments))
        if task.kind == "If":
            results = given[:1]
        elif any(isinstance(each, Quantised) for each in given):
            results = self._on_levels(task, given)
        else:
            results = [_upcast(each) for each in self._kernels.run(task.kernel, given)]
        for at, name in enumerate(task.writes) if visit else ():
            if step := task.steps.get(name):
                results[at] = _visited(visit, step, results[at])  # type: ignore[arg-type]
        return results

    def _on_levels(self, task: Task, given: list[Any]) -> list[Any]:
        """Run an operator that is given levels, such as Pad or Resize, without rounding them."""
        grid = next(each.grid for each in given if isinstance(each, Quantised))
        if task.kind == "Identity" or (task.kind == "Cast" and _holds(task.attributes["to"], grid)):
            return list(given)
        if task.kind in MOVES and not grid.scales.ndim:
            moved = self._kernels.run(task.kernel, [given[0].real, *given[1:]])
            return [Quantised(each, grid) if _is_float(each) else each for each in moved]
        results = self._kernels.run(task.kernel, [*map(_as_levels, given)])
        if task.kind in ("Cast", "CastLike"):
            return results
        if grid.scales.ndim:  # The scales may no longer line up with the result.
            grid = Levels(np.ones((), np.float32), np.zeros((), np.float32), grid.ends)
        return [Quantised(grid.real(each), grid) if _is_float(each) else each for each in results]

    def _quantising(
        self, task: Task, visit: Visit | None, value: Any, scale: Any = None, zero: Any = None
    ) -> list[Any]:
        real = value.real if isinstance(value, Quantised) else value
        step = task.steps.get(task.writes[0])
        if task.kind == "DynamicQuantizeLinear":
            grid = dynamic_grid(real, task.attributes.get("block_size"))
            real = visit(replace(step, spacing=grid.scale), real) if visit and step else real
            return [Quantised(real, grid), grid.scale, grid.zero.astype(np.uint8)]
        if (key := (task.writes[0], id(scale), id(zero), real.ndim)) in self._memory:
            grid, step = self._memory[key][0]
        else:
            grid = Levels.of(task.attributes, real.shape, scale, zero)
            step = step and replace(step, spacing=np.abs(grid.scale), range=grid.range)
            if all(name in self._constants for name in task.reads[1:]):
                self._memory[key] = (grid, step), (scale, zero)
        if task.kind == "DequantizeLinear":
            return [value.read_with(grid) if isinstance(value, Quantised) else grid.real(value)]
        if step and grid.table is not None:
            step = replace(step, spacing=grid.spacing(grid.levels(real)))
        return [Quantised(visit(step, real) if visit and step else real, grid)]


def _visited(visit: Visit, step: Step, value: Any) -> Any:
    if isinstance(value, Quantised):
        return Quantised(visit(step, value.real), value.grid)
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "fiu"
    return visit(step, value) if is_numeric else value


def _holds(code: int, grid: Levels) -> bool:
    """Is this a type of whole numbers that has all of the grid's levels?"""
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if "int" not in dtype.name or grid.table is not None:
        return False
    low, high = whole_range(dtype)
    return low <= grid.ends[0] and grid.ends[1] <= high


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _upcast(value: Any) -> Any:
    is_half = getattr(value, "itemsize", 0) == 2 and low_precision_format(value.dtype)
    return value.astype(np.float32) if is_half else value


def _as_levels(value: Any) -> Any:
    """Small whole numbers beside a quantised tensor are levels too."""
    if isinstance(value, Quantised):
        return value.levels
    is_small = isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.itemsize <= 2
    return value.astype(np.float32) if is_small else value


def _output(value: Any) -> Array:
    return value.levels if isinstance(value, Quantised) else np.asarray(value)
