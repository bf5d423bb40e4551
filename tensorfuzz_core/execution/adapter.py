"""Stands between the run's columns and one model: processing, channel order and output names."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tensorfuzz_core.execution.binding import (
    bind,
    channel_order_that_fits,
    channels_of,
    fits,
    needs_an_axis,
)
from tensorfuzz_core.host.adaptation import Adaptation
from tensorfuzz_core.spec.arrays import Array, Arrays, as_column, frozen, row_count
from tensorfuzz_core.spec.descriptions import InputSpec, ModelInfo, Processor
from tensorfuzz_core.spec.errors import ConfigError, suggest
from tensorfuzz_core.spec.shapes import Shape

_T = TypeVar("_T")
_MOVES = {"first": (0, 3, 1, 2), "last": (0, 2, 3, 1)}
_UNDO = {"first": "last", "last": "first"}


class Adapter:
    def __init__(
        self,
        wanted: Adaptation,
        own: ModelInfo,
        title: str,
        note: Callable[[str], None],
        processor: Processor | None = None,
    ) -> None:
        self._wanted, self._own, self._title, self._note = wanted, own, title, note
        self.info = replace(own, channels=wanted.channels or own.channels)
        """The model as the rest of the engine sees it."""
        if wanted.postprocess:  # Then every output is the user's own.
            self.info = own = replace(self.info, summaries=(), optional_outputs=())
        self._binding: dict[str, str] | None = None
        self.processor = processor
        self._orders: dict[str, str | None] = {}
        """Settled on the first rows, since a later one may be too small to show its channels."""
        self._moves: dict[str, str] = {}
        """For each input whose channels are moved, where to."""
        self._seen_outputs: set[str] = set()
        self._images: dict[str, str] = {}
        """The outputs whose channels are moved back, and where the model has them."""
        self._sides: Shape = ()
        """The height and width of the images that are moved."""
        self._positional: list[str] = []
        self.passes_gradients = wanted.postprocess is None and processor is None
        self._postprocess_wants_inputs = (
            wanted.postprocess is not None
            and "inputs" in inspect.signature(wanted.postprocess).parameters
        )
        if wanted.preprocess is not None:
            self.info = replace(self.info, inputs=self._parameters(wanted.preprocess))
        elif processor:
            terms = ("inputs", "channels", "max_length", "sample_rate")
            self.info = replace(own, **{key: getattr(processor.takes, key) for key in terms})

    @property
    def for_seeds(self) -> ModelInfo:
        """What to fit seeds to. Preprocessing of one array tends to keep its shape."""
        own, taken = list((self._own.inputs or {}).values()), self.info.inputs or {}
        if self._wanted.preprocess is None or not len(own) == len(taken) == 1:
            return self.info
        return replace(self.info, inputs=dict.fromkeys(taken, InputSpec(shape=own[0].shape)))

    def inputs(self, columns: Arrays) -> Arrays:
        fed = dict(self._preprocessed(columns))
        for name, column in fed.items():
            if needs_an_axis(column.shape[1:], self._spec(name)):
                fed[name] = column[:, None]
            elif order := self._order(name, column.shape[1:]):
                self._moves[name] = order
                self._sides = column.shape[1:3] if order == "first" else column.shape[2:]
                fed[name] = np.ascontiguousarray(column.transpose(_MOVES[order]))
        return frozen(fed)

    def axis_names(self, name: str, row: Shape) -> tuple[str | None, ...]:
        """Return the model's own names for the axes of the column that feeds an input."""
        spec = (self.info.inputs or {}).get(name) or InputSpec()
        return self._in_columns_order(spec.axes, name, row)

    def declared_sizes(self, name: str, row: Shape) -> tuple[int | None, ...]:
        """Likewise for their sizes, if it declares any. None stands for a free one."""
        spec = (self.info.inputs or {}).get(name) or InputSpec()
        return () if spec.is_resized else self._in_columns_order(spec.shape or (), name, row)

    def _in_columns_order(self, axes: tuple[_T, ...], name: str, row: Shape) -> tuple[_T, ...]:
        if len(axes) != len(row):
            return ()
        order = self._order(name, row) if axes else None
        return tuple(axes[axis - 1] for axis in _MOVES[_UNDO[order]][1:]) if order else axes

    def postprocessed(
        self, named: Mapping[str, Any], inputs: Arrays, layers: tuple[str, ...]
    ) -> Mapping[str, Any]:
        if self._wanted.postprocess is None:
            return named
        extras = {"inputs": inputs} if self._postprocess_wants_inputs else {}
        added = {name: named[name] for name in self._own.diagnostics if name in named}
        made = self._wanted.postprocess(
            {n: v for n, v in named.items() if n not in added}, **extras
        )
        made = made if isinstance(made, Mapping) else {"output": made}
        return {name: named[name] for name in layers} | dict(made) | added

    def outputs(self, given: Arrays) -> Arrays:
        names = {old: new for new, old in (self._wanted.outputs or {}).items()}
        if missing := [old for old in names if old not in given]:
            hint = suggest(missing[0], given)
            raise ConfigError(f"{self._title} has no output {missing[0]!r} to rename. {hint}")
        renamed = {names.get(n, n): self._as_image(n, o) for n, o in given.items()}
        if len(renamed) < len(given):
            raise ConfigError(f"{self._title} would have two outputs of one name.")
        return renamed

    def own_name(self, output: str) -> str:
        return (self._wanted.outputs or {}).get(output, output)

    def weights(self, by_output: Arrays) -> Arrays:
        """Undo `outputs`, for the weights of a gradient."""
        weights = {self.own_name(name): each for name, each in by_output.items()}
        return {
            n: w.transpose(_MOVES[self._images[n]]) if n in self._images else w
            for n, w in weights.items()
        }

    def slopes(self, columns: Arrays, by_input: Arrays) -> Arrays | None:
        """Carry a gradient from the model's inputs back to the columns."""
        slopes = {
            name: slope.transpose(_MOVES[_UNDO[self._moves[name]]])
            if name in self._moves
            else slope
            for name, slope in by_input.items()
        }
        if self._wanted.preprocess is None:
            return {name: slope.reshape(columns[name].shape) for name, slope in slopes.items()}
        # Right for scaling and normalising. Otherwise it is a poor hint, which harms no finding.
        carried, before = {}, self._preprocessed(columns)
        for name, slope in slopes.items():
            source = next(iter(columns)) if len(columns) == 1 else name
            column = columns.get(source)
            if column is not None and column.dtype.kind == "f" and column.shape == slope.shape:
                # Towards the middle, so that it stays a valid input.
                nudged = column + (column.mean() - column) * 0.01
                change = self._preprocessed({**columns, source: nudged})[name] - before[name]
                step = nudged - column
                carried[source] = slope * change / np.where(step == 0, 1, step)
        if not carried:
            self._note("Gradients cannot pass through a `preprocess` that changes the shape.")
        return carried or None

    def _parameters(self, function: Callable[..., Any]) -> dict[str, InputSpec]:
        try:
            every = list(inspect.signature(function).parameters.values())
        except ValueError:  # Some built-in functions have no signature.
            every = []
        named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._positional = [p.name for p in named if p.kind is p.POSITIONAL_ONLY]
        if not named:
            self._positional = ["input"]
            return {"input": InputSpec()}
        return {p.name: InputSpec(required=p.default is p.empty) for p in named}

    def _preprocessed(self, columns: Arrays) -> Arrays:
        if self._wanted.preprocess is None:
            return self.processor.process(columns) if self.processor else columns
        # Tokenisers take lists, and `x -= mean` is a normal thing for a function to do.
        given = {n: c.tolist() if c.dtype.kind == "T" else c.copy() for n, c in columns.items()}
        positional = [given.pop(name) for name in self._positional if name in given]
        result = self._wanted.preprocess(*positional, **given)
        named = result if isinstance(result, Mapping) else {next(iter(columns)): result}
        try:
            made = {name: as_column(value) for name, value in named.items()}
        except (TypeError, ValueError) as error:
            raise ConfigError(f"`preprocess` must return arrays: {error}") from error
        if any(column.shape[:1] != (row_count(columns),) for column in made.values()):
            raise ConfigError("`preprocess` must return one row for each row that it is given.")
        if self._binding is None:
            self._binding = bind(made, self._own, (), self._title, "results of `preprocess`")
        return {name: made[column] for name, column in self._binding.items()}

    def _spec(self, name: str) -> InputSpec:
        return (self._own.inputs or {}).get(name) or InputSpec()

    def _order(self, name: str, row: Shape) -> str | None:
        if name not in self._orders:
            self._orders[name] = self._order_for(name, row)
        return self._orders[name]

    def _order_for(self, name: str, row: Shape) -> str | None:
        spec = self._spec(name)
        order, wanted = channel_order_that_fits(row, spec), self._wanted.channels
        if not wanted or len(row) != 3:
            if order:
                self._note(
                    f"{self._title} takes {name!r} with channels {order}, so they are moved."
                )
            return order
        moved = tuple(row[axis - 1] for axis in _MOVES[wanted][1:])
        if not fits(row, spec) or not fits(moved, spec) or moved == row:
            return None if fits(row, spec) else wanted
        if (found := channels_of(row)) is None:
            raise ConfigError(
                f"{self._title} has channels = {wanted!r}, but rows of shape {row} do not show "
                "where their own channels are. If they are in that order already, leave `channels` "
                "out. If not, move them in `preprocess`."
            )
        return None if found == wanted else wanted

    def _as_image(self, name: str, array: Array) -> Array:
        """An output is an image if its sides follow the input's: scaled alike, or cropped alike."""
        if array.ndim != 4 or not self._moves:
            return array
        order, (height, width) = next(iter(self._moves.values())), self._sides
        turned = array.transpose(_MOVES[_UNDO[order]])
        tall, wide = array.shape[2:] if order == "first" else array.shape[1:3]
        follows = (
            abs(tall * width - wide * height) < max(height, width) or height - tall == width - wide
        )
        if follows and name not in self._seen_outputs:
            self._images[name] = order
        self._seen_outputs.add(name)
        return turned if name in self._images else array
