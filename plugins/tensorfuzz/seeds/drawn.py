"""Seeds drawn at random, for a run that is given none."""

import math
from collections.abc import Mapping

import numpy as np
from pydantic import PositiveInt, PrivateAttr

from tensorfuzz import Array, ConfigError, Context, InputSpec, ModelInfo, Plugin, Range, hookimpl
from tensorfuzz.seeds.size import check_size


class Drawn(Plugin):
    """Rows drawn uniformly from the range, in the shapes and types that the model declares."""

    count: PositiveInt = 16
    """How many rows to draw."""
    shape: tuple[PositiveInt, ...] | None = None
    """The shape of one row, for an input that the model leaves open."""

    _context: Context = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._context = context

    @hookimpl
    def load_seeds(self, model: ModelInfo, ranges: Mapping[str, Range]) -> dict[str, Array]:
        specs = {name: spec for name, spec in (model.inputs or {}).items() if spec.required}
        specs = specs or dict(list((model.inputs or {"input": InputSpec()}).items())[:1])
        if len(specs) == 1 and len(listed := ranges.keys() - {"*"}) == 1:
            specs = dict.fromkeys(listed, *specs.values())  # A lone column may have any name.
        seeds = {
            name: self._draw(name, spec, ranges.get(name) or ranges.get("*"))
            for name, spec in specs.items()
        }
        self._context.note(
            f"No seeds were given, so {self.count} were drawn uniformly from the range. "
            "Real inputs make better ones."
        )
        return seeds

    def _draw(self, name: str, spec: InputSpec, span: Range | None) -> Array:
        problem = f"There are no seeds, and none can be drawn for {name!r}"
        dtype = np.dtype(np.float32) if spec.dtype is None else spec.dtype
        if dtype.kind in "TUSO":
            raise ConfigError(f"{problem}, which is text. Give a few lines as seeds.")
        is_open = spec.shape is None or None in spec.shape
        if is_open and self.shape is None:
            raise ConfigError(
                f"{problem}: the model leaves its shape open. "
                'Give seeds, or set seeds = {use = "drawn", shape = [...]}.'
            )
        if span is None and dtype.kind != "b":
            raise ConfigError(f"{problem} without a range. Give seeds or a range.")
        shape = (self.count, *(size or 1 for size in (self.shape if is_open else spec.shape) or ()))
        check_size("Drawn seeds", self.count, math.prod(shape) * dtype.itemsize)
        try:
            low, high = (np.broadcast_to(end, shape) for end in span or (0, 1))
        except ValueError as error:
            raise ConfigError(
                f"{problem}: its range does not fit the shape {shape[1:]}."
            ) from error
        share = self._context.rng.random(shape)
        if dtype.kind in "biu":
            low, high = np.ceil(low), np.floor(high)
            return np.asarray(np.floor(low + share * (high - low + 1)), dtype)
        return np.asarray(low * (1 - share) + high * share, dtype)
