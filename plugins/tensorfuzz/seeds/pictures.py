"""Reads an image file as upright 8-bit pixels of one size."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tensorfuzz import Array, ConfigError

# Pillow knows more, but hands some of them, such as EPS, to other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@contextmanager
def _upright(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps a plain TIFF into memory, which scrambles one on its side.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except UnidentifiedImageError as error:
        raise ConfigError(f"The image {path} is damaged, or in another format.") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ConfigError(f"Cannot read the image {path}: {error}") from error


def describe(path: Path) -> tuple[tuple[int, int], bool]:
    """Return the upright height and width, and whether the image has colour."""
    with _upright(path) as image:
        coloured = image.mode == "P" or Image.getmodebase(image.mode) != "L"
        return (image.height, image.width), coloured


def read(path: Path, size: tuple[int, int], channels: int, crop: bool) -> Array:
    """Return uint8 pixels shaped (height, width, channels)."""
    with _upright(path) as image:
        if image.mode == "F" or (image.mode == "I" and np.asarray(image).max() > 65535):
            raise ValueError("its pixels have no fixed value for white. Save it with 8 or 16 bits.")
        if image.mode.startswith("I"):  # convert() would clip 16 bits instead of scaling them.
            image = Image.fromarray(np.rint(np.asarray(image).clip(0) / 257).astype(np.uint8))
        if image.has_transparency_data and channels != 4:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert(_MODES[channels])
        if image.size != size[::-1]:
            fit = ImageOps.fit if crop else Image.Image.resize
            image = fit(image, size[::-1], Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(*size, channels)
