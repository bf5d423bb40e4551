"""The points of the task."""

import numpy as np

from tensorfuzz import Array

COLUMN = "point"
RADII = np.array([1.0, 1.3])
"""By label."""


def draw(count: int, dimensions: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return points that are uniform on the two spheres in turn, and their labels."""
    labels = np.arange(count) % 2
    directions = unit(rng.standard_normal((count, dimensions), np.float32))
    return directions * RADII[labels, None].astype(np.float32), labels


def unit(rows: Array) -> Array:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))
