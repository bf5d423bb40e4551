"""Keeps valid a column that says how much of another is real, and how much is padding."""

from collections.abc import Mapping

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Column, ConfigError, InputConfig, Plugin, Range, hookimpl
from tensorfuzz._padding import padded_axis
from tensorfuzz.engine import row_shapes, suggest


class Lengths(Plugin):
    """Mutates the column that an input's `lengths` names, and keeps it within that input's size."""

    _padded: dict[str, dict[str, int]] = PrivateAttr(default_factory=dict)
    """For each column of lengths: the columns that it is for, and their axes."""

    @hookimpl
    def select(
        self, chosen: Mapping[str, InputConfig], seeds: Arrays, inputs: Mapping[str, InputConfig]
    ) -> Mapping[str, InputConfig] | None:
        self._padded, added = {}, {}
        for name, limits in inputs.items():
            if limits.lengths is None:
                continue
            sizes = _checked_sizes(name, limits.lengths, padded_axis(limits), seeds)
            self._padded.setdefault(limits.lengths, {})[name] = padded_axis(limits)
            own = chosen.get(limits.lengths, InputConfig())
            if own.range is None and not own.choices and sizes.max() > 1:
                least = min(1, int(seeds[limits.lengths].min()))
                span = Range(float(least), float(sizes.max()))
                added[limits.lengths] = own.model_copy(update={"range": span})
        return {**chosen, **added} if added else None

    @hookimpl
    def constrain(self, name: str, column: Column) -> Column | None:
        return column if name in self._padded else None

    @hookimpl
    def project_last(self, name: str, rows: Arrays) -> Array:
        sizes = [rows[column].shape[1 + axis] for column, axis in self._padded[name].items()]
        return np.asarray(np.minimum(rows[name], np.array(min(sizes))))


def _checked_sizes(name: str, lengths: str, axis: int, seeds: Arrays) -> Array:
    key = f"inputs.{name}.lengths"
    if name not in seeds:
        raise ConfigError(f"{key}: set it for a column by its name.")
    if lengths not in seeds:
        raise ConfigError(
            f"{key}: the model takes no column {lengths!r}. {suggest(lengths, seeds)}"
        )
    column, shapes = seeds[lengths], row_shapes(seeds[name])
    if column.dtype.kind not in "iu" or column.size != len(column):
        raise ConfigError(f"{key}: {lengths!r} must hold one integer for each row.")
    if not shapes.shape[1]:
        raise ConfigError(f"{key}: the rows of {name!r} have no axis to pad.")
    sizes = shapes[:, axis]
    if (bad := (column.ravel() < 0) | (column.ravel() > sizes)).any():
        at = bad.argmax()
        raise ConfigError(
            f"{key}: seed {at} has the length {column.ravel()[at]}, and {sizes[at]} positions "
            f"along axis {axis} of its row. If another axis is padded, name only that in `shape`."
        )
    return np.asarray(sizes)
