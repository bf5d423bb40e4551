"""The objective for NaN and infinity."""

from collections.abc import Mapping

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, ModelInfo, Plugin, Risk, Verdict, hookimpl
from tensorfuzz._outputs import as_names, choose_outputs, flat, hidden_layers

_SHORT_ROW = 64


class NonFinite(Plugin):
    """Fails when an output holds NaN or infinity."""

    outputs: str | tuple[str, ...] | None = None
    """The outputs or hidden layers to check. Default: every output that holds numbers."""
    allow_negative_infinity: bool | str | tuple[str, ...] = False
    """Where -inf is deliberate, as in masked logits: true for all outputs, or their names."""

    _names: list[str] = PrivateAttr()
    _lenient: list[str] = PrivateAttr()
    _steering: bool = True

    @hookimpl
    def wanted_layers(self, model: ModelInfo) -> list[str]:
        return hidden_layers(self.outputs, model)

    @hookimpl
    def setup(self, context: Context) -> None:
        key, allowed = "objectives.nonfinite", self.allow_negative_infinity
        # Whole numbers too: what is one on the seeds may be a float, and NaN, on other rows.
        self._names = choose_outputs(
            self.outputs, context, f"{key}.outputs", "biufc", everything=True
        )
        self._steering = context.steering
        if isinstance(allowed, bool):
            self._lenient = self._names if allowed else []
        else:
            choose_outputs(allowed, context, f"{key}.allow_negative_infinity", "biuf")
            self._lenient = as_names(allowed)
        if not self._names:
            context.note("The model has no numeric output, so `nonfinite` has nothing to check.")

    @hookimpl
    def checked_outputs(self) -> list[str]:
        return list(self._names)

    @hookimpl
    def criterion(self) -> str:
        exception = f" (-inf is allowed in {', '.join(self._lenient)})" if self._lenient else ""
        return f"NaN or infinity in {', '.join(self._names) or 'a numeric output'}{exception}"

    @hookimpl
    def judge(self, outputs: Arrays, risks: Mapping[str, Risk], seed_ids: Array) -> Verdict:
        closeness = None
        if self._steering and self._names:
            watched = (self._values(name, outputs[name]) for name in self._names)
            signals = [-np.log(risk.headroom) for risk in risks.values()]
            closeness = np.stack(signals + [s for each in watched for s in _extremes(each)], axis=1)
        bad = self._not_finite(outputs, len(seed_ids))
        return Verdict(bad, closeness, group=self._names, by_cause=True)

    @hookimpl
    def signal_names(self, risks: Mapping[str, Risk]) -> list[str]:
        sides = ("largest value", "most negative value", "value nearest to 0")
        return [*risks, *(f"{name}: {side}" for name in self._names for side in sides)]

    def _not_finite(self, outputs: Arrays, count: int) -> Array:
        """Return `(n, outputs)` booleans."""
        watched = [self._values(name, outputs[name]) for name in self._names]
        if all(np.isfinite(values).all() for values in watched):
            return np.zeros((count, len(watched)), bool)
        return np.stack([~np.isfinite(values).all(axis=1) for values in watched], axis=1)

    def _values(self, name: str, output: Array) -> Array:
        values = flat(output)
        if not values.size:
            return np.zeros((len(values), 1))
        if values.dtype.kind in "biu":
            return values.astype(np.float32)
        if values.dtype.kind == "c":
            return np.hstack([values.real, values.imag])
        return np.where(np.isneginf(values), 0, values) if name in self._lenient else values


def _extremes(values: Array) -> list[Array]:
    """Overflow shows as an output that grows, and a log or division at 0 as one that shrinks."""
    if values.shape[1] < _SHORT_ROW:  # NumPy is slow to reduce many short runs of memory.
        values = np.asfortranarray(values)
    sizes = np.abs(values)
    sizes[~(sizes > 0)] = np.inf
    smallest = sizes.min(axis=1)
    return [
        np.arcsinh(values.max(axis=1), dtype=float),
        np.arcsinh(-values.min(axis=1), dtype=float),
        -np.log(smallest, dtype=float),
    ]
