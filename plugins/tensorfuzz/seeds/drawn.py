"""Seeds drawn at random, for a run that is given none."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt, PrivateAttr

from tensorfuzz import (
    Array,
    ConfigError,
    Context,
    InputConfig,
    InputSpec,
    ModelInfo,
    Plugin,
    Range,
    hookimpl,
)
from tensorfuzz.domains.named import NamedDomain
from tensorfuzz.seeds.size import check_size

_Type = Literal["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"]
# The size of an axis that has a name. Above 1, so that it is not taken for a broadcast.
_NAMED_SIZE = 4
# Where a range cuts into a domain, only some draws can be brought inside both.
_MOST_DRAWS = 20


class Drawn(Plugin):
    """Rows drawn from each input's range or domain, in its `shape` or else the model's."""

    count: PositiveInt = 16
    """How many rows to draw."""
    shape: tuple[PositiveInt, ...] | None = None
    """The shape of one row, for an input that has none."""
    dtype: _Type | dict[str, _Type] = "float32"
    """The type of the inputs for which the model declares none, or a table of types by input."""

    _context: Context = PrivateAttr()
    _names: list[str] = PrivateAttr(default_factory=list)

    @hookimpl
    def setup(self, context: Context) -> None:
        self._context = context

    @hookimpl
    def load_seeds(
        self, model: ModelInfo, inputs: Mapping[str, InputConfig], axes: Mapping[str, Any]
    ) -> dict[str, Array]:
        specs = _columns(model, [name for name in inputs if name != "*"])
        if isinstance(self.dtype, dict) and (unknown := self.dtype.keys() - specs.keys()):
            raise ConfigError(f"seeds.dtype has {min(unknown)!r}, but the inputs are {[*specs]}.")
        seeds = {}
        for name, spec in specs.items():
            limits = inputs.get(name) or inputs.get("*") or InputConfig()
            if not (limits.range or limits.domain or limits.choices) and "*" in inputs:
                limits = limits.model_copy(update={"range": inputs["*"].range})
            seeds[name] = self._draw(name, spec, limits, axes)
        self._names = list(seeds)
        self._context.note(
            f"No seeds were given, so {self.count} were drawn at random. "
            "For a trained model, real inputs make better ones."
        )
        return seeds

    @hookimpl
    def limits(self) -> dict[str, dict[str, bool]]:
        return {name: {"drawn": True} for name in self._names}

    def _draw(
        self, name: str, spec: InputSpec, limits: InputConfig, axes: Mapping[str, Any]
    ) -> Array:
        problem = f"There are no seeds, and none can be drawn for {name!r}"
        own_type = self.dtype.get(name, "float32") if isinstance(self.dtype, dict) else self.dtype
        dtype = np.dtype(own_type) if spec.dtype is None else spec.dtype
        if dtype.kind in "TUSO" or any(isinstance(each, str) for each in limits.choices or ()):
            raise ConfigError(f"{problem}, which is text. Give a few lines as seeds.")
        if (row := self._row_shape(spec, limits, axes)) is None:
            raise ConfigError(
                f"{problem}: the model leaves its shape open. Give seeds, or set "
                f"inputs.{name}.shape. That of a single number is []."
            )
        shape = (self.count, *row)
        check_size("Drawn seeds", self.count, math.prod(shape) * dtype.itemsize)
        if limits.choices:
            return np.asarray(self._context.rng.choice(limits.choices, shape), dtype)
        domain = NamedDomain(name, limits.domain) if limits.domain else None
        span = limits.range or (domain and domain.usual_range())
        if span is None and dtype.kind != "b":
            raise ConfigError(f"{problem} without a range. Give seeds, a range or a domain.")
        try:
            span = Range(*(np.broadcast_to(end, shape) for end in span or (0, 1)))
        except ValueError as error:
            raise ConfigError(f"{problem}: its range does not fit the shape {row}.") from error
        if domain is None:
            return self._uniform(span, dtype, limits)
        found = np.empty((0, *row), dtype)
        for _ in range(_MOST_DRAWS):
            start = self._uniform(span, dtype, limits)
            rows, is_valid = domain.within(start, lambda each: np.clip(each, *span).astype(dtype))
            if len(found := np.concatenate([found, rows[is_valid]])) >= self.count:
                return found[: self.count]
        raise ConfigError(f"{problem}: too little of its domain lies in its range.")

    def _row_shape(
        self, spec: InputSpec, limits: InputConfig, axes: Mapping[str, Any]
    ) -> tuple[int, ...] | None:
        if limits.shape is not None:
            return tuple(_size(each, axes) for each in limits.shape)
        if spec.shape is None or None in spec.shape:
            return self.shape
        return tuple(size or 1 for size in spec.shape)

    def _uniform(self, span: Range, dtype: np.dtype[Any], limits: InputConfig) -> Array:
        (low, high), share = span, self._context.rng.random(np.shape(span.low))
        whole = np.floor(np.ceil(low) + share * (np.floor(high) - np.ceil(low) + 1))
        if dtype.kind in "biu" or limits.whole is True:
            return np.asarray(whole, dtype)
        values = np.asarray(low * (1 - share) + high * share)
        if limits.whole and values.ndim > 1:
            values = np.where(np.isin(np.arange(values.shape[-1]), limits.whole), whole, values)
        return values.astype(dtype)


def _columns(model: ModelInfo, listed: list[str]) -> dict[str, InputSpec]:
    """Return those that the model needs, and any others that the user lists."""
    if model.inputs is None:
        return dict.fromkeys(listed or ["input"], InputSpec())
    specs = {n: spec for n, spec in model.inputs.items() if spec.required or n in listed}
    specs = specs or dict(list((model.inputs or {"input": InputSpec()}).items())[:1])
    if len(specs) == len(listed) == 1 and listed[0] not in model.inputs:
        return dict.fromkeys(listed, *specs.values())  # A lone column may have any name.
    for name in (each for each in listed if each not in specs):
        raise ConfigError(f"inputs.{name}: the model's inputs are {list(model.inputs)}.")
    return specs


def _size(axis: int | str, stated: Mapping[str, Any]) -> int:
    if isinstance(axis, int):
        return axis
    if axis not in stated:
        return _NAMED_SIZE
    low, high = stated[axis].range
    sizes = range(low, high + 1, stated[axis].step)
    return next((size for size in sizes if size >= _NAMED_SIZE), sizes[-1])
