"""The objective for NaN and infinity."""

from collections.abc import Mapping

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, ModelInfo, Plugin, Risk, Verdict, hookimpl
from tensorfuzz._outputs import as_names, choose_outputs, flat, hidden_layers


class NonFinite(Plugin):
    """Fails when an output holds NaN or infinity."""

    outputs: str | tuple[str, ...] | None = None
    """The outputs or hidden layers to check. Default: every float output."""
    allow_negative_infinity: bool | str | tuple[str, ...] = False
    """Where -inf is deliberate, as in masked logits: true for all outputs, or their names."""

    _names: list[str] = PrivateAttr()
    _lenient: list[str] = PrivateAttr()

    @hookimpl
    def wanted_layers(self, model: ModelInfo) -> list[str]:
        return hidden_layers(self.outputs, model)

    @hookimpl
    def setup(self, context: Context) -> None:
        key, allowed = "objectives.nonfinite", self.allow_negative_infinity
        self._names = choose_outputs(self.outputs, context, f"{key}.outputs", "fc")
        if isinstance(allowed, bool):
            self._lenient = self._names if allowed else []
        else:
            choose_outputs(allowed, context, f"{key}.allow_negative_infinity", "f")
            self._lenient = as_names(allowed)
        if not self._names:
            context.note("The model has no float output, so `nonfinite` has nothing to check.")

    @hookimpl
    def criterion(self) -> str:
        exception = f" (-inf is allowed in {', '.join(self._lenient)})" if self._lenient else ""
        return f"NaN or infinity in {', '.join(self._names) or 'a float output'}{exception}"

    @hookimpl
    def judge(self, outputs: Arrays, risks: Mapping[str, Risk], seed_ids: Array) -> Verdict:
        # The first bad output names the group. Later ones are most often the same fault.
        culprit = np.full(len(seed_ids), len(self._names))
        signals = [-np.log(risk.headroom) for risk in risks.values()]
        for index, name in enumerate(self._names):
            values = flat(outputs[name])
            values = np.hstack([values.real, values.imag]) if values.dtype.kind == "c" else values
            if name in self._lenient:
                values = np.where(np.isneginf(values), 0, values)
            culprit[~np.isfinite(values).all(axis=1) & (culprit > index)] = index
            signals += _extremes(values)
        return Verdict(
            failed=culprit < len(self._names),
            closeness=np.stack(signals, axis=1) if signals else None,
            group=np.array([*self._names, ""], "T")[culprit],
        )


def _extremes(values: Array) -> list[Array]:
    """Overflow shows as an output that grows, and a log or division at 0 as one that shrinks."""
    sizes = np.abs(values)
    smallest = sizes.min(axis=1, where=sizes > 0, initial=np.inf)
    return [
        np.arcsinh(values.max(axis=1), dtype=float),
        np.arcsinh(-values.min(axis=1), dtype=float),
        -np.log(smallest, dtype=float),
    ]
