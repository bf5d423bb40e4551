"""Mutators for images, with the channels first, last or absent."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field

from tensorfuzz import Array, Arrays, Column, hookimpl
from tensorfuzz.mutators.base import NumericMutator, Work

_CHANNEL_COUNTS = (1, 3, 4)
_SMALLEST_SIDE = 12
_ANGLES = 64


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


class Warp(ImageMutator):
    """Shifts or rotates an image."""

    shift: float = Field(0.15, ge=0, le=1)
    """The largest shift, as a share of the side."""
    degrees: float = Field(20, ge=0, le=180)
    """The largest rotation."""

    def _change(self, work: Work) -> Array:
        shape, rng = work.layout.shape, work.rng
        images, child = self._as_images(work.parent, shape), np.empty_like(work.parent)
        count, height, width, channels = images.shape
        turned = rng.binomial(count, 0.5)
        # Each pixel is read from the one nearest to where it comes from, repeating edges.
        y, x = (np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in (height, width))
        rise, slide = self.shift * (2 * rng.random((2, count - turned, 1), np.float32) - 1)
        sources = np.empty((count, height, width), np.intp)
        rows, columns = _nearest(y + rise * height, height), _nearest(x + slide * width, width)
        np.add(width * rows[:, :, None], columns[:, None], out=sources[turned:])
        # Rows share a few angles, since working out a rotation costs more than applying it.
        angle = np.radians(self.degrees) * (2 * rng.random((min(turned, _ANGLES), 1, 1)) - 1)
        cos, sin, y = np.cos(angle).astype(y.dtype), np.sin(angle).astype(y.dtype), y[:, None]
        turns = width * _nearest(y * cos - x * sin, height) + _nearest(x * cos + y * sin, width)
        turns.take(np.arange(turned), 0, sources[:turned], "wrap")
        sources += np.arange(count)[:, None, None] * (height * width)
        self._as_images(child, shape)[...] = images.reshape(-1, channels).take(
            sources, 0, mode="clip"
        )
        return child


def _nearest(from_middle: Array, side: int) -> Array:
    return np.asarray((from_middle + side / 2).clip(0, side - 1).astype(np.intp))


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
        strength, elements = work.draw.between(0.05, 1 / 3), np.arange(child.shape[1])
        for axis in (1, 2) * work.rng.integers(1, 3):
            # On flat rows, which is faster: neighbours along this axis lie a stride apart.
            stride, side = canvas.strides[axis] // child.itemsize, canvas.shape[axis]
            if side > 1:
                # They trade a share of their difference, which keeps the total.
                flow = child[:, stride:] - child[:, :-stride]
                flow *= strength
                flow *= (elements[:-stride] // stride % side < side - 1).astype(child.dtype)
                child[:, :-stride] += flow
                child[:, stride:] -= flow
        return child


class Patch(ImageMutator):
    """Covers a rectangle with one colour, or with another part of the image."""

    size: float = Field(0.5, gt=0, le=1)
    """The longest side, as a share of the image's."""

    def _change(self, work: Work) -> Array:
        images, child, canvas = self._images_and_canvas(work)
        count, height, width, channels = images.shape
        rng, layout, sides = work.rng, work.layout, np.array([height, width])
        size = rng.integers(1, np.maximum(1, (self.size * sides).astype(int)) + 1, (count, 2))
        start, source = rng.integers(sides - size + 1), rng.integers(sides - size + 1)
        # A quarter of the shades are black and a quarter white.
        shade = rng.uniform(-0.5, 1.5, (count, channels)).clip(0, 1)
        colours = (layout.low.min() + shade * layout.width.max()).astype(layout.dtype)
        facts = np.hstack([size, start, source, work.draw.chance(0.5)]).tolist()
        # A row at a time, which touches only the patch.
        for row, (tall, wide, top, left, down, across, is_plain) in enumerate(facts):
            canvas[row, top : top + tall, left : left + wide] = (
                colours[row]
                if is_plain
                else images[row, down : down + tall, across : across + wide]
            )
        return child
