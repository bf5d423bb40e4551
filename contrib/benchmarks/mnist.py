"""MNIST test images, as the benchmarks' classifiers take them."""

from pathlib import Path

import numpy as np

PIXELS = {"range": (-1, 1)}


def test_digits(path: Path, count: int) -> dict[str, np.ndarray]:
    """Read the first test images from a file in the layout of `keras.datasets.mnist`."""
    with np.load(path) as data:
        images, labels = data["x_test"][:count, :, :, None], data["y_test"][:count]
    return {"image": (images / 127.5 - 1).astype(np.float32), "label": labels.astype(np.int32)}
