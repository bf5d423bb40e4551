"""A small model and its seeds, for plugins that bring none."""

from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, Decision, InputSpec, ModelInfo, Plugin, Trace, hookimpl
from tensorfuzz._outputs import flat

_SHAPE = (12, 12, 1)
_rng = np.random.default_rng(0)
SEEDS = {"x": _rng.random((8, *_SHAPE), np.float32)}
_FIRST, _SECOND = _rng.normal(0, 0.2, (144, 16)), _rng.normal(0, 1, (16, 10))


class Classifier(Plugin):
    rounded: bool = False

    @hookimpl
    def describe(self) -> ModelInfo:
        return ModelInfo(inputs={"x": InputSpec(shape=_SHAPE)}, layers=("hidden",))

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        hidden = _hidden(inputs)
        logits = (hidden.round(1) if self.rounded else hidden) @ _SECOND
        return {**dict.fromkeys(layers, hidden), "logits": logits}

    @hookimpl
    def gradient(self, inputs: Arrays, output_weights: Arrays) -> Arrays:
        hidden = _hidden(inputs)
        weights = output_weights.get("logits", np.zeros((len(hidden), 10)))
        return {"x": ((weights @ _SECOND.T * (1 - hidden**2)) @ _FIRST.T).reshape(-1, *_SHAPE)}


class DecidingClassifier(Classifier):
    @hookimpl
    def trace(self, inputs: Arrays, layers: tuple[str, ...]) -> Trace:
        outputs = self.predict(inputs, layers)
        shortfall = outputs["logits"].max(axis=1, keepdims=True) - outputs["logits"]
        return Trace(outputs, {}, {"label": Decision(distances=shortfall, kind="choice")})


def _hidden(inputs: Arrays) -> Array:
    return np.asarray(np.tanh((flat(inputs["x"]) - 0.5) @ _FIRST))


def takes_anything(**columns: Any) -> Array:
    return np.zeros(len(next(iter(columns.values()))))


def every_changed_row(inputs: Arrays, seeds: Arrays) -> Array:
    """Gives a reporter something to report."""
    return np.asarray(np.any([flat(inputs[n] != seeds[n]).any(axis=1) for n in inputs], axis=0))
