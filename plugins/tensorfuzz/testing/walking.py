"""Walks a back end under test, and disturbs its steps and weights to see what follows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, Step, TensorFuzzError, Visit
from tensorfuzz.metrics.gaps import relative_error
from tensorfuzz.models.numerics.operations import Role, role_of
from tensorfuzz.testing.intercepting import Intercepted
from tensorfuzz.testing.snapshots import snapshot

ROUNDING = 1e-3
"""Two ways to compute one float32 result may differ by this share. A real fault is far larger."""
_MOST_DISTURBED = 24
"""Each costs up to two walks, so only some of a large model's steps and weights are tried."""
COMPUTING = (Role.PRODUCT, Role.ADDITION, Role.ARITHMETIC)
"""The roles whose result depends on every number that they read."""


@dataclass
class Walked:
    steps: list[Step] = field(default_factory=list)
    values: list[Array] = field(default_factory=list)
    outputs: Arrays = field(default_factory=dict)

    def gives(self, outputs: Arrays) -> bool:
        return all(error(self.outputs.get(n), each) <= ROUNDING for n, each in outputs.items())

    def is_computed_with(self, name: str) -> bool:
        """Then a later step must change with it. Another reader may only ask for its shape."""
        readers = (step for step in self.steps if name in step.reads)
        return any(role_of(step.operation) in COMPUTING for step in readers)

    def differs_from(self, other: "Walked") -> bool:
        if len(self.values) != len(other.values) or not self.gives(other.outputs):
            return True
        return any(map(error, self.values, other.values))


class Walker:
    def __init__(self, back_end: Intercepted, row: Arrays) -> None:
        self.back_end, self.row, self.fault = back_end, row, back_end.fault

    def call(self, hook: str, **arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return self.back_end.call(hook, **arguments)

    def outputs(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        inputs, weights = snapshot(inputs), snapshot(weights)
        return named(self.call("walk", inputs=inputs, weights=weights, visit=visit))

    def walk(self, weights: Arrays | None = None, patch: Visit | None = None) -> Walked:
        walked, held = Walked(), list[tuple[Step, Array, Array]]()

        def visit(step: Step, value: Array) -> Array:
            if not (isinstance(step, Step) and isinstance(value, np.ndarray)):
                kinds = f"a {type(step).__name__} and a {type(value).__name__}"
                raise self.fault(f"called visit() with {kinds}. Give it a Step and a NumPy array.")
            walked.steps.append(step)
            walked.values.append(value.copy())
            result = patch(step, value) if patch else value
            held.extend([(step, value, walked.values[-1]), (step, result, result.copy())])
            return result

        walked.outputs = self.outputs(self.row, weights, visit)
        for step, array, before in held:
            if error(array, before):
                raise self.fault(
                    f"wrote over the value of the step {step.name!r} after visit() had it. "
                    "The caller keeps those arrays, so compute into new ones."
                )
        return walked

    def reacts_to_steps(self, usual: Walked, names: Sequence[str], in_outputs: bool) -> bool:
        """Tell whether other values for these steps change a later step, or else the outputs."""

        def walk(disturb: Callable[[Array], Array]) -> Walked:
            return self.walk(None, lambda step, v: disturb(v) if step.name in names else v)

        if in_outputs:
            return any(not (each and each.gives(usual.outputs)) for each in _disturbed(walk))
        return any(not each or each.differs_from(usual) for each in _disturbed(walk))

    def reacts_to_weights(self, usual: Walked, weights: Arrays) -> bool:
        def walk(disturb: Callable[[Array], Array]) -> Walked:
            return self.walk({name: disturb(values) for name, values in weights.items()})

        return any(not each or each.differs_from(usual) for each in _disturbed(walk))


def _disturbed(walk: Callable[[Callable[[Array], Array]], Walked]) -> Iterator[Walked | None]:
    """Yield None for a walk that raises, which also shows that it has used the values.

    A factor of zero hides noise, and a fused ReLU may hide NaN, so both are tried.
    """
    for disturb in (_with_noise, partial(np.full_like, fill_value=np.nan)):
        try:
            yield walk(disturb)
        except TensorFuzzError:
            yield None


def _with_noise(value: Array) -> Array:
    size = 1 + np.abs(value[np.isfinite(value)]).max(initial=0)
    noise = np.random.default_rng(0).normal(0, size, value.shape)
    return np.asarray(value + noise, value.dtype)


def sample(names: Sequence[str]) -> Sequence[str]:
    if len(names) <= _MOST_DISTURBED:
        return names
    return [names[round(at)] for at in np.linspace(0, len(names) - 1, _MOST_DISTURBED)]


def named(result: Any) -> dict[str, Array]:
    outputs = result if isinstance(result, Mapping) else {"output": result}
    return {name: np.array(each) for name, each in outputs.items()}


def error(ours: Array | None, theirs: Array) -> float:
    """Return the relative error of numbers. Anything else is right or infinitely wrong."""
    if ours is None or ours.shape != theirs.shape:
        return np.inf
    if ours.dtype.kind in "fcV" and theirs.dtype.kind in "fcV":  # NumPy's kind for bfloat16 is V.
        common = complex if "c" in (ours.dtype.kind, theirs.dtype.kind) else float
        return relative_error(ours.astype(common), theirs.astype(common))
    if theirs.dtype == object and ours.dtype == object:  # Rows that differ in size.
        pairs = zip(ours.flat, theirs.flat, strict=True)
        return max((error(np.asarray(a), np.asarray(b)) for a, b in pairs), default=0)
    return 0 if np.array_equal(ours, theirs) else np.inf


def rounding_problem(values: object, spacing: Array | None, float_format: str | None) -> str | None:
    """Say what is wrong with how a step or a weight describes its rounding."""
    if not isinstance(values, np.ndarray):
        return f"holds a {type(values).__name__}. Give a NumPy array."
    if values.dtype.name in ("float16", "bfloat16"):
        return f"is {values.dtype}. Give it as float32, and name the model's type in `format`."
    if float_format not in (None, "float16", "bfloat16"):
        return f'has the format {float_format!r}. Give "float16", "bfloat16" or None.'
    if spacing is None:
        return None
    if not broadcasts(spacing, values):
        shapes = f"of shape {np.shape(spacing)} for values of shape {values.shape}"
        return f"has a spacing {shapes}. Give one that broadcasts against them."
    return None


def broadcasts(part: Array, values: Array) -> bool:
    try:
        return np.broadcast_shapes(np.shape(part), values.shape) == values.shape
    except ValueError:
        return False
