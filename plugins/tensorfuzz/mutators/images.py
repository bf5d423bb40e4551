"""Mutators for images, with the channels first, last or absent."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field

from tensorfuzz import Array, Arrays, Column, hookimpl
from tensorfuzz.mutators.base import NumericMutator, Work

_CHANNEL_COUNTS = (1, 3, 4)
_SMALLEST_SIDE = 12


class ImageMutator(NumericMutator):
    channels: Literal["auto", "first", "last"] = "auto"
    """Where the channel axis is. "auto" looks for 1, 3 or 4 channels and sides of 12 or more."""

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        return self._apply(self._change, inputs, rng)

    def _change(self, work: Work) -> Array:
        raise NotImplementedError

    def _suits(self, column: Column) -> bool:
        if len(column.shape) not in (2, 3):
            return False
        *sides, channels = self._as_images(np.empty((0, *column.shape)), column.shape).shape[1:]
        looks_right = channels in _CHANNEL_COUNTS and min(sides) >= _SMALLEST_SIDE
        return looks_right or self.channels != "auto"

    def _as_images(self, rows: Array, shape: tuple[int, ...]) -> Array:
        """Return a view shaped `(n, height, width, channels)`."""
        images = rows.reshape(len(rows), *shape)
        if len(shape) == 2:
            return images[..., None]
        guess = "last" if shape[2] in _CHANNEL_COUNTS else "first"
        is_first = (guess if self.channels == "auto" else self.channels) == "first"
        return np.moveaxis(images, 1, 3) if is_first else images

    def _images_and_canvas(self, work: Work) -> tuple[Array, Array, Array]:
        """Return the parents as images, a copy to be the children, and that copy as images."""
        child, shape = work.parent.copy(), work.layout.shape
        return self._as_images(work.parent, shape), child, self._as_images(child, shape)


def _resample(images: Array, down: Array, across: Array) -> Array:
    """Read each pixel from the nearest one to `(n, height, width)` positions, repeating edges."""
    count, height, width, channels = images.shape
    down = (down + 0.5).clip(0, height - 1).astype(np.int32)
    across = (across + 0.5).clip(0, width - 1).astype(np.int32)
    first = np.arange(count, dtype=np.int32)[:, None, None] * (height * width)
    return np.asarray(images.reshape(-1, channels).take(first + down * width + across, axis=0))


class Warp(ImageMutator):
    """Shifts or rotates an image."""

    shift: float = Field(0.15, ge=0, le=1)
    """The largest shift, as a share of the side."""
    degrees: float = Field(20, ge=0, le=180)
    """The largest rotation."""

    def _change(self, work: Work) -> Array:
        images, child, canvas = self._images_and_canvas(work)
        count, height, width, _ = images.shape
        rotates = work.rng.random((count, 1, 1)) < 0.5
        angle, rise, slide = 2 * work.rng.random((3, count, 1, 1), np.float32) - 1
        angle = np.radians(self.degrees * angle) * rotates
        middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
        y = np.arange(height, dtype=np.float32)[:, None] - middle_y
        x = np.arange(width, dtype=np.float32) - middle_x
        down = y * np.cos(angle) + (middle_y + ~rotates * rise * self.shift * height)
        across = x * np.cos(angle) + (middle_x + ~rotates * slide * self.shift * width)
        canvas[...] = _resample(images, down - x * np.sin(angle), across + y * np.sin(angle))
        return child


class Tone(ImageMutator):
    """Changes an image's brightness or contrast."""

    brightness: float = Field(0.3, ge=0, le=1)
    """The largest change, as a share of the range."""
    contrast: float = Field(3, ge=1, allow_inf_nan=False)
    """The largest factor, up or down."""

    def _change(self, work: Work) -> Array:
        amount, brightens = work.draw.between(-1, 1), work.draw.chance(0.5)
        factor = self.contrast ** (amount * ~brightens)
        offset = (1 - factor) * work.parent.mean(axis=1, keepdims=True)
        offset = offset + brightens * amount * self.brightness * work.layout.width
        return np.asarray(factor * work.parent + offset)


class Blur(ImageMutator):
    """Blurs an image."""

    def _change(self, work: Work) -> Array:
        _, child, canvas = self._images_and_canvas(work)
        strength = work.draw.between(0.05, 1 / 3)[..., None, None]
        for _ in range(work.rng.integers(1, 3)):
            for view in (canvas, canvas.swapaxes(1, 2)):
                # Neighbours trade a share of their difference, which keeps the total.
                flow = strength * (view[:, 1:] - view[:, :-1])
                view[:, :-1] += flow
                view[:, 1:] -= flow
        return child


class Patch(ImageMutator):
    """Covers a rectangle with one colour, or with another part of the image."""

    size: float = Field(0.5, gt=0, le=1)
    """The longest side, as a share of the image's."""

    def _change(self, work: Work) -> Array:
        images, child, canvas = self._images_and_canvas(work)
        count, height, width, channels = images.shape
        rng, layout, inside, sources = work.rng, work.layout, np.ones((count, 1, 1), bool), []
        for index, side in ((np.arange(height)[:, None], height), (np.arange(width), width)):
            length = rng.integers(1, max(1, int(self.size * side)) + 1, (count, 1, 1))
            start, source = rng.integers(side - length + 1), rng.integers(side - length + 1)
            inside = inside & (index >= start) & (index < start + length)
            sources.append(index - start + source)
        # A quarter of the shades are black and a quarter white.
        shade = rng.uniform(-0.5, 1.5, (count, 1, 1, channels)).clip(0, 1)
        colour = (layout.low.min() + shade * layout.width.max()).astype(layout.dtype)
        cover = np.where(
            work.draw.chance(0.5)[..., None, None], colour, _resample(images, *sources)
        )
        np.copyto(canvas, cover, where=inside[..., None])
        return child
