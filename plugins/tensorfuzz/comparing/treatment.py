"""What an experiment does to each result as the model is walked."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from tensorfuzz import Array, Arrays, Bench, Step
from tensorfuzz.models.numerics.precision import FORMATS, Format

Bounds = Mapping[str, tuple[float, float]]
_LARGEST_RECORD = 2**21
_LONG_SUMS = re.compile(r"matmul|mm\b|conv(?!ert)|\blinear|fully|einsum|attention", re.IGNORECASE)
_LAST_BITS = np.float32(2e-7)


@dataclass(kw_only=True)
class Treatment:
    """Steps go by their names."""

    bounds: Bounds = field(default_factory=dict)
    """The activations that a converter has folded into quantisers."""
    rounded: Collection[str] = ()
    """These are rounded as the model would round them, but with no end to their range."""
    limited: Collection[str] = ()
    """These are held to the model's range, and not rounded."""
    jitter: np.random.Generator | None = None
    """Moves the last bits of each product of matrices, as summing in another order would."""
    put: Arrays = field(default_factory=dict)
    keeps_values: bool = False
    steps: dict[str, Step] = field(default_factory=dict)
    values: dict[str, Array] = field(default_factory=dict)
    """The results before they were rounded, limited or replaced."""

    def __call__(self, step: Step, value: Array) -> Array:
        self.steps[name := step.name] = step
        if self.jitter and value.dtype == np.float32 and _LONG_SUMS.search(step.operation):
            # All rows alike, so that a row's verdict does not depend on its place in the batch.
            value = value * (1 + _LAST_BITS * self.jitter.standard_normal(value.shape[1:], "f4"))
        if name in self.bounds:
            value = np.clip(value, *self.bounds[name])
        if self.keeps_values and value.size <= _LARGEST_RECORD:
            self.values[name] = value
        if name in self.rounded:
            value = rounded(step, value)
        if name in self.limited:
            value = limited(step, value)
        return np.asarray(self.put.get(name, value), value.dtype)


def source_values(bench: Bench, row: Arrays) -> Arrays:
    """Return as many of the source's inner results as its back end can give."""
    try:
        bench.reference.walk(row, {}, record := Treatment(keeps_values=True))
    except NotImplementedError:
        return bench.reference.layers(row)
    return record.values


def rounded(step: Step, value: Array) -> Array:
    if step.spacing is not None:
        return np.asarray(np.rint(value / step.spacing) * step.spacing, value.dtype)
    if not step.format or value.dtype.kind != "f":
        return value
    (fraction, exponent), grain = np.frexp(value), FORMATS[step.format].eps / 2
    return np.asarray(np.ldexp(np.rint(fraction / grain) * grain, exponent), value.dtype)


def limited(step: Step, value: Array) -> Array:
    if step.range is not None:
        return np.asarray(np.clip(value, *step.range), value.dtype)
    return (
        _within(FORMATS[step.format], value) if step.format and value.dtype.kind == "f" else value
    )


def _within(floats: Format, value: Array) -> Array:
    """Below the least normal number, the steps no longer shrink with the value."""
    sizes, least, most = np.abs(value), floats.tiny * floats.eps, floats.max * (1 + floats.eps / 4)
    if floats.overflows_early and (is_tiny := sizes < floats.tiny).any():
        value = np.where(is_tiny, np.rint(value / least) * least, value)
    return np.where(is_huge, value * np.inf, value) if (is_huge := sizes > most).any() else value
