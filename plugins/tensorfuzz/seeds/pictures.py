"""Finds image files and reads each as upright 8-bit pixels of one size."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tensorfuzz import Array, ConfigError

# Pillow knows more, but hands some of them, such as EPS, to other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = (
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


def find(path: Path) -> tuple[Path, list[Path], list[Path]]:
    """Return the folder that classes are counted from, its images, and its other files."""
    if path.is_file():
        return path.parent, [path], []
    # The folders above a glob may have brackets in their own names.
    root = next(each for each in (path, *path.parents) if each.is_dir())
    pattern = path.relative_to(root).parts
    literal = list(takewhile(lambda part: not glob.has_magic(part), pattern))
    found: list[Path] = []
    if not literal:
        for match in glob.glob(str(Path(*pattern or "*")), root_dir=root, recursive=True):
            inside = glob.glob("**", root_dir=root / match, recursive=True)
            found += [root / match, *(root / match / name for name in inside)]
    # glob leaves out hidden files, among them the "._" twins that macOS makes.
    files = sorted({each for each in found if not each.is_dir()})
    images = [each for each in files if each.suffix.lower() in _SUFFIXES]
    return root, images, [each for each in files if each.suffix.lower() not in _SUFFIXES]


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
