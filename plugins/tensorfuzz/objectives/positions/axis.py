"""One axis of positions, in the columns and the outputs that have it."""

from collections.abc import Mapping

import numpy as np

from tensorfuzz import Array, Arrays, Context
from tensorfuzz._outputs import choose_outputs, take
from tensorfuzz._text import ATTENTION_MASK
from tensorfuzz.objectives.experiments import row_digests
from tensorfuzz.sdk import row_count

_Names = str | tuple[str, ...] | None


def places_named(context: Context, axis: str) -> dict[str, int]:
    """Return the columns that have an axis of this name, and where it is in their rows."""
    places = {}
    for name, column in context.columns.items():
        limits = context.inputs.get(name) or (context.inputs.get("*") if column.mutated else None)
        varying = [each and each.name for each in column.axes]
        for names in (varying, list(limits.shape or ()) if limits else []):
            if axis in names:
                places[name] = names.index(axis)
    return places


class PositionAxis:
    def __init__(self, context: Context, columns: Mapping[str, int], wanted: _Names = None) -> None:
        """`columns` gives the axis in a row of each, and `wanted` may name the outputs."""
        assert context.handle
        self._context, self.handle, self.columns = context, context.handle, dict(columns)
        self.lengths = {
            limits.lengths
            for n, limits in context.inputs.items()
            if n in columns and limits.lengths
        }
        first = next(iter(columns))
        for name, column in context.columns.items():
            if name.endswith(ATTENTION_MASK) and column.shape == (self._widest(first),):
                self.columns.setdefault(name, 0)
        self.outputs: dict[str, tuple[int, ...]] = {}
        """For each output that is compared: its axes that have one entry for each position."""
        self.resampled: set[str] = set()
        """The outputs that grow with the axis, but not by one entry for each position."""
        self._find_outputs(wanted)

    def size(self, rows: Arrays) -> int:
        name, axis = next(iter(self.columns.items()))
        return int(rows[name].shape[1 + axis])

    def real(self, rows: Arrays) -> Array:
        """Return `(n, size)` booleans, which are false in the padding."""
        is_real = np.ones((row_count(rows), self.size(rows)), bool)
        for name in self.lengths:
            is_real &= np.arange(self.size(rows)) < rows[name].reshape(-1, 1)
        for name in (each for each in self.columns if each.endswith(ATTENTION_MASK)):
            is_real &= rows[name] != 0
        return is_real

    def resized(self, rows: Arrays, size: int) -> Arrays:
        at = np.arange(size) % self.size(rows)
        cut = {name: rows[name].take(at, 1 + axis) for name, axis in self.columns.items()}
        lengths = {n: np.minimum(rows[n], size).astype(rows[n].dtype) for n in self.lengths}
        return {**rows, **cut, **lengths}

    def refilled(self, rows: Arrays, names: list[str], is_kept: Array) -> Arrays:
        """Put other values where `is_kept` is false. They come from a seed, so they are valid."""
        digests, changed = row_digests(rows), {}
        for name in names:
            seeds, axis = self._context.seeds[name], 1 + self.columns[name]
            others = np.roll(seeds[digests % len(seeds)], 1, axis)
            for at, side in enumerate(rows[name].shape[1:], 1):
                others = others.take(np.arange(side), at, mode="wrap")
            changed[name] = np.where(spread(is_kept, axis, others.ndim), rows[name], others)
        return {**rows, **changed}

    def run(self, rows: Arrays) -> Arrays | None:
        """Return None if the model refuses these rows, which are not the search's own."""
        try:
            return self.handle.predict(rows)
        except Exception:
            return None

    def _widest(self, name: str) -> int:
        return self._context.columns[name].shape[self.columns[name]]

    def _find_outputs(self, wanted: _Names) -> None:
        """Another size shows which axes follow. Failing that, their size alone has to."""
        context, (first, axis) = self._context, next(iter(self.columns.items()))
        names = choose_outputs(wanted, context, "objectives.causality.outputs", "biuf")
        if not wanted and set(names) <= set(context.model.summaries):
            names = [n for n, o in context.seed_outputs.items() if o.dtype.kind in "biuf"]
        names = [n for n in names if wanted or not n.startswith("gradient/")]
        # Rounding may flip a label, so scores tell more.
        floats = [name for name in names if context.seed_outputs[name].dtype.kind == "f"]
        seed = take(context.seeds, [0])
        size, usual = self.size(seed), self.run(seed) or context.seed_outputs
        varying = context.columns[first].axes
        step = own.step if varying and (own := varying[axis]) else 1
        sizes = [each for each in (size // 2 // step * step, size - step, size + step) if each > 1]
        others = [(n, found) for n in sizes if (found := self.run(self.resized(seed, n)))]
        for name in names if wanted else floats or names:
            sides = usual[name].shape[1:]
            axes = [at for at, side in enumerate(sides) if side == size]
            axes = [at for at in axes if all(o[name].shape[1 + at] == n for n, o in others)]
            if not others and len(axes) > 1:
                axes = [axis] if axis in axes else axes[:1]
            self.outputs[name] = tuple(axes)
            if not axes and any(o[name].shape[1:] != sides for _, o in others):
                self.resampled.add(name)


def spread(mask: Array, axis: int, rank: int) -> Array:
    """Shape `(n, size)` so that it broadcasts along this axis of a batch."""
    return np.expand_dims(mask, tuple(at for at in range(1, rank) if at != axis))
