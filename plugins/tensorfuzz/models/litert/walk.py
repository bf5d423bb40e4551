"""Runs a .tflite graph an operator at a time, each on LiteRT's own float kernel."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tensorfuzz import Array, Arrays, Step, Visit, Weight
from tensorfuzz.sdk import float_weight

_OPERATORS, _TYPES = (
    {code: name for name, code in vars(each).items() if name.isupper()}
    for each in (schema.BuiltinOperator, schema.TensorType)
)
_OUT_OF_REACH = (
    "WHILE",
    "IF",
    "CALL_ONCE",
    "VAR_HANDLE",
    "CUSTOM",
    "DENSIFY",
    "STABLEHLO_COMPOSITE",
)
_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


class Walk:
    def __init__(self, content: bytes, subgraph: int) -> None:
        self._content, self._model = content, schema.ModelT.InitFromPackedBuf(content, 0)
        graph = self._model.subgraphs[subgraph]
        self._tensors, self._operators = graph.tensors, graph.operators
        self._kinds = [self._kind(each) for each in graph.operators]
        if odd := [kind for kind in self._kinds if kind in _OUT_OF_REACH]:
            raise NotImplementedError(f"its operator {odd[0]} cannot be run alone")
        if any(each.isVariable for each in graph.tensors):
            raise NotImplementedError("it keeps state between its operators")
        self._names = [f"{_title(each)}#{at}" for at, each in enumerate(graph.tensors)]
        self._stored = dict(self._constants())
        self._kernels: dict[int, _Kernel] = {}

    def weights(self) -> dict[str, Weight]:
        return {self._names[at]: w for at, w in self._stored.items() if w.values.dtype.kind == "f"}

    def run(
        self,
        inputs: Mapping[int, Array],
        outputs: Mapping[str, int],
        weights: Arrays | None,
        visit: Visit | None,
    ) -> dict[str, Array]:
        """Tensors go by their index."""
        values = {
            at: (weights or {}).get(self._names[at], w.values) for at, w in self._stored.items()
        }
        sources = {at: self._names[at] for at in values}

        def take_in(at: int, value: Array, kind: str, reads: list[int]) -> None:
            sources[at], tensor = self._names[at], self._tensors[at]
            if visit and value.dtype.kind == "f":
                step = Step(
                    name=self._names[at],
                    node=_title(tensor),
                    operation=kind,
                    reads=tuple(sources[each] for each in reads),
                    **_quantiser(tensor),
                )
                value = visit(step, value)
            values[at] = value

        for at, column in inputs.items():
            take_in(at, column, "input", [])
        for number, (operator, kind) in enumerate(zip(self._operators, self._kinds, strict=True)):
            reads, writes = (
                [int(at) for at in operator.inputs if at >= 0],
                [*map(int, operator.outputs)],
            )
            if kind == "DEQUANTIZE":
                values[writes[0]], sources[writes[0]] = values[reads[0]], sources[reads[0]]
                continue
            results = (
                [values[reads[0]]]
                if kind in _CONVERSIONS
                else self._kernel(number, values).run(values)
            )
            for at, result in zip(writes, results, strict=True):
                take_in(at, result, kind, reads)
        return {name: values[at] for name, at in outputs.items()}

    def _kind(self, operator: Any) -> str:
        code = self._model.operatorCodes[operator.opcodeIndex]
        return str(_OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)])

    def _constants(self) -> Iterator[tuple[int, Weight]]:
        for at, tensor in enumerate(self._tensors):
            buffer = self._model.buffers[tensor.buffer]
            data = (
                self._content[buffer.offset : buffer.offset + buffer.size]
                if buffer.size
                else buffer.data
            )
            shape = () if tensor.shape is None else tuple(tensor.shape)
            if data is None and np.prod(shape):
                continue
            if (kind := _TYPES[tensor.type].lower()) not in np.sctypeDict or tensor.sparsity:
                raise NotImplementedError(f"it holds a tensor of the type {kind}")
            stored = np.frombuffer(b"" if data is None else bytes(data), kind).reshape(shape)
            if grid := _grid(tensor, len(shape)):
                yield (
                    at,
                    Weight(values=(stored.astype(np.float32) - grid[1]) * grid[0], spacing=grid[0]),
                )
            else:
                yield at, float_weight(stored)

    def _kernel(self, number: int, values: Mapping[int, Array]) -> "_Kernel":
        if number not in self._kernels:
            operator = self._operators[number]
            fixed = {at: w.values for at, w in self._stored.items() if w.values.dtype.kind != "f"}
            code = self._model.operatorCodes[operator.opcodeIndex]
            self._kernels[number] = _Kernel(operator, code, self._tensors, fixed, values)
        return self._kernels[number]


class _Kernel:
    """A model of one operator. Its float arguments are all inputs, so that weights can change."""

    def __init__(
        self,
        operator: Any,
        code: Any,
        tensors: list[Any],
        fixed: Mapping[int, Array],
        values: Mapping[int, Array],
    ) -> None:
        used = list(
            dict.fromkeys(int(at) for at in (*operator.inputs, *operator.outputs) if at >= 0)
        )
        self._fed = {
            at: place for place, at in enumerate(used) if at in operator.inputs and at not in fixed
        }
        model, graph, own = schema.ModelT(), schema.SubGraphT(), copy.copy(operator)
        model.version, model.operatorCodes, model.subgraphs = 3, [code], [graph]
        model.buffers, graph.tensors, graph.operators = [schema.BufferT()], [], [own]
        for at in used:
            graph.tensors.append(tensor := copy.copy(tensors[at]))
            if _grid(tensor, 1) or tensor.type == schema.TensorType.FLOAT16:
                tensor.type = schema.TensorType.FLOAT32
            tensor.quantization, tensor.buffer = None, len(model.buffers) if at in fixed else 0
            if at in fixed:
                model.buffers.append(buffer := schema.BufferT())
                buffer.data = np.frombuffer(fixed[at].tobytes(), np.uint8)
            elif at in self._fed:
                tensor.shape = list(values[at].shape)
        own.opcodeIndex, own.intermediates = 0, None
        own.inputs = [used.index(at) if at >= 0 else -1 for at in operator.inputs]
        graph.outputs = own.outputs = self._outputs = [used.index(at) for at in operator.outputs]
        graph.inputs = list(self._fed.values())
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        self._interpreter = Interpreter(
            model_content=bytes(builder.Output()),
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        self._shapes: list[tuple[int, ...]] | None = None

    def run(self, values: Mapping[int, Array]) -> list[Array]:
        interpreter = self._interpreter
        if (shapes := [values[at].shape for at in self._fed]) != self._shapes:
            self._shapes = None
            for place, shape in zip(self._fed.values(), shapes, strict=True):
                interpreter.resize_tensor_input(place, shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        for at, place in self._fed.items():
            interpreter.set_tensor(place, np.asarray(values[at], order="C"))
        interpreter.invoke()
        return [interpreter.get_tensor(place) for place in self._outputs]


def _title(tensor: Any) -> str:
    return str(
        (tensor.name or b"").decode().partition(";")[0]
    )  # Fused operations join their names.


def _grid(tensor: Any, axes: int) -> tuple[Array, Array] | None:
    """Return the scale and the zero point, shaped to broadcast."""
    own = tensor.quantization
    if own is None or own.scale is None or not len(own.scale) or "INT" not in _TYPES[tensor.type]:
        return None
    axis = own.quantizedDimension if axes > 1 else 0
    shape = [-1 if at == axis else 1 for at in range(axes)] if len(own.scale) > 1 else []
    scale, zero = (np.array(each, np.float32) for each in (own.scale, own.zeroPoint))
    return scale.reshape(shape), np.resize(zero, scale.shape).reshape(shape)


def _quantiser(tensor: Any) -> dict[str, Any]:
    if not (grid := _grid(tensor, 1)):
        return {"format": "float16" if tensor.type == schema.TensorType.FLOAT16 else None}
    (scale, zero), levels = grid, np.iinfo(_TYPES[tensor.type].lower())
    return {"spacing": scale, "range": ((levels.min - zero) * scale, (levels.max - zero) * scale)}
