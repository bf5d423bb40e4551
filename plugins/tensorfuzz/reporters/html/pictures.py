"""Draws a row of numbers as a picture."""

import base64
import io
from math import isqrt

import numpy as np

from tensorfuzz import Array

_CHANNELS = (1, 3, 4)
_SHORTEST_SIDE, _SHORTEST_GUESSED_SIDE, _LONGEST_SIDE = 8, 16, 512
_RAISED, _LOWERED = np.array([200, 40, 40]), np.array([30, 90, 200])


def as_image(row: Array) -> Array | None:
    """Return `(height, width, channels)` for a row that is, or may well be, an image."""
    row = np.squeeze(row)
    if (
        row.ndim == 1
        and (side := isqrt(row.size)) >= _SHORTEST_GUESSED_SIDE
        and side**2 == row.size
    ):
        row = row.reshape(side, side)
    if row.ndim == 2:
        row = row[..., None]
    if row.ndim == 3 and row.shape[2] not in _CHANNELS:
        row = np.moveaxis(row, 0, 2)
    is_image = row.ndim == 3 and row.shape[2] in _CHANNELS and min(row.shape[:2]) >= _SHORTEST_SIDE
    return row if is_image else None


def picture(image: Array, low: float, high: float) -> str:
    share = (image[..., :3] / 2 - low / 2) / (high / 2 - low / 2 or 1)
    return _data_url(np.broadcast_to(share * 255, (*image.shape[:2], 3)))


def difference(change: Array) -> str:
    """Red is raised and blue is lowered. Even the least change shows against white."""
    largest = np.take_along_axis(change, np.abs(change).argmax(axis=2)[..., None], axis=2)
    strength = np.where(largest == 0, 0, 0.2 + 0.8 * np.abs(largest) / (np.abs(largest).max() or 1))
    return _data_url(255 + strength * (np.where(largest > 0, _RAISED, _LOWERED) - 255), peaks=True)


def _data_url(pixels: Array, peaks: bool = False) -> str:
    from PIL import Image

    pixels = np.rint(np.nan_to_num(pixels)).clip(0, 255).astype(np.uint8)
    step = -(-max(pixels.shape[:2]) // _LONGEST_SIDE)
    if peaks:  # One changed pixel must survive in a large picture.
        for axis in (0, 1):
            pixels = np.minimum.reduceat(pixels, np.arange(0, pixels.shape[axis], step), axis)
    file = io.BytesIO()
    Image.fromarray(pixels).reduce(1 if peaks else step).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
