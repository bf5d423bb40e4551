"""What an experiment does to each result as the model is walked."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

import numpy as np

from tensorfuzz import Array, Step
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.formats import FORMATS, Format
from tensorfuzz.models.numerics.operations import Role, role_of

Bounds = Mapping[str, tuple[float, float]]


class _Every:
    def __contains__(self, name: object) -> bool:
        return True


EVERY_STEP: Container[str] = _Every()


@dataclass(kw_only=True)
class Intervention:
    """Steps go by their names. Noise is the same for all rows, so that a row's verdict does not
    depend on its place in the batch."""

    bounds: Bounds = field(default_factory=dict)
    """These are clipped, as by an activation that a converter has folded into a quantiser."""
    rounded: Container[str] = ()
    """These are rounded as the model would round them, but with no end to their range."""
    limited: Container[str] = ()
    """These are held to the model's range, and not rounded."""
    jitter: np.random.Generator | None = None
    """Moves the last bits of each product of matrices, as summing in another order would."""
    dither: np.random.Generator | None = None
    """Moves each value that the model rounds by up to a level, as another kernel might."""
    patch: Callable[[Step, Array], Array] | None = None
    """Comes last, and returns what the model goes on with."""
    keeps_values: bool = False
    steps: dict[str, Step] = field(default_factory=dict)
    values: dict[str, Array] = field(default_factory=dict)
    """The results before they were rounded, limited or patched."""

    def __call__(self, step: Step, value: Array) -> Array:
        self.steps[name := step.name] = step
        if self.jitter and role_of(step.operation) is Role.PRODUCT:
            value = jittered(value, self.jitter)
        if name in self.bounds:
            value = np.clip(value, *self.bounds[name])
        if self.keeps_values and value.size <= thresholds.LARGEST_RECORD:
            self.values[name] = value
        if self.dither:
            value = _dithered(step, value, self.dither)
        if name in self.rounded:
            value = rounded(step, value)
        if name in self.limited:
            is_rounded = name in self.rounded or self.dither is not None
            value = limited(step, value, slack=0 if is_rounded else thresholds.HALF_A_LEVEL)
        return np.asarray(self.patch(step, value) if self.patch else value, value.dtype)


def putting(values: Mapping[str, Array]) -> Callable[[Step, Array], Array]:
    """Return a patch that puts these in the place of the steps' own results."""
    return lambda step, value: values.get(step.name, value)


def jittered(value: Array, rng: np.random.Generator) -> Array:
    if value.dtype != np.float32:
        return value
    noise = np.float32(thresholds.SUM_NOISE) * rng.standard_normal(value.shape[1:], np.float32)
    return np.asarray(value * (1 + noise))


def rounded(step: Step, value: Array) -> Array:
    if step.spacing is not None:
        levels = np.rint(value / step.spacing)  # Level 0 is 0, even if the spacing is infinite.
        return np.asarray(np.where(levels == 0, 0, levels * step.spacing), value.dtype)
    if not step.format or value.dtype.kind != "f":
        return value
    (fraction, exponent), grain = np.frexp(value), FORMATS[step.format].eps / 2
    return np.asarray(np.ldexp(np.rint(fraction / grain) * grain, exponent), value.dtype)


def limited(step: Step, value: Array, slack: float = 0) -> Array:
    """`slack` is in levels. What is within half of one would be rounded into the range anyway."""
    if step.range is not None:
        (low, high), room = step.range, slack * (0 if step.spacing is None else step.spacing)
        return np.asarray(np.clip(value, low - room, high + room), value.dtype)
    if not step.format or value.dtype.kind != "f":
        return value
    return _within(FORMATS[step.format], value)


def _dithered(step: Step, value: Array, rng: np.random.Generator) -> Array:
    if value.dtype.kind != "f":
        return value
    if step.spacing is not None:
        level = step.spacing * (value != 0)  # Every grid holds 0 exactly.
    elif step.format:
        level = FORMATS[step.format].eps * np.nan_to_num(value, posinf=0, neginf=0)
    else:
        return value
    return np.asarray(value + level * rng.uniform(-1, 1, value.shape[1:]), value.dtype)


def _within(floats: Format, value: Array) -> Array:
    """Below the least normal number, the levels no longer shrink with the value."""
    sizes, least, most = np.abs(value), floats.tiny * floats.eps, floats.max * (1 + floats.eps / 4)
    if floats.overflows_early and (is_tiny := sizes < floats.tiny).any():
        value = np.where(is_tiny, np.rint(value / least) * least, value)
    return np.where(is_huge, value * np.inf, value) if (is_huge := sizes > most).any() else value
