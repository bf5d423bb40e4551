"""The objective for NaN and infinity."""

from collections.abc import Mapping

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, ModelInfo, Plugin, Risk, Verdict, hookimpl
from tensorfuzz._outputs import as_names, choose_outputs, flat, hidden_layers
from tensorfuzz.models.common.weight_gradients import WEIGHT_GRADIENTS
from tensorfuzz.objectives.labels import label_gradients
from tensorfuzz.objectives.true_values import UNSTABLE, TrueValues

_SHORT_ROW = 64


class NonFinite(Plugin):
    """Fails when an output holds NaN or infinity."""

    outputs: str | tuple[str, ...] | None = None
    """The outputs or hidden layers to check. Default: every output that holds numbers."""
    allow_negative_infinity: bool | str | tuple[str, ...] = False
    """Where -inf is deliberate, as in masked logits: true for all outputs, or their names."""

    _names: list[str] = PrivateAttr()
    _lenient: list[str] = PrivateAttr()
    _of_labels: list[str] = PrivateAttr()
    """The gradients that are not checked."""
    _context: Context = PrivateAttr()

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
        self._context = context
        # A stored run keeps the choice that it made, and the first releases checked them all.
        is_chosen = self.outputs is not None or context.is_stored
        self._of_labels = [] if is_chosen else label_gradients(context)
        if self._of_labels:
            context.note(
                f"The gradients of labels are not checked: {', '.join(self._of_labels)}. "
                f"To check them, list them in {key}.outputs."
            )
        if isinstance(allowed, bool):
            self._lenient = self._names if allowed else []
        else:
            choose_outputs(allowed, context, f"{key}.allow_negative_infinity", "biuf")
            self._lenient = as_names(allowed)
        if not self._names:
            context.note("The model has no numeric output, so `nonfinite` has nothing to check.")

    @hookimpl
    def save_state(self) -> Arrays:
        return {"of_labels": np.array(self._of_labels, "T")}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._of_labels = [] if self.outputs is not None else state["of_labels"].tolist()

    @hookimpl
    def checked_outputs(self) -> list[str]:
        return list(self._names)

    @hookimpl
    def criterion(self) -> str:
        exception = f" (-inf is allowed in {', '.join(self._lenient)})" if self._lenient else ""
        names = [name for name in self._names if name not in self._of_labels]
        return f"NaN or infinity in {', '.join(names) or 'a numeric output'}{exception}"

    @hookimpl
    def judge(self, outputs: Arrays, risks: Mapping[str, Risk], seed_ids: Array) -> Verdict:
        closeness = None
        if self._context.steering and self._names:
            watched = (self._values(name, outputs[name]) for name in self._names)
            signals = [-np.log(risk.headroom) for risk in risks.values()]
            closeness = np.stack(signals + [s for each in watched for s in _extremes(each)], axis=1)
        bad = self._not_finite(outputs, len(seed_ids))
        return Verdict(bad, closeness, group=self._names, by_cause=True)

    @hookimpl
    def signal_names(self, risks: Mapping[str, Risk]) -> list[str]:
        sides = ("largest value", "most negative value", "value nearest to 0")
        return [*risks, *(f"{name}: {side}" for name in self._names for side in sides)]

    @hookimpl
    def classify(self, inputs: Arrays, outputs: Arrays, seed_ids: Array) -> tuple[str, str] | None:
        # The weights' gradients are summed up as 0 or NaN, which has no true value.
        names = [name for name in self._names if name in outputs and name != WEIGHT_GRADIENTS]
        bad = [name for name in names if not np.isfinite(self._values(name, outputs[name])).all()]
        # A fault in the forward pass shows again in the backward one.
        bad = [name for name in bad if not name.startswith("gradient/")] or bad
        if not (bad and self._context.in_float64):
            return None
        try:
            with np.errstate(all="ignore"):
                values = TrueValues(self._context, inputs, seed_ids)
                found = [values.of(n, outputs[n], self._is_bad(n, outputs[n][0])) for n in bad]
        except Exception as error:  # The finding stands, with no kind.
            reason = str(error).partition("\n")[0][:200] or type(error).__name__
            self._context.note(f"The true value of a NaN or infinity cannot be found: {reason}")
            return None
        # One output that should have been finite is a bug, whatever becomes of the others.
        unstable = [each for each in found if each and each.kind == UNSTABLE]
        return unstable[0] if unstable else found[0] if all(found) else None

    def _is_bad(self, name: str, row: Array) -> Array:
        is_allowed = (row == -np.inf) & (name in self._lenient)
        return np.asarray(~np.isfinite(row) & ~is_allowed)

    def _not_finite(self, outputs: Arrays, count: int) -> Array:
        """Return `(n, outputs)` booleans."""
        watched = [self._values(name, outputs[name]) for name in self._names]
        if all(np.isfinite(values).all() for values in watched):
            return np.zeros((count, len(watched)), bool)
        return np.stack([~np.isfinite(values).all(axis=1) for values in watched], axis=1)

    def _values(self, name: str, output: Array) -> Array:
        values = flat(output)
        if not values.size or name in self._of_labels:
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
