"""One-hot columns: those whose `domain` says so, and those that are so in every seed."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Column, ConfigError, InputConfig, Plugin, Range, hookimpl
from tensorfuzz.domains.geometry import check_vectors

# Smoothed labels add up to 1 only as nearly as float16 can.
_SUM_SLACK = 0.01
# Up to this many vectors that are alike in every seed are as likely an identity matrix.
_LARGEST_TRANSFORM = 4


class _Encoding(NamedTuple):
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


class OneHot(Plugin):
    """A single 1 along the last axis. A column that is so in every seed need not say so."""

    _note: Callable[[str], None] = PrivateAttr()
    _found: dict[str, _Encoding] | None = None
    _kept: dict[str, _Encoding] = PrivateAttr()
    """Those that would otherwise be mutated as plain numbers."""

    @hookimpl
    def begin(self, note: Callable[[str], None], stored: Mapping[str, Any] | None) -> None:
        self._note = note
        if stored is not None:
            self._found = {name: _Encoding(*each) for name, each in stored.items()}

    @hookimpl
    def inferred(self) -> dict[str, Any]:
        return {name: list(each) for name, each in (self._found or {}).items()}

    @hookimpl
    def select(
        self,
        chosen: Mapping[str, InputConfig],
        seeds: Arrays,
        inputs: Collection[str],
        suggested: Mapping[str, Mapping[str, Any]],
    ) -> Mapping[str, InputConfig] | None:
        if self._found is None:
            plain = [name for name in seeds if _says_little(suggested.get(name, {}))]
            found = {name: _encoding_of(seeds[name], len(seeds) == 1) for name in plain}
            self._found = {name: each for name, each in found.items() if each}
        unstated = [name for name in chosen if name not in inputs and not chosen[name].domain]
        self._kept = {name: each for name, each in self._found.items() if name in unstated}
        return _to_mutate(chosen, self._kept, seeds, self._note) if self._kept else None

    @hookimpl
    def constrain(self, name: str, limits: InputConfig | None, column: Column) -> Column | None:
        return column if limits and name in self._kept else None

    @hookimpl
    def project(self, name: str, values: Array, seeds: Callable[[], Array]) -> Array:
        return self._kept[name].nearest(values, seeds())

    @hookimpl
    def usual_range(self) -> Range:
        return Range(0.0, 1.0)

    @hookimpl
    def nearest(self, values: Array) -> Array:
        check_vectors("one_hot", values)
        is_hot = np.arange(values.shape[-1]) == values.argmax(axis=-1, keepdims=True)
        return np.asarray(is_hot, values.dtype)

    @hookimpl
    def corners(self, shape: tuple[int, ...]) -> list[Array]:
        return [np.arange(shape[-1]) == hot for hot in (0, shape[-1] - 1)]


def _says_little(limits: Mapping[str, Any]) -> bool:
    """A source that sets more than these limits, as one of images does, knows what its rows are."""
    return all(key in ("range", "whole", "drawn") or value is None for key, value in limits.items())


def _encoding_of(column: Array, is_alone: bool) -> _Encoding | None:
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
            return _Encoding(axis, cold, hot)
    return None


def _to_mutate(
    chosen: Mapping[str, InputConfig],
    one_hots: Mapping[str, _Encoding],
    seeds: Arrays,
    note: Callable[[str], None],
) -> dict[str, InputConfig]:
    """Return the columns to mutate. `one_hots` are those of `chosen` that the user did not name.

    A label keeps its seed's value, as an integer one does. A sequence, or a model's only input, is
    searched among one-hot rows.
    """
    others = {name: config for name, config in chosen.items() if name not in one_hots}
    shared = chosen[next(iter(one_hots))]
    spare = (name for name in seeds if name not in chosen)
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


def _can_move(config: InputConfig, one_hot: _Encoding) -> bool:
    return config.max_change is None or config.max_change >= one_hot.hot - one_hot.cold


def _can_vary(integers: Array, config: InputConfig) -> bool:
    """They may be the true input, as token ids are, unless the limits were not meant for them."""
    low, high = (np.min(config.range.low), np.max(config.range.high)) if config.range else (0, 0)
    is_inside = config.range is None or low <= integers.min() <= integers.max() <= high
    return bool(is_inside and (config.max_change or 1) >= 1 and integers.min() < integers.max())


def _refuse_other_limits(name: str, config: InputConfig, one_hot: _Encoding) -> None:
    """With no other column to mean, these limits say that the column is not one-hot after all."""
    span = config.range
    keys = [key for key in ("fixed", "missing", "project") if getattr(config, key)]
    if not _can_move(config, one_hot):
        keys.append("max_change")
    if span and (np.min(span.low) < 0 or np.max(span.high) > 1):
        keys.append("range")
    if keys:
        raise ConfigError(
            f"{name!r} is one-hot in every seed, and `{keys[0]}` does not suit that. Leave it out "
            f"to search one-hot rows, or set inputs.{name}.{keys[0]} to search plain numbers."
        )
