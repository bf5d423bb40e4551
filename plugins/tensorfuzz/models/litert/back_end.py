"""Options, quantised inputs and batch sizes of a .tflite model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import (
    Array,
    Arrays,
    Context,
    InputSpec,
    ModelInfo,
    Plugin,
    TensorFuzzError,
    Visit,
    Weight,
    hookimpl,
)
from tensorfuzz.models.common.extras import require
from tensorfuzz.sdk import Batcher, choose_layers, join_batches, without_batch_axis

if TYPE_CHECKING:
    from tensorfuzz.models.litert.runtime import LoadedModel
    from tensorfuzz.models.litert.walk import Walk


class LiteRt(Plugin):
    """A .tflite file, on an interpreter with its default settings."""

    path: Path
    batched: bool = True
    """False: a call takes one example, with no batch axis, and may return any shapes."""
    signature: str | None = None
    """Default: the only one, or else `serving_default`."""
    layers: tuple[str, ...] = ()
    """Inner tensors to add to the outputs, by name or pattern."""
    device: str = "cpu"
    """Or the path of a delegate's library."""

    _note: Callable[[str], None] = PrivateAttr()
    _runtime: "LoadedModel" = PrivateAttr()
    _tapped: "LoadedModel | None" = None
    _walk: "Walk | None" = None
    _chosen: list[str] = PrivateAttr()
    _wanted: list[str] = PrivateAttr()
    _unbatched: list[str] = PrivateAttr()
    _fixed_size: int | None = None
    _batcher: Batcher = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        require("litert", "ai_edge_litert")
        self._note, self._runtime, self._tapped = context.note, self._open(), None
        self._walk = None
        self._chosen = choose_layers(self.layers, self._runtime.hidden)
        for name, tensor in self._runtime.inputs.items():
            if span := _span(tensor):
                context.note(
                    f"{self.path.name} quantises {name!r} to {np.dtype(tensor['dtype'])}, "
                    f"which covers [{span[0]:.3g}, {span[1]:.3g}]."
                )
        shapes = {name: tensor["shape"] for name, tensor in self._runtime.inputs.items()}
        self._unbatched = [n for n, shape in shapes.items() if not (self.batched and len(shape))]
        sizes = [int(shape[0]) for name, shape in shapes.items() if name not in self._unbatched]
        is_fixed = sizes and (self._unbatched or not self._can_resize())
        self._fixed_size = sizes[0] if is_fixed else None
        self._batcher = Batcher(self._run, context.note, self._fixed_size, self.batched)

    @hookimpl
    def describe(self) -> ModelInfo:
        return ModelInfo(
            inputs={
                name: _spec(tensor, self.batched) for name, tensor in self._runtime.inputs.items()
            },
            layers=tuple(name for name in self._runtime.hidden if name not in self._chosen),
            batch_size=self._fixed_size,
            takes_one_row=self._batcher.takes_one_row,
            precision="int8" if self._runtime.is_quantised else None,
            mode="LiteRT" if self.device == "cpu" else f"LiteRT, {self.device}",
        )

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        self._wanted = [*self._chosen, *layers]
        return self._batcher(inputs)

    @hookimpl
    def weights(self) -> dict[str, Weight]:
        return self._walked().weights()

    @hookimpl
    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        from tensorfuzz.models.litert.runtime import dequantised

        def run(rows: Arrays) -> Arrays:
            fed, rows = {}, without_batch_axis(rows, self._unbatched)
            for name, tensor in self._runtime.inputs.items():
                is_real = _span(tensor) and rows[name].dtype != tensor["dtype"]
                real = (
                    rows[name].astype(np.float32)
                    if is_real
                    else dequantised(self._quantised(name, rows[name]), tensor)
                )
                fed[tensor["index"]] = real
            outputs = {name: tensor["index"] for name, tensor in self._runtime.outputs.items()}
            return self._walked().run(fed, outputs, weights, visit)

        return self._batcher.through(run, inputs)

    @hookimpl
    def unoptimised(self, inputs: Arrays) -> Arrays:
        plain = self._tapped = self._tapped or self._open(keep_tensors=True)
        return self._batcher.through(lambda rows: plain.run(self._fed(rows)), inputs)

    def _walked(self) -> "Walk":
        from tensorfuzz.models.litert.walk import Walk

        self._walk = self._walk or Walk(self.path.read_bytes(), self._runtime.graph_index)
        return self._walk

    def _fed(self, inputs: Arrays) -> Arrays:
        inputs = without_batch_axis(inputs, self._unbatched)
        return {name: self._quantised(name, column) for name, column in inputs.items()}

    def _open(self, keep_tensors: bool = False) -> "LoadedModel":
        from tensorfuzz.models.litert.runtime import LoadedModel

        return LoadedModel(self.path, self.signature, self.device, keep_tensors)

    def _run(self, inputs: Arrays) -> Arrays:
        outputs = self._runtime.run(fed := self._fed(inputs))
        if self._wanted:
            # Keeping inner tensors turns the default delegate off, which shifts int8 outputs.
            self._tapped = self._tapped or self._open(keep_tensors=True)
            self._tapped.run(fed)
            outputs |= self._tapped.read_hidden(self._wanted)
        return outputs

    def _quantised(self, name: str, column: Array) -> Array:
        tensor = self._runtime.inputs[name]
        scale, zero = tensor["quantization"]
        if column.dtype.kind == "T":
            return np.asarray(np.strings.encode(column, "utf-8"))
        # A column of the tensor's own integer type is quantised already.
        if not scale or column.dtype == tensor["dtype"]:
            return np.asarray(column, tensor["dtype"], order="C")
        steps, limits = np.rint(column / np.float32(scale) + zero), np.iinfo(tensor["dtype"])
        if steps.min() < limits.min - 1 or steps.max() > limits.max + 1:
            self._note(f"Some values of {name!r} lie outside what it covers, and are clipped.")
        return np.asarray(steps.clip(limits.min, limits.max), tensor["dtype"], order="C")

    def _can_resize(self) -> bool:
        """Try it, since a file's word is no guide: a larger batch must give the same rows."""
        rng, trial = np.random.default_rng(0), self._open()
        batches = [
            {name: _sample(tensor, scale, rng) for name, tensor in trial.inputs.items()}
            for scale in (0.1, 1, 10)
        ]
        try:
            apart = join_batches([trial.run(batch) for batch in batches])
        except TensorFuzzError:  # An output has no batch axis.
            return False
        except (RuntimeError, ValueError):  # Made-up inputs do not suit it, so take its word.
            return all(tensor["shape_signature"][0] == -1 for tensor in trial.inputs.values())
        try:
            together = trial.run(join_batches(list(batches)))
            return all(_alike(together[name], output) for name, output in apart.items())
        except (RuntimeError, ValueError):
            return False


def _alike(one: Array, other: Array) -> bool:
    if one.shape != other.shape or one.dtype.kind != "f":
        return bool(np.array_equal(one, other))
    size = np.abs(other[np.isfinite(other)]).max(initial=0)
    return bool(np.allclose(one, other, rtol=0, atol=1e-5 * size, equal_nan=True))


def _sample(tensor: Mapping[str, Any], scale: float, rng: np.random.Generator) -> Array:
    dtype, shape = np.dtype(tensor["dtype"]), tuple(tensor["shape"])
    if dtype.kind == "S":
        return np.full(shape, f"{scale}".encode())
    if dtype.kind == "f":
        return np.asarray(rng.random(shape) * scale, dtype)
    return np.asarray(rng.integers(0, 128 if _span(tensor) else 2, shape), dtype)


def _span(tensor: Mapping[str, Any]) -> tuple[float, float] | None:
    scale, zero = tensor["quantization"]
    if not scale:
        return None
    limits = np.iinfo(tensor["dtype"])
    return (limits.min - zero) * scale, (limits.max - zero) * scale


def _spec(tensor: Mapping[str, Any], batched: bool) -> InputSpec:
    sides = tensor["shape_signature"]
    shape = tuple(None if size < 0 else int(size) for size in (sides[1:] if batched else sides))
    return InputSpec(
        shape=shape,
        is_scalar=not len(sides),
        dtype=None if _span(tensor) else np.dtype(tensor["dtype"]),
    )
