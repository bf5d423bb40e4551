"""Finds the columns that are one-hot in every seed, and keeps them so."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from tensorfuzz_core.config.settings import InputConfig
from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.errors import ConfigError

# Smoothed labels add up to 1 only as nearly as float16 can.
_SUM_SLACK = 0.01
# Up to this many vectors that are alike in every seed are as likely an identity matrix.
_LARGEST_TRANSFORM = 4


class OneHot(NamedTuple):
    axis: int
    """The axis of the batch along which one element is hot."""
    cold: float
    hot: float

    def nearest(self, values: Array, seeds: Array) -> Array:
        """An element that has turned hot takes the place of the seed's. Padding stays cold."""
        was_hot = seeds == self.hot
        turned = (values == self.hot) & ~was_hot & was_hot.any(self.axis, keepdims=True)
        first = turned & (turned.cumsum(self.axis) == 1)
        is_hot = np.where(turned.any(self.axis, keepdims=True), first, was_hot)
        return np.where(is_hot, self.hot, self.cold).astype(values.dtype)


def one_hot_in(column: Array, is_alone: bool) -> OneHot | None:
    """`is_alone` says that the models take no other column, so this one is no label."""
    if column.ndim < 2 or column.dtype.kind not in "biuf":
        return None
    cold, hot = float(column.min()), float(column.max())
    if not (0 <= cold < 0.5 < hot <= 1) or not np.isin(column, (cold, hot)).all():
        return None
    are_alike = bool((column == column[0]).all())
    for axis in dict.fromkeys((column.ndim - 1, 1)):  # Channels last, or first.
        counts, width = (column == hot).sum(axis), column.shape[axis]
        if width < 2 or counts.max() > 1 or abs(hot + (width - 1) * cold - 1) > _SUM_SLACK:
            continue
        # A sequence may be padded with vectors that are all cold.
        if not (counts.all() or (column.ndim > 2 and counts.mean() >= 0.5)):
            continue
        is_chance = are_alike and counts[0].size <= _LARGEST_TRANSFORM
        if not (is_chance and (is_alone or column.ndim > 2)):
            return OneHot(axis, cold, hot)
    return None


def keep_one_hot(
    chosen: Mapping[str, InputConfig],
    one_hots: Mapping[str, OneHot],
    seeds: Arrays,
    taken: Collection[str],
    note: Callable[[str], None],
) -> dict[str, InputConfig]:
    """Return the columns to mutate. `one_hots` are those of `chosen` that the user did not name.

    A label keeps its seed's value, as an integer one does. A sequence, or a model's only input, is
    searched among one-hot rows.
    """
    others = {name: config for name, config in chosen.items() if name not in one_hots}
    shared = chosen[next(iter(one_hots))]
    spare = (name for name in seeds if name in taken and name not in chosen)
    mutated = others or {name: shared for name in spare if _can_vary(seeds[name], shared)}
    has_others, mutated = bool(mutated), dict(mutated)
    for name, one_hot in one_hots.items():
        config = chosen[name]
        if not has_others:
            _refuse_other_limits(name, config, one_hot)
        if _can_move(config, one_hot) and (seeds[name].ndim > 2 or not others):
            mutated[name] = InputConfig(choices=(one_hot.cold, one_hot.hot), shape=config.shape)
            outcome = "only which element is hot changes"
        else:
            outcome = "it keeps its seed's value"
        note(
            f"{name!r} is one-hot in every seed, so {outcome}. "
            "To mutate it as plain numbers, name it under `inputs`."
        )
    return mutated


def _can_move(config: InputConfig, one_hot: OneHot) -> bool:
    return config.max_change is None or config.max_change >= one_hot.hot - one_hot.cold


def _can_vary(integers: Array, config: InputConfig) -> bool:
    """They may be the true input, as token ids are, unless the limits were not meant for them."""
    low, high = (np.min(config.range.low), np.max(config.range.high)) if config.range else (0, 0)
    is_inside = config.range is None or low <= integers.min() <= integers.max() <= high
    return bool(is_inside and (config.max_change or 1) >= 1 and integers.min() < integers.max())


def _refuse_other_limits(name: str, config: InputConfig, one_hot: OneHot) -> None:
    """With no other column to mean, these limits say that the column is not one-hot after all."""
    span = config.range
    keys = [key for key in ("fixed", "missing", "project") if getattr(config, key)]
    keys += ["max_change"] * (not _can_move(config, one_hot))
    keys += ["range"] * bool(span and (np.min(span.low) < 0 or np.max(span.high) > 1))
    if keys:
        raise ConfigError(
            f"{name!r} is one-hot in every seed, and `{keys[0]}` does not suit that. Leave it out "
            f"to search one-hot rows, or set inputs.{name}.{keys[0]} to search plain numbers."
        )
