"""Tells whether two results of one model for one row differ by more than they may."""

from typing import TypeAlias

import numpy as np

from tensorfuzz import Array, Arrays, Context
from tensorfuzz._outputs import choose_outputs
from tensorfuzz.metrics import thresholds, tolerances
from tensorfuzz.metrics.gaps import changed_element, gaps

Result: TypeAlias = Arrays | BaseException


class Shifts:
    """Each method returns an account of the change, or None."""

    def __init__(self, context: Context, rtol: float | None, is_padded: bool) -> None:
        outputs = context.seed_outputs
        names = choose_outputs(None, context, "", "biufcT")
        names = [name for name in names if not name.startswith("gradient/")]
        floats = [name for name in names if outputs[name].dtype.kind in "fc"]
        # Padding rounds in another way, which may flip a label or a word. Scores tell more.
        self.names = (floats if is_padded or context.model.coupling else None) or names
        self._rtols, self._usual, self._peaks = {}, {}, {}
        for name in floats:
            sizes = np.abs(outputs[name][np.isfinite(outputs[name])]).astype(float)
            self._usual[name] = float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else 0
            self._peaks[name] = float(sizes.max(initial=0))
            floats_in = tolerances.coarsest_format(
                context, outputs[name], outputs[name], with_reference=False
            )
            self._rtols[name] = rtol or max(
                thresholds.RTOLS[floats_in.name], thresholds.LEAST_SHIFT
            )
        is_quantised = context.model.precision == "int8"
        large = thresholds.LARGE_SHIFT_IF_QUANTISED if is_quantised else thresholds.LARGE_SHIFT
        self._large = rtol or large
        known = thresholds.SHIFT_BY_DESIGN
        self._by_design = rtol or known.get(context.model.coupling or "", max(known.values()))

    def small(self, result: Result, usual: Result) -> str | None:
        return self._change(result, usual, None)

    def large(self, result: Result, usual: Result) -> str | None:
        return self._change(result, usual, self._large)

    def by_design(self, result: Result, usual: Result) -> str | None:
        return self._change(result, usual, self._by_design)

    def least_large(self, name: str) -> float:
        """Return the least change of an element that is large."""
        return self._large * self._peaks.get(name, 0)

    def _change(self, result: Result, usual: Result, share: float | None) -> str | None:
        if isinstance(result, BaseException) or isinstance(usual, BaseException):
            if isinstance(result, BaseException):
                return (
                    None
                    if isinstance(usual, BaseException)
                    else f"the model raises {result!r:.200}"
                )
            return f"the model runs, and otherwise it raises {usual!r:.200}"
        for name in self.names:
            changes = [
                self._moved(name, *pair, share) for pair in _overlaps(result[name], usual[name])
            ]
            if all(changes):
                return changes[0]
        return None

    def _moved(self, name: str, now: Array, usual: Array, share: float | None) -> str | None:
        if name not in self._rtols:
            beyond = (now != usual) & (now == now)
            apart = beyond
        else:
            now, usual = (each.astype(np.result_type(each, float)) for each in (now, usual))
            sizes = np.nan_to_num(np.abs(usual), posinf=0)
            allowed = self._rtols[name] * (sizes + self._usual[name])
            if share is not None:
                peak = max(self._peaks[name], sizes.max(initial=0))
                allowed = max(share, self._rtols[name]) * peak + thresholds.SHIFT_OF_ZEROS
            beyond = (apart := gaps(now, usual)) > allowed
        if not beyond.any():
            return None
        return changed_element(name, now, usual, int(np.where(beyond, apart, 0).argmax()))


def _overlaps(one: Array, other: Array) -> list[tuple[Array, Array]]:
    """An output with a value for each token grows with the padding, at its end or its start."""
    if one.shape == other.shape:
        return [(one, other)]
    sides = np.minimum(one.shape, other.shape)
    parts = (
        tuple(map(slice, sides)),
        tuple(slice(-side, None) if side else slice(0) for side in sides),
    )
    return [(one[part], other[part]) for part in parts]
