"""The paper's coverage: the values of an output or a hidden layer."""

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, ModelInfo, Plugin, hookimpl
from tensorfuzz._outputs import choose_outputs, flat, hidden_layers, resampled


class Outputs(Plugin):
    """The values of the outputs, side by side."""

    output: str | tuple[str, ...] | None = None
    """The outputs or hidden layers to read. Default: every numeric output."""

    _names: list[str] = PrivateAttr()
    _shapes: dict[str, tuple[int, ...]] = PrivateAttr()
    """The seeds'. Vectors must be of one width, whatever the size of a row."""

    @hookimpl
    def wanted_layers(self, model: ModelInfo) -> list[str]:
        return hidden_layers(self.output, model)

    @hookimpl
    def setup(self, context: Context) -> None:
        self._names = choose_outputs(self.output, context, "coverage.output")
        self._shapes = {
            n: tuple(max(1, s) for s in context.seed_outputs[n].shape[1:]) for n in self._names
        }
        if not self._names:
            context.note(
                "The model has no real-valued output, so coverage cannot guide the search."
            )

    @hookimpl
    def cover(self, outputs: Arrays) -> Array:
        if not self._names:
            return np.zeros((len(next(iter(outputs.values()))), 1))
        parts = [flat(resampled(outputs[name], shape)) for name, shape in self._shapes.items()]
        vectors = np.hstack(parts, dtype=np.result_type(np.float32, *parts))
        # An infinity that the objectives allow, such as a mask, must not bar the row.
        return np.where(np.isfinite(vectors), vectors, 0)


class Magnitude(Outputs):
    """One number: the sum of the outputs' absolute values. The paper hunts NaNs with it."""

    @hookimpl
    def cover(self, outputs: Arrays) -> Array:
        return np.asarray(np.abs(super().cover(outputs)).sum(axis=1, keepdims=True, dtype=float))
