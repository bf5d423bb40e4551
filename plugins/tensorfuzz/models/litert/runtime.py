"""One LiteRT interpreter, with its tensors known by name and its results dequantised."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

from tensorfuzz import Array, Arrays, ConfigError


class LoadedModel:
    def __init__(self, path: Path, signature: str | None, device: str, keep_tensors: bool) -> None:
        # A delegate would skip the inner tensors.
        kernels = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if keep_tensors else "AUTO"

        def opened() -> Any:
            interpreter = Interpreter(
                model_content=content,
                experimental_delegates=None if device == "cpu" else [load_delegate(device)],
                experimental_op_resolver_type=OpResolverType[kernels],
                experimental_preserve_all_tensors=keep_tensors,
            )
            # A free axis is stored with size 1, which may be too small for the model.
            if not any(-1 in t["shape_signature"][1:] for t in interpreter.get_input_details()):
                interpreter.allocate_tensors()
            return interpreter

        try:
            content = path.read_bytes()
            self._open, self._interpreter = opened, opened()
        except (OSError, RuntimeError, ValueError) as error:
            raise ConfigError(f"LiteRT cannot load {path} on {device}: {error}") from error
        model = schema.Model.GetRootAs(content)
        stored = [model.SignatureDefs(i) for i in range(model.SignatureDefsLength())]
        graphs = {each.SignatureKey().decode(): each.SubgraphIndex() for each in stored}
        key = signature or (next(iter(graphs)) if len(graphs) == 1 else "serving_default")
        if (graphs or signature) and key not in graphs:
            raise ConfigError(f"{path} has no signature {key!r}. It has {list(graphs)}.")
        self.graph_index = graphs.get(key, 0)
        # Tensors are stored in no useful order, so names come from the signature if there is one.
        self._signature = self._interpreter.get_signature_runner(key) if graphs else None
        if self._signature is not None:
            self.inputs = dict(self._signature.get_input_details())
            self.outputs = dict(self._signature.get_output_details())
        else:
            self.inputs = {each["name"]: each for each in self._interpreter.get_input_details()}
            self.outputs = {each["name"]: each for each in self._interpreter.get_output_details()}
        graph = model.Subgraphs(self.graph_index)
        self._has_state = any(graph.Tensors(i).IsVariable() for i in range(graph.TensorsLength()))
        self.hidden = self._hidden_tensors(graph)
        codes = (model.OperatorCodes(i).BuiltinCode() for i in range(model.OperatorCodesLength()))
        tensors = self._interpreter.get_tensor_details(self.graph_index)
        self.is_quantised = any(len(each["quantization_parameters"]["scales"]) for each in tensors)
        self._assigns = schema.BuiltinOperator.ASSIGN_VARIABLE in codes
        self._key, self._has_run, self._has_failed = key if graphs else None, False, False

    def run(self, inputs: Arrays) -> dict[str, Array]:
        # Or a recurrent layer would remember the rows before. A reset misses resource variables.
        if (self._assigns and self._has_run) or self._has_failed:
            self._interpreter = self._open()
            self._signature = self._key and self._interpreter.get_signature_runner(self._key)
        elif self._has_state and self._has_run:
            self._interpreter.reset_all_variables()
        self._has_run = self._has_failed = True  # A size that it refuses may leave it unusable.
        raw = self._run_plain(inputs) if self._signature is None else self._signature(**inputs)
        self._has_failed = False
        return {name: dequantised(raw[name], tensor) for name, tensor in self.outputs.items()}

    def read_hidden(self, names: Iterable[str]) -> dict[str, Array]:
        tensors = {name: self.hidden[name] for name in names}
        read = self._interpreter.get_tensor
        return {n: dequantised(read(t["index"], self.graph_index), t) for n, t in tensors.items()}

    def _run_plain(self, inputs: Arrays) -> Arrays:
        interpreter = self._interpreter
        for name, tensor in self.inputs.items():
            interpreter.resize_tensor_input(tensor["index"], inputs[name].shape)
        interpreter.allocate_tensors()
        for name, tensor in self.inputs.items():
            interpreter.set_tensor(tensor["index"], inputs[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(each["index"]) for name, each in self.outputs.items()}

    def _hidden_tensors(self, graph: Any) -> dict[str, Any]:
        operators = map(graph.Operators, range(graph.OperatorsLength()))
        made = {each.Outputs(i) for each in operators for i in range(each.OutputsLength())}
        made -= {tensor["index"] for tensor in self.outputs.values()}
        batch = list(next(iter(self.inputs.values()))["shape"][:1])
        hidden: dict[str, Any] = {}
        for tensor in self._interpreter.get_tensor_details(self.graph_index):
            shape = list(tensor["shape"])
            if tensor["index"] in made and len(shape) > 1 and shape[:1] == batch:
                name = tensor["name"].partition(";")[0]  # Fused operations join their names.
                hidden[f"{name}#{tensor['index']}" if name in hidden else name] = tensor
        return hidden


def dequantised(values: Array, tensor: Mapping[str, Any]) -> Array:
    scale, zero = tensor["quantization"]
    return (values.astype(np.float32) - zero) * np.float32(scale) if scale else values
