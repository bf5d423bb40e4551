"""Turns the names of classes into the numbers that a model gives them."""

from collections.abc import Callable, Sequence

import numpy as np

from tensorfuzz import Array

LABEL = "label"


def listing(names: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def class_numbers(names: Sequence[str], source: str, note: Callable[[str], None]) -> Array:
    """Names that are numbers stand for themselves. Others count from 0 in sorted order."""
    classes = sorted(set(names))
    if all(name.isdecimal() and len(name) < 8 for name in classes):
        note(f"The column {LABEL!r} holds the numbers that name {source}.")
        return np.array([int(name) for name in names])
    numbers = {name: number for number, name in enumerate(classes)}
    pairs = listing([f"{name!r} is {number}" for name, number in numbers.items()], 4)
    note(f"The column {LABEL!r} comes from {source}: {pairs}.")
    return np.array([numbers[name] for name in names])
