"""What the keys of an `inputs` table apply to: a kind of column, and positions in its rows."""

import numpy as np

from tensorfuzz import Array, ConfigError, InputConfig


def unsuited_keys(column: Array) -> tuple[str, ...]:
    if column.dtype.kind == "T":
        return "range", "levels", "fixed", "missing", "whole"
    return "alphabet", "max_length"


def check_keys(name: str, column: Array, limits: InputConfig) -> None:
    for key in unsuited_keys(column):
        if getattr(limits, key) is not None:
            held = "text" if column.dtype.kind == "T" else "numbers"
            raise ConfigError(f"inputs.{name}.{key} does not apply to a column of {held}.")


def elements(name: str, column: Array, limits: InputConfig, key: str) -> Array:
    """Return a mask of what a key lists: all of a row, or positions along its last axis."""
    if not isinstance(listed := getattr(limits, key), tuple) or not listed:
        return np.array(bool(listed))
    if column.ndim == 1 or max(listed) >= column.shape[-1]:
        raise ConfigError(
            f"inputs.{name}.{key} lists the position {max(listed)}, which rows of shape "
            f"{column.shape[1:]} do not have."
        )
    return np.isin(np.arange(column.shape[-1]), listed)


def goes_by_position(limits: InputConfig, axis: int) -> str | None:
    """Return a key that goes by position along an axis, which is counted from the end."""
    for key in ("fixed", "missing", "whole") if axis == -1 else ():
        if isinstance(getattr(limits, key), tuple):
            return key
    sides = np.shape(limits.range.low) if limits.range else ()
    return "range" if len(sides) >= -axis and sides[axis] > 1 else None
