"""Holds every row to the input limits, so that no mutator has to. The domains know how."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorfuzz_core.host.component import Component
from tensorfuzz_core.inputs.axes import Axes
from tensorfuzz_core.spec.arrays import Array, Arrays, flat, frozen, take
from tensorfuzz_core.spec.descriptions import Column, Range
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.limits import InputConfig
from tensorfuzz_core.spec.shapes import (
    fitted,
    fitted_like,
    places_before,
    shape_groups,
    ungrouped,
    widest,
)

# The keys that a Column shows to plugins as they were set.
_SHOWN = InputConfig.model_fields.keys() - {"range", "max_length", "project", "shape", "lengths"}


class Limits:
    """The limits on every mutated column. Its methods take batches of one shape."""

    def __init__(
        self,
        seeds: Arrays,
        mutated: Mapping[str, InputConfig],
        axes: Axes,
        max_length: int,
        domains: Sequence[Component],
    ) -> None:
        """`max_length` is as much text as the models say that they read."""
        self.seeds, self.widest_seeds, self.axes = frozen(seeds), frozen(widest(seeds)), axes
        self.mutated, self.domains = tuple(mutated), domains
        self._domains: dict[str, list[Component]] = {}
        self.columns = {n: self._constrain(n, mutated.get(n), domains, max_length) for n in seeds}
        own = {name: self.columns[name] for name in mutated}
        self.ranges = {name: column.range for name, column in own.items() if column.range}
        self.texts = {name: column.max_length for name, column in own.items() if column.max_length}
        """The columns of free text, each with its most characters."""
        self.categories = [name for name in own if name not in (*self.ranges, *self.texts)]
        in_use = [domain for own in self._domains.values() for domain in own]
        self.is_thread_safe = not axes.varying and all(d.call("is_thread_safe") for d in in_use)

    def _constrain(
        self, name: str, limits: InputConfig | None, domains: Sequence[Component], max_length: int
    ) -> Column:
        seeds, axes = self.widest_seeds[name], self.axes.by_column.get(name, ())
        column = Column(shape=seeds.shape[1:], dtype=seeds.dtype, axes=axes)
        if limits:
            shown = {key: value for key, value in limits if key in _SHOWN and value}
            column = replace(column, mutated=True, projected=limits.project is not None, **shown)
        given = {"seeds": seeds, "rows": self.seeds[name], "max_length": max_length}
        for domain in domains:
            if held := domain.call("constrain", name=name, limits=limits, column=column, **given):
                column = held
                self._domains.setdefault(name, []).append(domain)
        if limits and name not in self._domains:
            raise ConfigError(f"None of the preset's `domains` can hold {name!r} to its limits.")
        return column

    def seeds_like(self, rows: Arrays, seed_ids: Array) -> Arrays:
        """Return the seeds, cut or repeated to the rows' size. `max_change` counts from these."""
        seeds = take(self.seeds, seed_ids)
        return frozen(fitted_like(seeds, rows)) if self.axes.varying else seeds

    def bounds(self, name: str, rows: Arrays, seed_ids: Array) -> Range:
        domain = next(each for each in self._domains[name] if each.has("bounds"))
        ends = domain.call("bounds", **self._arguments(name, rows, seed_ids))
        return Range(*(np.broadcast_to(end, rows[name].shape) for end in ends))

    def enforce(
        self, rows: Arrays, seed_ids: Array, room: Arrays | None = None
    ) -> tuple[Arrays, Array]:
        """Return the rows moved inside the limits, and a mask of those for which that worked.

        Columns may be written in `room`, if it is given, which spares the caller a copy.
        """
        limited, valid = dict(rows), np.ones(len(seed_ids), bool)
        with np.errstate(over="ignore", invalid="ignore"):
            for name, domain in self._with("project"):
                arguments = self._arguments(name, limited, seed_ids)
                result = domain.call("project", out=room and room[name], **arguments)
                valid &= self._take(result, domain, name, limited)
            for name, domain in self._with("project_last"):
                result = domain.call("project_last", name=name, rows=frozen(limited))
                valid &= self._take(result, domain, name, limited)
                for other in (each for each in self._domains[name] if each.has("contains")):
                    valid &= other.call("contains", **self._arguments(name, limited, seed_ids))
        return frozen(limited), valid

    def _with(self, hook: str) -> list[tuple[str, Component]]:
        return [(name, d) for name, own in self._domains.items() for d in own if d.has(hook)]

    def _take(self, result: Any, domain: Component, name: str, rows: dict[str, Array]) -> Any:
        """Put a projection's values in `rows`, and return which of them are valid."""
        values, valid = result if isinstance(result, tuple) else (result, True)
        if np.shape(values) != rows[name].shape:
            raise domain.fault(f"must keep the shape of {name!r} when it projects.")
        rows[name] = np.asarray(values, self.columns[name].dtype)
        return valid

    def _arguments(self, name: str, rows: Arrays, seed_ids: Array) -> dict[str, object]:
        def seeds() -> Array:
            return fitted(self.seeds[name][seed_ids], rows[name].shape[1:])

        return {"name": name, "values": rows[name], "seed_ids": seed_ids, "seeds": seeds}

    def starting_rows(self, count: int, note: Callable[[str], None]) -> Arrays:
        """Return the first `count` seeds as the search starts from them."""
        given = take(self.seeds, slice(count))
        groups = shape_groups(given) or [np.arange(count)]
        parts, masks = zip(*(self.enforce(take(given, ids), ids) for ids in groups), strict=True)
        starting, valid = ungrouped(parts, groups), np.concatenate(masks)[places_before(groups)]
        seeds, rows = widest(given), widest(starting)
        if not valid.all():
            raise ConfigError(
                f"`project` takes seed {valid.argmin()} outside the other limits. "
                "Give seeds that it leaves alone, or widen the limits."
            )
        for name in self.mutated:
            moved = rows[name] != seeds[name]
            if name in self.ranges:
                slack = 1e-6 * (self.ranges[name].high - self.ranges[name].low)
                moved = flat(np.abs(rows[name].astype(float) - seeds[name]) > slack).any(axis=1)
            if moved.any():
                note(f"{moved.sum()} of the seeds for {name!r} were moved to meet its limits.")
        return starting
