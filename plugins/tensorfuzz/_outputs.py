"""Helpers for the plugins that pick among a model's outputs."""

import math
from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from tensorfuzz import Array, Arrays, ConfigError, Context, ModelInfo

BOX_WIDTHS = range(4, 8)
"""A detection's row holds a box, and may also hold a score, a class and its image's number."""


def flat(column: Array) -> Array:
    return column.reshape(len(column), math.prod(column.shape[1:]))


def take(columns: Arrays, rows: Array | list[int]) -> dict[str, Array]:
    return {name: column[rows] for name, column in columns.items()}


def sides(output: Array) -> list[int]:
    """Return a row's shape without its axes of one, which runtimes add and drop as they please."""
    return [side for side in output.shape[1:] if side != 1]


def resampled(column: Array, shape: tuple[int, ...]) -> Array:
    """Stretch or thin each row to a shape."""
    if not column.size:
        return np.zeros((len(column), *shape), column.dtype)
    for axis, size in enumerate(shape, 1):
        if column.shape[axis] != size:
            column = column.take(np.arange(size) * column.shape[axis] // size, axis)
    return column


def as_names(option: str | Sequence[str] | None) -> list[str]:
    return [option] if isinstance(option, str) else list(option or ())


def hidden_layers(option: str | Sequence[str] | None, model: ModelInfo) -> list[str]:
    return [name for name in as_names(option) if name in model.layers]


def choose_outputs(
    option: str | Sequence[str] | None,
    context: Context,
    key: str,
    kinds: str = "biuf",
    everything: bool = False,
) -> list[str]:
    """Return the outputs that an option names or, without it, the model's own of these kinds.

    Summaries stand in for the rest, unless `everything` is wanted, which takes in diagnostics too.
    """
    outputs = context.seed_outputs
    for name in as_names(option):
        if name not in outputs:
            known = [*outputs, *context.model.layers]
            near = get_close_matches(name, known, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"It has: {', '.join(known)}."
            raise ConfigError(f"{key}: the model has no output or layer {name!r}. {hint}")
        if outputs[name].dtype.kind not in kinds:
            raise ConfigError(f"{key}: {name!r} holds {outputs[name].dtype}, which is no use here.")
    added = (*context.layers, *(() if everything else context.model.diagnostics))
    own = [name for name in outputs if name not in added]
    own = own if everything else [name for name in own if name in context.model.summaries] or own
    return as_names(option) or [name for name in own if outputs[name].dtype.kind in kinds]
