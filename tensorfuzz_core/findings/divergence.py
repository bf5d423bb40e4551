"""Finds where, layer by layer, a model parts from its reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.results import LayerError

# Unrelated layers differ by 70% or more, and so does one from its own ReLU.
_MOST_ERROR_IN_A_MATCH = 0.3
_SAMPLED_ELEMENTS = 2048
_JUMP = 4
_SHARE_OF_PEAK = 0.05
_ROUNDING = 1e-6
_ORDERS = {3: ((0, 1, 2), (1, 2, 0), (2, 0, 1)), 2: ((0, 1), (1, 0))}


class _Match(NamedTuple):
    layer: str
    reference_layer: str
    axes: tuple[int, ...] | None
    """How to turn the model's tensor, since runtimes put channels in different places."""


def layer_errors(seed: Sequence[Arrays], found: Sequence[Arrays]) -> tuple[LayerError, ...]:
    """Each argument holds the model's layers and then the reference's, for one row."""
    seed, found = ([_floats(layers) for layers in pair] for pair in (seed, found))
    return tuple(
        LayerError(
            layer=match.layer,
            reference_layer=match.reference_layer,
            error=error,
            seed_error=_error_of(match, *seed) or 0.0,
        )
        for match in _matches(*seed)
        if (error := _error_of(match, *found)) is not None
    )


def account(layers: Sequence[LayerError]) -> str:
    errors = np.array([each.error for each in layers])
    before = np.maximum.accumulate(np.r_[_ROUNDING, errors[:-1]])
    peak, count = errors.max(), f"{len(layers)} matched layer{'s' * (len(layers) > 1)}"
    if peak <= 10 * _ROUNDING:
        return f"The models agree in their {count}, so they part after {layers[-1].layer}."
    # Rounding starts an error in the first layer. That is not the news if one far larger follows.
    jumps = (errors > _JUMP * before) & (
        errors >= _SHARE_OF_PEAK * errors[errors < np.inf].max(initial=0)
    )
    if np.isinf(peak):
        jumps |= np.isinf(errors)
    at = int(jumps.argmax()) if jumps.any() else 0
    if at:
        return (
            f"The error first jumps at {layers[at].layer}, from {_percent(errors[:at].max())} to "
            f"{_percent(errors[at])}. Hint: Keep that layer in float32, or check how it was "
            "converted."
        )
    worst = layers[int(errors.argmax())]
    growth = "" if worst is layers[0] else f", and is largest at {worst.layer} ({_percent(peak)})"
    return (
        f"Of {count}, the error first shows at {layers[0].layer} ({_percent(errors[0])}){growth}."
    )


def _percent(error: float) -> str:
    return "NaN or infinity" if np.isinf(error) else f"{float(f'{100 * error:.2g}'):g}%"


def _floats(layers: Arrays) -> Arrays:
    return {n: np.squeeze(t) for n, t in layers.items() if t.dtype.kind == "f" and t.size}


def _matches(model: Arrays, reference: Arrays) -> list[_Match]:
    """Pair layers by name and, since converters rename them, by their values on the seed."""
    named = {n for n in model if n in reference and model[n].size == reference[n].size}
    matches = {name: _Match(name, name, None) for name in named}
    samples = {name: _sample(tensor) for name, tensor in reference.items() if name not in named}
    scored = []
    for name in (each for each in model if each not in named):
        tensor = model[name]
        for axes in _ORDERS.get(tensor.ndim, (None,)):
            sample = _sample(tensor.transpose(axes))
            for other, theirs in samples.items():
                if reference[other].size == tensor.size and theirs.any():
                    other_shape = reference[other].shape != tensor.transpose(axes).shape
                    error = _relative_error(sample, theirs)
                    scored.append((error, other_shape, _Match(name, other, axes)))
    taken = set()
    for error, _, match in sorted(scored, key=lambda each: each[:2]):
        is_free = match.layer not in matches and match.reference_layer not in taken
        if is_free and error < _MOST_ERROR_IN_A_MATCH:
            matches[match.layer] = match
            taken.add(match.reference_layer)
    return [matches[name] for name in model if name in matches]


def _sample(tensor: Array) -> Array:
    count = min(tensor.size, _SAMPLED_ELEMENTS)
    return np.asarray(tensor.flat[np.linspace(0, tensor.size - 1, count).astype(int)])


def _error_of(match: _Match, model: Arrays, reference: Arrays) -> float | None:
    ours, theirs = model.get(match.layer), reference.get(match.reference_layer)
    if ours is None or theirs is None or ours.size != theirs.size:
        return None
    turned = ours.transpose(match.axes) if len(match.axes or ()) == ours.ndim else ours
    return _relative_error(turned.ravel(), theirs.ravel())


def _relative_error(ours: Array, theirs: Array) -> float:
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return np.inf
    ours, theirs = ours[finite].astype(float), theirs[finite].astype(float)
    size = np.linalg.norm(theirs) or np.linalg.norm(ours) or 1
    return float(np.linalg.norm(ours - theirs) / size)
