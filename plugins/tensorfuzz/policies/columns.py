"""Sorts the mutated columns by what they hold."""

from tensorfuzz import Arrays, Axis
from tensorfuzz.engine import RowLimits


def numbers(limits: RowLimits) -> list[str]:
    return [name for name in limits.mutated if limits.columns[name].range is not None]


def texts(limits: RowLimits) -> list[str]:
    return [name for name in limits.mutated if limits.columns[name].max_length is not None]


def categories(limits: RowLimits) -> list[str]:
    """Return the columns of text that have choices."""
    others = {*numbers(limits), *texts(limits)}
    return [name for name in limits.mutated if name not in others]


def sizes(row: Arrays, limits: RowLimits) -> dict[Axis, int]:
    """Return a row's size along each axis that varies."""
    return {
        axis: row[name].shape[at]
        for name, column in limits.columns.items()
        for at, axis in enumerate(column.axes, 1)
        if axis
    }
