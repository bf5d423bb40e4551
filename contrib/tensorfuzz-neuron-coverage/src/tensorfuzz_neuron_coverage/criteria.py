"""Each criterion gives, for every neuron, the number of the cell that a row covers, or 0."""

from fnmatch import fnmatchcase
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt, PrivateAttr

from tensorfuzz import Array, Arrays, ConfigError, Context, ModelInfo, Plugin, hookimpl


class _Criterion(Plugin):
    layers: tuple[str, ...] = ("*",)
    """The hidden layers to read, by name or pattern."""
    channels: Literal["first", "last"] = "last"
    """Where a feature map has its channels. Each channel is one neuron, valued at its mean."""

    _names: list[str] = PrivateAttr()
    _low: Array = PrivateAttr()
    _high: Array = PrivateAttr()

    @hookimpl
    def wanted_layers(self, model: ModelInfo) -> list[str]:
        for pattern in self.layers:
            if not any(fnmatchcase(name, pattern) for name in model.layers):
                raise ConfigError(f"No hidden layer matches {pattern!r} among {model.layers}.")
        return [n for n in model.layers if any(fnmatchcase(n, each) for each in self.layers)]

    @hookimpl
    def setup(self, context: Context) -> None:
        wanted = self.wanted_layers(context.model)
        self._names = [name for name in wanted if context.seed_outputs[name].dtype.kind == "f"]
        if not self._names:
            raise ConfigError(f"None of the layers {wanted} holds floats.")
        profile = np.hstack(self._neurons(context.seed_outputs))
        finite = np.isfinite(profile)
        self._low = profile.min(axis=0, where=finite, initial=np.inf)
        self._high = profile.max(axis=0, where=finite, initial=-np.inf)

    def _neurons(self, outputs: Arrays) -> list[Array]:
        """Return `(n, neurons)` for each layer."""
        layers = (outputs[name].astype(np.float32, copy=False) for name in self._names)
        if self.channels == "first":
            layers = (np.moveaxis(layer, min(1, layer.ndim - 1), -1) for layer in layers)
        return [
            layer.mean(axis=tuple(range(1, layer.ndim - 1))).reshape(len(layer), -1)
            for layer in layers
        ]


class Neuron(_Criterion):
    """DeepXplore's neuron coverage: a neuron is covered once it has been active."""

    threshold: float = Field(0.75, ge=0, lt=1)
    """Active is above this, with each layer's values for the row scaled to [0, 1]."""

    @hookimpl
    def cover(self, outputs: Arrays) -> Array:
        return np.hstack(
            [
                layer - layer.min(axis=1, keepdims=True)
                > self.threshold * np.ptp(layer, axis=1, keepdims=True)
                for layer in self._neurons(outputs)
            ]
        )


class Multisection(_Criterion):
    """DeepGauge's k-multisection coverage: each neuron's range on the seeds, in equal sections."""

    k: PositiveInt = Field(100, le=10_000)
    """The number of sections."""

    @hookimpl
    def cover(self, outputs: Arrays) -> Array:
        values, width = np.hstack(self._neurons(outputs)), self._high - self._low
        section = np.floor((values - self._low) / np.where(width > 0, width, 1) * self.k)
        inside = (self._low <= values) & (values <= self._high)
        return np.where(inside, np.minimum(section + 1, self.k), 0)


class Boundary(_Criterion):
    """DeepGauge's boundary coverage: each neuron going below or above its range on the seeds."""

    upper_only: bool = False
    """Count only going above, which is DeepGauge's strong neuron activation coverage."""

    @hookimpl
    def cover(self, outputs: Arrays) -> Array:
        values = np.hstack(self._neurons(outputs))
        return np.where(values > self._high, 2, (values < self._low) & (not self.upper_only))
