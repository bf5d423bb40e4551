"""Settles the range of each axis whose size varies."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tensorfuzz import Array, Arrays, Axis, ConfigError
from tensorfuzz.domains.axis_names import default_name
from tensorfuzz.domains.size_search import Place
from tensorfuzz.engine import row_shapes, suggest

_MOST_ELEMENTS = 2**26


class AxisRanges:
    """An axis varies if the user has `stated` its range, if the model leaves it `free`, or if the
    seeds differ in it. The first of these sets its sizes."""

    def __init__(
        self,
        names: Mapping[Place, str],
        stated: Mapping[str, Axis],
        free: Mapping[Place, Axis],
        note: Callable[[str], None],
    ) -> None:
        self._names, self._stated, self._free, self._note = names, stated, free, note
        self._varying: dict[str, Axis] = {}
        self._sizes: dict[str, Array] = {}
        """By axis: its size in each seed."""

    def by_column(self, seeds: Arrays) -> dict[str, tuple[Axis | None, ...]]:
        """Return only the columns that have an axis which varies."""
        found = {}
        for column, rows in seeds.items():
            sizes = row_shapes(rows).T
            axes = tuple(self._axis((column, at), each) for at, each in enumerate(sizes))
            self._check_size(column, axes, sizes)
            if any(axes):
                found[column] = axes
        self._check_names()
        return found

    def _axis(self, place: Place, sizes: Array) -> Axis | None:
        low, high, free = int(sizes.min()), int(sizes.max()), self._free.get(place)
        name = free.name if free else self._names.get(place)
        if low == high and name not in self._stated and not free:
            return None
        alike = (other for other, theirs in self._sizes.items() if np.array_equal(theirs, sizes))
        name = name or next(alike, None) or default_name(*place)
        if not np.array_equal(self._sizes.setdefault(name, sizes), sizes):
            raise ConfigError(
                f"The columns that share the axis {name!r} differ in its size, starting with "
                f"{place[0]!r} in seed {(self._sizes[name] != sizes).argmax()}."
            )
        if name in self._varying:
            return self._varying[name]
        if name in self._stated:
            axis = _checked(self._stated[name], sizes)
            if axis.low == axis.high:
                return None
        elif free:
            axis, steps = free, f" in steps of {free.step}" if free.step > 1 else ""
            self._note(
                f"The model leaves the axis {name!r} free, so it varies from {free.low} to "
                f"{free.high}{steps}. `axes` pins or widens it."
            )
        else:
            # Sizes that all go up by 32 may well have to.
            axis = Axis(name=name, low=low, high=high, step=int(np.gcd.reduce(sizes)))
            self._note(f"The seeds differ in the axis {name!r}, so it varies as far as they do.")
        self._varying[name] = axis
        return axis

    def _check_size(self, column: str, axes: tuple[Axis | None, ...], sizes: Array) -> None:
        probed = [axis for axis in self._free.values() if axis.name not in self._stated]
        largest = [axis.high if axis else own[0] for axis, own in zip(axes, sizes, strict=True)]
        if any(a and a not in probed for a in axes) and math.prod(largest) > _MOST_ELEMENTS:
            raise ConfigError(
                f"At its largest, a row of {column!r} would have more than the limit of "
                f"{_MOST_ELEMENTS:,} values. Lower the sizes in `axes`."
            )

    def _check_names(self) -> None:
        known = {self._free[p].name if p in self._free else n for p, n in self._names.items()}
        for name in sorted(self._stated.keys() - self._sizes.keys()):
            hint = f" {suggest(name, known)}" if known else ""
            raise ConfigError(
                f"axes.{name}: no input has an axis of that name.{hint} "
                f'To name one, set the input\'s shape, as in inputs.NAME.shape = [3, "{name}"].'
            )
        if idle := sorted(known - self._sizes.keys()):
            self._note(
                f"These axes keep the seeds' size: {', '.join(idle)}. `axes` or --axis varies them."
            )


def _checked(stated: Axis, sizes: Array) -> Axis:
    low, step = stated.low, stated.step
    high = stated.high - (stated.high - low) % step
    if (bad := (sizes < low) | (sizes > high) | ((sizes - low) % step > 0)).any():
        raise ConfigError(
            f"In seed {bad.argmax()}, the axis {stated.name!r} has size {sizes[bad][0]}. It "
            f"may be from {low} to {high} in steps of {step}. Change axes.{stated.name}."
        )
    return replace(stated, high=high)
