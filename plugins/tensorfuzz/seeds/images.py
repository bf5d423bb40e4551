"""Seeds from image files, fitted to the model's input."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt, PrivateAttr

from tensorfuzz import Array, ConfigError, Context, InputSpec, ModelInfo, Plugin, Range, hookimpl
from tensorfuzz.seeds import pictures
from tensorfuzz.seeds.finding import find
from tensorfuzz.seeds.labels import LABEL, class_numbers, listing
from tensorfuzz.seeds.size import check_size

_COLORS = {"grey": 1, "rgb": 3, "rgba": 4}
_ORDERS = {"first": ", channels first", "last": "", "none": "", "flat": ", flattened"}


@dataclass(frozen=True)
class _Layout:
    size: tuple[int, int]
    channels: int
    order: str

    def arrange(self, images: Array) -> Array:
        """Take a batch with channels last into this layout."""
        if self.order == "first":
            return images.transpose(0, 3, 1, 2)
        if self.order == "flat":
            return images.reshape(len(images), -1)
        return images[..., 0] if self.order == "none" else images


class Images(Plugin):
    """Images from a folder or a glob. Class subfolders become the column `label`."""

    path: Path
    size: tuple[PositiveInt, PositiveInt] | None = None
    """Height and width. Default: the model's, or else the commonest among the files."""
    colors: Literal["grey", "rgb", "rgba"] | None = None
    """"grey", "rgb" or "rgba". Default: the model's, or else grey if every file is."""
    fit: Literal["crop", "stretch", "keep"] = "crop"
    """What becomes of an image of another size: "crop" to the centre, "stretch", or "keep" it."""
    mean: float | list[float] | None = None
    """Subtracted from pixels in [0, 1]: one number, or one for each channel."""
    std: PositiveFloat | list[PositiveFloat] | None = None
    """What they are then divided by."""
    count: PositiveInt | None = None
    """Take only this many, spread evenly over the files."""

    _note: Callable[[str], None] = PrivateAttr()
    _files: list[Path] = PrivateAttr()
    _labels: dict[str, Array] = PrivateAttr()
    _limits: dict[str, Any] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        root, files, others = find(self.path, pictures.SUFFIXES)
        strays = listing([repr(str(each.relative_to(root))) for each in others], 3)
        if not files:
            hint = f" It has only {strays}." if others else ""
            raise ConfigError(f"{self.path} has no PNG, JPEG, BMP, GIF, TIFF or WebP image.{hint}")
        if others:
            context.note(f"Skipped as not images: {strays}.")
        chosen = np.linspace(0, len(files) - 1, min(self.count or len(files), len(files)))
        rows = chosen.round().astype(int)
        check_size(self.path, len(rows), remedy="Set the seeds' `count`.")
        self._note, self._files, self._labels = context.note, [files[row] for row in rows], {}
        places = [each.relative_to(root).parts for each in files]
        if all(len(parts) > 1 for parts in places):
            names = [parts[0] for parts in places]
            self._labels = {LABEL: class_numbers(names, "the subfolders", context.note)[rows]}
        elif any(len(parts) > 1 for parts in places):
            context.note("Some images are in no subfolder, so subfolders are not taken as labels.")

    @hookimpl
    def load_seeds(self, model: ModelInfo, ranges: Mapping[str, Range]) -> dict[str, Any]:
        specs = [spec for name, spec in (model.inputs or {}).items() if name != LABEL]
        spec = max(specs, key=lambda each: len(each.shape or ()), default=InputSpec())
        layout = self._layout(spec, model.channels)
        sizes = [
            pictures.describe(f)[0] if self.fit == "keep" else layout.size for f in self._files
        ]
        values = len(sizes) * math.prod(np.max(sizes, axis=0).tolist()) * layout.channels
        check_size(
            self.path, size=4 * values, remedy="Set the seeds' `count`, or a smaller `size`."
        )
        crop = self.fit == "crop"
        pixels = [
            pictures.read(f, size, layout.channels, crop)
            for f, size in zip(self._files, sizes, strict=True)
        ]
        whole = spec.dtype is not None and spec.dtype.kind in "iu"
        given = next((v for name, v in ranges.items() if name not in ("*", LABEL)), ranges.get("*"))
        (black, white), scaling = self._scale(layout, given, whole)
        try:
            images = [
                (black + (white - black) * (layout.arrange(each[None]) / 255))[0] for each in pixels
            ]
        except ValueError as error:
            raise ConfigError(f"The range does not fit the images' shape: {error}") from error
        colors = next(name for name, count in _COLORS.items() if count == layout.channels)
        height, width = layout.size
        fitted = f"{'cropped' if crop else 'stretched'} where needed to {height}x{width}"
        size = "each in its own size," if self.fit == "keep" else fitted
        self._note(f"Images: {len(pixels):,}, {size} {colors}{_ORDERS[layout.order]}. {scaling}")
        self._limits = {"range": (black, white), "levels": 256}
        rows = [np.rint(n).astype(spec.dtype) if whole else n.astype(np.float32) for n in images]
        return {"*": rows, **self._labels}

    @hookimpl
    def limits(self) -> dict[str, Any]:
        return {"*": self._limits}

    def _scale(self, layout: _Layout, given: Range | None, whole: bool) -> tuple[Range, str]:
        """Return the values of black and white, and the words that tell the user of them."""
        if self.mean is None and self.std is None:
            ends = given or Range(0, 255 if whole else 1)
            advice = "" if given else " If the model expects otherwise, set the range."
            return ends, f"Black is {np.min(ends.low):g} and white {np.max(ends.high):g}.{advice}"
        if given:
            raise ConfigError("The seeds' `mean` and `std` set the range, so leave the range out.")
        mean, std = np.ravel(self.mean or 0.0), np.ravel(self.std or 1.0)
        if not {len(mean), len(std)} <= {1, layout.channels}:
            raise ConfigError(
                f"`mean` and `std` take 1 number, or {layout.channels}: a channel each."
            )
        size = layout.size if layout.order == "flat" else (1, 1)
        blank = np.zeros((1, *size, layout.channels))
        ends = Range(*(layout.arrange((blank + end - mean) / std)[0] for end in (0, 1)))
        words = f"Pixels in [0, 1] are normalised by mean {mean.tolist()} and std {std.tolist()}."
        return ends, f"{words} max_change is in the normalised units."

    def _layout(self, spec: InputSpec, wanted_order: str | None) -> _Layout:
        shape = (None, None, None) if spec.shape is None else spec.shape
        if len(shape) == 3:
            order = self._channel_order(shape, wanted_order)
            channels, height, width = shape if order == "first" else (shape[2], *shape[:2])
        elif len(shape) == 2:
            order, channels, (height, width) = "none", 1, shape
        elif len(shape) == 1:
            order, channels = "flat", _COLORS[self.colors or "grey"]
            side = math.isqrt((shape[0] or 0) // channels)
            height = width = side if side * side * channels == shape[0] else None
        else:
            channels = 0
        if channels not in (None, *_COLORS.values()):
            raise ConfigError(f"The model takes rows shaped {spec.shape}, which is not an image.")
        channels = _COLORS[self.colors] if self.colors else channels
        height, width = self.size or (height, width)
        if not (height and width and channels):
            sizes, coloured = zip(*map(pictures.describe, self._files), strict=True)
            usual = Counter(sizes).most_common(1)[0][0]
            height, width = height or usual[0], width or usual[1]
            channels = channels or (3 if any(coloured) else 1)
        return _Layout((height, width), channels, order)

    def _channel_order(self, shape: tuple[int | None, ...], wanted: str | None) -> str:
        """Return which end of a shape with three axes holds the channels."""
        ends = {"last": shape[2], "first": shape[0]}
        counts = [_COLORS[self.colors]] if self.colors else _COLORS.values()
        if wanted and ends[wanted] in (None, *counts):
            return wanted
        possible = [order for order, count in ends.items() if count in counts]
        if len(possible) < 2:
            return possible[0] if possible else "last"
        sizes = {self.size} if self.size else {pictures.describe(each)[0] for each in self._files}
        if (shape[1:] in sizes) != (shape[:2] in sizes):
            return "first" if shape[1:] in sizes else "last"
        raise ConfigError(
            f"The model takes rows shaped {shape}, whose first or last axis could be the channels. "
            'Set the model\'s `channels` to "first" or "last".'
        )
