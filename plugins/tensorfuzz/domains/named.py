"""Holds a column to the domain that `inputs.NAME.domain` names, and to its other limits too."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Column, ConfigError, InputConfig, Plugin, Range, hookimpl
from tensorfuzz._outputs import flat
from tensorfuzz.domains.corners import combined, of_a_range
from tensorfuzz.domains.numeric_limits import NumericLimits
from tensorfuzz.engine import Component, Registry

# Clipping and projecting take turns. Where a domain and a range overlap, they soon agree.
_TURNS = 8
# As a share of a seed's largest value. Seeds that were written with four digits are within it.
_SEED_SLACK = 2e-3


class NamedDomain:
    """One plugin that has the hook `nearest`."""

    def __init__(self, column: str, name: str) -> None:
        plugin, source = Registry().load("domain", name)
        self._column = column
        self._plugin = Component(
            "domain", name, plugin() if isinstance(plugin, type) else plugin, source
        )
        if not self._plugin.has("nearest"):
            raise ConfigError(f"inputs.{column}.domain: {name!r} is not a set of values.")

    def usual_range(self) -> Range:
        if (span := self._plugin.call("usual_range")) is None:
            raise ConfigError(f"{self._plugin.title} needs inputs.{self._column}.range.")
        return Range(*span)

    def nearest(self, values: Array) -> Array:
        try:
            result = np.asarray(self._plugin.call("nearest", values=values))
        except ConfigError as error:
            raise ConfigError(f"inputs.{self._column}: {error}") from None
        if result.shape != values.shape:
            raise self._plugin.fault(f"must keep the shape of {self._column!r} in nearest().")
        return result

    def corners(self, shape: tuple[int, ...], span: Range) -> list[Array]:
        found = self._plugin.call("corners", shape=shape, span=span)
        return [np.broadcast_to(each, shape) for each in (() if found is None else found)]

    def within(self, values: Array, clip: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Return rows that are in the domain and that `clip` allows, and a mask of where that
        worked. `values` are allowed by `clip`."""
        rounding = np.finfo(values.dtype).eps if values.dtype.kind == "f" else 0
        for _ in range(_TURNS):
            projected = flat(self.nearest(values))
            values = clip(projected.reshape(values.shape))
            slack = rounding * np.abs(projected).max(axis=1, keepdims=True)
            if (is_valid := (np.abs(flat(values) - projected) <= slack).all(axis=1)).all():
                break
        return values, np.asarray(is_valid)


class Named(Plugin):
    """Holds a column to its `domain`, and tries the corners of that or of a `drawn` range first."""

    _held: dict[str, tuple[NamedDomain, NumericLimits]] = PrivateAttr(default_factory=dict)
    _corners: dict[str, list[Array]] = PrivateAttr(default_factory=dict)
    _first_seed: dict[str, Array] = PrivateAttr(default_factory=dict)

    @hookimpl
    def select(
        self, chosen: Mapping[str, InputConfig], suggested: Mapping[str, Mapping[str, Any]]
    ) -> Mapping[str, InputConfig]:
        filled = dict(chosen)
        for name, limits in chosen.items():
            if limits.domain:  # New limits also keep the column from being resized by a guess.
                span = limits.range or NamedDomain(name, limits.domain).usual_range()
                drawn = (
                    suggested.get(name, {}).get("drawn") if limits.drawn is None else limits.drawn
                )
                filled[name] = limits.model_copy(update={"range": span, "drawn": drawn})
        return filled

    @hookimpl
    def check(self, name: str, seeds: Array, limits: InputConfig) -> None:
        if limits.domain and (seeds.dtype.kind not in "biuf" or limits.missing):
            raise ConfigError(f"inputs.{name}.domain needs numbers, with none missing.")

    @hookimpl
    def constrain(
        self, name: str, seeds: Array, rows: Array, limits: InputConfig | None, column: Column
    ) -> Column | None:
        if limits is None or column.range is None or not (limits.domain or limits.drawn):
            return None
        shape, self._first_seed[name] = rows[0].shape, rows[0]
        if not limits.domain:
            self._corners[name] = of_a_range(shape, column.range)
            return None
        domain = NamedDomain(name, limits.domain)
        _check_inside(name, rows, domain, limits.domain)
        self._held[name] = domain, NumericLimits(name, seeds, limits, bool(column.axes))
        self._corners[name] = domain.corners(shape, column.range)
        return column

    @hookimpl
    def project(
        self, name: str, values: Array, seed_ids: Array, seeds: Callable[[], Array]
    ) -> tuple[Array, Array]:
        domain, limits = self._held[name]
        bounds = limits.bounds(seed_ids, seeds)
        # A row with a NaN is refused as a number already, but it must not stop a decomposition.
        return domain.within(np.nan_to_num(values), lambda rows: limits.enforce(rows, bounds))

    @hookimpl
    def contains(self, name: str, values: Array) -> Array:
        return _is_inside(np.nan_to_num(values), self._held[name][0])

    @hookimpl
    def examples(self) -> list[Arrays]:
        return combined(self._corners, self._first_seed)


def _is_inside(values: Array, domain: NamedDomain) -> Array:
    rows = flat(values).astype(float)
    distances = np.abs(flat(domain.nearest(values)) - rows).max(axis=1)
    return np.asarray(distances <= _SEED_SLACK * np.abs(rows).max(axis=1))


def _check_inside(name: str, rows: Array, domain: NamedDomain, title: str) -> None:
    batches = [row[None] for row in rows] if rows.dtype == object else [rows]
    if not (is_inside := np.concatenate([_is_inside(each, domain) for each in batches])).all():
        raise ConfigError(
            f"Seed {is_inside.argmin()} for {name!r} is not in the domain {title!r}. "
            "Correct the seeds, or leave them out to have some drawn."
        )
