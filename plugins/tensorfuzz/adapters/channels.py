"""Moves an image's channels to the end at which a model takes them, and back in its outputs."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, ConfigError, InputSpec, ModelInfo, Plugin, hookimpl

Shape = tuple[int, ...]
_CHANNEL_COUNTS = (1, 3, 4)
# The transposition of a batch that moves its channels to each end, and the one that undoes it.
_MOVE = {"first": (0, 3, 1, 2), "last": (0, 2, 3, 1)}
_UNDO = {"first": _MOVE["last"], "last": _MOVE["first"]}


class Channels(Plugin):
    """Moves an image's channels to where the model takes them, and back in images that it gives."""

    _model: ModelInfo = PrivateAttr()
    _title: str = PrivateAttr()
    _wanted: str | None = None
    _note: Callable[[str], None] = PrivateAttr()
    _orders: dict[str, str | None] = PrivateAttr(default_factory=dict)
    """Settled on the first rows, since a later one may be too small to show its channels."""
    _moves: dict[str, str] = PrivateAttr(default_factory=dict)
    """For each input whose channels are moved, where to."""
    _sides: Shape = ()
    """The height and width of the images that are moved."""
    _images: dict[str, str | None] = PrivateAttr(default_factory=dict)
    """For each output of three axes: where the model has its channels, if it is an image."""

    @hookimpl
    def describe(self, model: ModelInfo, options: Mapping[str, Any]) -> ModelInfo:
        return replace(model, channels=options["channels"] or model.channels)

    @hookimpl
    def attach(
        self, model: ModelInfo, title: str, options: Mapping[str, Any], note: Callable[[str], None]
    ) -> None:
        self._model, self._title, self._note = model, title, note
        self._wanted = options["channels"]

    @hookimpl
    def feed(self, inputs: Arrays) -> Arrays:
        fed = dict(inputs)
        for name, column in inputs.items():
            if order := self._order(name, column.shape[1:]):
                self._moves[name] = order
                self._sides = column.shape[1:3] if order == "first" else column.shape[2:]
                fed[name] = np.ascontiguousarray(column.transpose(_MOVE[order]))
        return fed

    @hookimpl
    def fed_axes(self, name: str, shape: Shape) -> list[int] | None:
        order = self._order(name, shape)
        return [axis - 1 for axis in _UNDO[order][1:]] if order else None

    @hookimpl
    def read(self, outputs: Arrays) -> Arrays:
        if not self._moves:
            return outputs
        return {name: self._moved_back(name, output) for name, output in outputs.items()}

    @hookimpl
    def output_weights(self, weights: Arrays) -> Arrays:
        return {
            name: each.transpose(_MOVE[order]) if (order := self._images.get(name)) else each
            for name, each in weights.items()
        }

    @hookimpl
    def input_gradients(self, gradients: Arrays) -> Arrays:
        return {
            name: each.transpose(_UNDO[order]) if (order := self._moves.get(name)) else each
            for name, each in gradients.items()
        }

    def _order(self, name: str, row: Shape) -> str | None:
        """Return the end to which an input's channels must move, if any."""
        if name not in self._orders:
            spec = (self._model.inputs or {}).get(name) or InputSpec()
            if self._wanted and len(row) == 3:
                self._orders[name] = self._as_the_user_says(row, spec, self._wanted)
            else:
                self._orders[name] = order = order_that_fits(row, spec)
                if order:
                    self._note(
                        f"{self._title} takes {name!r} with channels {order}, so they are moved."
                    )
        return self._orders[name]

    def _as_the_user_says(self, row: Shape, spec: InputSpec, wanted: str) -> str | None:
        if not fits(row, spec):
            return wanted
        moved = tuple(row[axis - 1] for axis in _MOVE[wanted][1:])
        if moved == row or not fits(moved, spec):
            return None
        if (found := _channels_of(row)) is None:
            raise ConfigError(
                f"{self._title} has channels = {wanted!r}, but rows of shape {row} do not show "
                "where their own channels are. If they are in that order already, leave `channels` "
                "out. If not, move them in `preprocess`."
            )
        return None if found == wanted else wanted

    def _moved_back(self, name: str, output: Array) -> Array:
        """An output is an image if its sides follow the input's: scaled alike, or cropped alike."""
        if output.ndim != 4:
            return output
        if name not in self._images:
            order, (height, width) = next(iter(self._moves.values())), self._sides
            tall, wide = output.shape[2:] if order == "first" else output.shape[1:3]
            is_scaled = abs(tall * width - wide * height) < max(height, width)
            is_cropped = height - tall == width - wide
            self._images[name] = order if is_scaled or is_cropped else None
        return output.transpose(_UNDO[end]) if (end := self._images[name]) else output


def fits(row: Shape, spec: InputSpec) -> bool:
    return spec.shape is None or (
        len(row) == len(spec.shape)
        and all(size in (None, actual) for size, actual in zip(spec.shape, row, strict=True))
    )


def order_that_fits(row: Shape, spec: InputSpec) -> str | None:
    """Return where an image's channels must move to, if it fits the input only then."""
    if len(row) != 3 or fits(row, spec):
        return None
    if row[2] in _CHANNEL_COUNTS and fits((row[2], *row[:2]), spec):
        return "first"
    return "last" if row[0] in _CHANNEL_COUNTS and fits((*row[1:], row[0]), spec) else None


def _channels_of(row: Shape) -> str | None:
    """Return the end of an image's shape that holds its channels, if only one can."""
    ends = [end for end, at in (("first", 0), ("last", 2)) if row[at] in _CHANNEL_COUNTS]
    if len(ends) == 2:  # Then only a square tells.
        ends = [end for end, at in (("first", 2), ("last", 0)) if row[at] == row[1]]
    return ends[0] if len(ends) == 1 else None
