"""Mutators for images, with the channels first, last or absent."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import Field

from tensorfuzz import Array, Arrays, Column, Context, Range, hookimpl
from tensorfuzz.mutators.base import NumericMutator, some_of, working_copy
from tensorfuzz.mutators.draws import chance, per_row

_CHANNEL_COUNTS = (1, 3, 4)
_SMALLEST_SIDE = 12


class ImageMutator(NumericMutator):
    channels: Literal["auto", "first", "last"] = "auto"
    """Where the channel axis is. "auto" looks for 1, 3 or 4 channels and sides of 12 or more."""

    @hookimpl
    def targets(self, context: Context) -> list[str]:
        return [n for n in super().targets(context) if self._layout(context.columns[n]) is not None]

    @hookimpl
    def mutate(
        self, inputs: Arrays, ranges: Mapping[str, Range], rng: np.random.Generator
    ) -> Arrays:
        children = {}
        for name in some_of(ranges, rng):
            parent, layout = working_copy(inputs[name]), self._layout(self._columns[name])
            low, high = (np.broadcast_to(end, parent.shape) for end in ranges[name])
            images, low, high = (_channels_last(each, layout) for each in (parent, low, high))
            child = self._change(images, Range(low, high), rng)
            children[name] = (np.moveaxis(child, 3, 1) if layout == "first" else child).reshape(
                parent.shape
            )
        return children

    def _change(self, images: Array, limits: Range, rng: np.random.Generator) -> Array:
        """Change a batch of shape `(n, height, width, channels)`."""
        raise NotImplementedError

    def _layout(self, column: Column) -> str | None:
        shape, automatic = column.shape, self.channels == "auto"
        if len(shape) == 2:
            return "none" if not automatic or min(shape) >= _SMALLEST_SIDE else None
        if len(shape) != 3 or not automatic:
            return self.channels if len(shape) == 3 else None
        if shape[2] in _CHANNEL_COUNTS and min(shape[:2]) >= _SMALLEST_SIDE:
            return "last"
        return "first" if shape[0] in _CHANNEL_COUNTS and min(shape[1:]) >= _SMALLEST_SIDE else None


def _channels_last(column: Array, layout: str | None) -> Array:
    if layout == "none":
        return column[..., None]
    return np.moveaxis(column, 1, 3) if layout == "first" else column


def _resample(images: Array, down: Array, across: Array) -> Array:
    """Read each pixel from the nearest one to `(n, height, width)` positions, repeating edges."""
    count, height, width, _ = images.shape
    down = np.rint(down).astype(int).clip(0, height - 1)
    across = np.rint(across).astype(int).clip(0, width - 1)
    return np.asarray(images[np.arange(count)[:, None, None], down, across])


class Warp(ImageMutator):
    """Shifts or rotates an image."""

    shift: float = Field(0.15, ge=0, le=1)
    """The largest shift, as a share of the side."""
    degrees: float = Field(20, ge=0, le=180)
    """The largest rotation."""

    def _change(self, images: Array, limits: Range, rng: np.random.Generator) -> Array:
        count, height, width, _ = images.shape
        rotates = rng.random((count, 1, 1)) < 0.5
        angle, rise, slide = rng.uniform(-1, 1, (3, count, 1, 1))
        angle = np.radians(self.degrees * angle) * rotates
        middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
        y, x = np.arange(height)[:, None] - middle_y, np.arange(width) - middle_x
        down = y * np.cos(angle) - x * np.sin(angle) + ~rotates * rise * self.shift * height
        across = y * np.sin(angle) + x * np.cos(angle) + ~rotates * slide * self.shift * width
        return _resample(images, down + middle_y, across + middle_x)


class Tone(ImageMutator):
    """Changes an image's brightness or contrast."""

    brightness: float = Field(0.3, ge=0, le=1)
    """The largest change, as a share of the range."""
    contrast: float = Field(3, ge=1, allow_inf_nan=False)
    """The largest factor, up or down."""

    def _change(self, images: Array, limits: Range, rng: np.random.Generator) -> Array:
        amount = per_row(rng.uniform(-1, 1, len(images)), images)
        mean = images.mean(axis=(1, 2, 3), keepdims=True)
        brighter = images + amount * self.brightness * (limits.high - limits.low)
        starker = mean + (images - mean) * self.contrast**amount
        return np.where(chance(0.5, images, rng), brighter, starker)


class Blur(ImageMutator):
    """Blurs an image."""

    def _change(self, images: Array, limits: Range, rng: np.random.Generator) -> Array:
        blurred = images
        for _ in range(rng.integers(1, 4)):
            padded = np.pad(blurred, [(0, 0), (1, 1), (1, 1), (0, 0)], mode="edge")
            rows = (padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]) / 4
            blurred = (rows[:, :, :-2] + 2 * rows[:, :, 1:-1] + rows[:, :, 2:]) / 4
        strength = per_row(rng.uniform(0.2, 1, len(images)), images)
        return np.asarray(images + strength * (blurred - images))


class Patch(ImageMutator):
    """Covers a rectangle with one colour, or with another part of the image."""

    size: float = Field(0.5, gt=0, le=1)
    """The longest side, as a share of the image's."""

    def _change(self, images: Array, limits: Range, rng: np.random.Generator) -> Array:
        count, height, width, channels = images.shape
        inside, sources = np.ones((count, 1, 1), bool), []
        for index, side in ((np.arange(height)[:, None], height), (np.arange(width), width)):
            length = rng.integers(1, max(1, int(self.size * side)) + 1, (count, 1, 1))
            start, source = rng.integers(side - length + 1), rng.integers(side - length + 1)
            inside = inside & (index >= start) & (index < start + length)
            sources.append(index - start + source)
        shade = rng.uniform(-0.5, 1.5, (count, 1, 1, channels)).clip(0, 1)
        colour = limits.low + shade * (limits.high - limits.low)
        cover = np.where(chance(0.5, images, rng), colour, _resample(images, *sources))
        return np.where(inside[..., None], cover, images)
