"""The axes whose size varies, and which columns have them."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from tensorfuzz_core.config.settings import EVERY_INPUT, AxisConfig
from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.descriptions import Axis
from tensorfuzz_core.spec.errors import ConfigError, suggest
from tensorfuzz_core.spec.limits import InputConfig
from tensorfuzz_core.spec.shapes import Place, fitted, row_shapes

Names = tuple[str | None, ...]
_MOST_ELEMENTS = 2**26


def default_name(column: str, at: int) -> str:
    return f"{column}_{at}"


class Axes:
    """An axis varies if `axes` gives its range, if the model leaves it free, or if the seeds differ
    in it. The first of these sets its sizes."""

    def __init__(
        self,
        seeds: Arrays,
        names: Mapping[str, Names],
        given: Mapping[str, AxisConfig],
        free: Mapping[Place, Axis],
        note: Callable[[str], None],
    ) -> None:
        self.varying: dict[str, Axis] = {}
        self.by_column: dict[str, tuple[Axis | None, ...]] = {}
        """Only the columns that have an axis which varies."""
        self._sizes: dict[str, Array] = {}
        self.by_default = {place: axis for place, axis in free.items() if axis.name not in given}
        """Those whose sizes were found by trying them."""
        self._given, self._free, self._note = given, free, note
        for column, rows in seeds.items():
            sizes = row_shapes(rows).T
            own = names[column]
            axes = tuple(self._axis(column, at, own[at], each) for at, each in enumerate(sizes))
            largest = (
                axis.high if axis else each[0] for axis, each in zip(axes, sizes, strict=True)
            )
            is_stated = any(axis and axis not in self.by_default.values() for axis in axes)
            if is_stated and math.prod(largest) > _MOST_ELEMENTS:
                raise ConfigError(
                    f"At its largest, a row of {column!r} would have more than the limit of "
                    f"{_MOST_ELEMENTS:,} values. Narrow `axes`."
                )
            if any(axes):
                self.by_column[column] = axes
        known = {
            free[column, at].name if (column, at) in free else name
            for column, each in names.items()
            for at, name in enumerate(each)
            if name
        }
        for name in sorted(given.keys() - self._sizes.keys()):
            hint = f" {suggest(name, sorted(known))}" if known else ""
            raise ConfigError(
                f"axes.{name}: no input has an axis of that name.{hint} "
                f'To name one, set the input\'s shape, as in inputs.NAME.shape = [3, "{name}"].'
            )
        if idle := sorted(known - self._sizes.keys()):
            note(
                f"These axes keep the seeds' size: {', '.join(idle)}. `axes` or --axis varies them."
            )

    def settled(self, parents: Arrays, children: Arrays) -> Arrays:
        """Give each axis one valid size in all columns: the nearest to any that has changed."""
        sizes: dict[str, int] = {}
        for column, axes in self.by_column.items():
            pairs = zip(parents[column].shape[1:], children[column].shape[1:], strict=True)
            for axis, (old, new) in zip(axes, pairs, strict=True):
                if axis and new != old:
                    steps = (min(max(new, axis.low), axis.high) - axis.low) // axis.step
                    sizes.setdefault(axis.name, axis.low + steps * axis.step)
        return self.resized(children, sizes) if sizes else children

    def resized(self, rows: Arrays, sizes: Mapping[str, int]) -> Arrays:
        changed = dict(rows)
        for column, axes in self.by_column.items():
            pairs = zip(axes, rows[column].shape[1:], strict=True)
            shape = tuple(sizes.get(axis.name, own) if axis else own for axis, own in pairs)
            changed[column] = fitted(rows[column], shape)
        return changed

    def _axis(self, column: str, at: int, name: str | None, sizes: Array) -> Axis | None:
        low, high = int(sizes.min()), int(sizes.max())
        free = self._free.get((column, at))
        name = free.name if free else name
        if low == high and name not in self._given and not free:
            return None
        alike = (other for other, theirs in self._sizes.items() if np.array_equal(theirs, sizes))
        name = name or next(alike, None) or default_name(column, at)
        if not np.array_equal(self._sizes.setdefault(name, sizes), sizes):
            raise ConfigError(
                f"The columns that share the axis {name!r} differ in its size, starting with "
                f"{column!r} in seed {(self._sizes[name] != sizes).argmax()}."
            )
        if name in self.varying:
            return self.varying[name]
        if config := self._given.get(name):
            (low, high), step = config.range, config.step
            high -= (high - low) % step
            if (bad := (sizes < low) | (sizes > high) | ((sizes - low) % step > 0)).any():
                raise ConfigError(
                    f"In seed {bad.argmax()}, the axis {name!r} has size {sizes[bad][0]}. It "
                    f"may be from {low} to {high} in steps of {step}. Change axes.{name}."
                )
            if low == high:
                return None
        elif free:
            low, high, step = free.low, free.high, free.step
            steps = f" in steps of {step}" if step > 1 else ""
            self._note(
                f"The model leaves the axis {name!r} free, so it varies from {low} to {high}"
                f"{steps}. `axes` pins or widens it."
            )
        else:
            # Sizes that all go up by 32 may well have to.
            step = int(np.gcd.reduce(sizes))
            self._note(f"The seeds differ in the axis {name!r}, so it varies as far as they do.")
        self.varying[name] = Axis(name=name, low=low, high=high, step=step)
        return self.varying[name]


def names_in_shapes(
    seeds: Arrays, inputs: Mapping[str, InputConfig], taken: set[str]
) -> dict[str, Names]:
    """Return the axes' names as `inputs` gives them."""
    names = {}
    for column, rows in seeds.items():
        config = inputs.get(column) or (inputs.get(EVERY_INPUT) if column in taken else None)
        if config is None or config.shape is None:
            continue
        sizes = row_shapes(rows).T
        pairs = zip(config.shape, sizes, strict=False)
        if len(sizes) != len(config.shape) or any(
            (own != s).any() for s, own in pairs if isinstance(s, int)
        ):
            raise ConfigError(
                f"inputs.{column}.shape is {list(config.shape)}, but the seeds have rows of shape "
                f"{sizes[:, 0].tolist()}. Give the shape of one row, without the batch axis."
            )
        names[column] = tuple(size if isinstance(size, str) else None for size in config.shape)
    return names
