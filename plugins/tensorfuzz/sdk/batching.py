"""Finds out whether a function's results have a batch axis, and supplies one if they do not."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, ConfigError, Decision, Risk, TensorFuzzError, Trace
from tensorfuzz.sdk.detectors import list_outputs, twice
from tensorfuzz.sdk.vectorising import Vectoriser


def row_count(columns: Arrays) -> int:
    return len(next(iter(columns.values())))


def single_rows(columns: Arrays, count: int) -> Iterator[Arrays]:
    for row in range(count):
        yield {name: column[row : row + 1] for name, column in columns.items()}


def without_batch_axis(tensors: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Take it off these inputs, in any framework. The batch is one row, or copies of one."""
    return {name: each[0, ...] if name in names else each for name, each in tensors.items()}


def join_batches(batches: list[Arrays]) -> dict[str, Array]:
    """The error is not one of ours, so the engine goes on to find the row that is the odd one."""
    forms = [{n: _rank(o) for n, o in b.items()} for b in batches]
    if any(form != forms[0] for form in forms):
        raise ValueError("The model's outputs must have the same names and axes for every row.")
    return {name: _joined([each[name] for each in batches]) for name in batches[0]}


def _rank(output: Array) -> int:
    return 1 + np.ndim(output[0]) if output.dtype == object else output.ndim


def _joined(parts: list[Array]) -> Array:
    """Rows that differ in size become an array of rows."""
    if len({(part.shape[1:], part.dtype == object) for part in parts}) == 1:
        return np.concatenate(parts)
    return np.fromiter((row for part in parts for row in part), object)


def _join_risks(parts: list[Mapping[str, Risk]]) -> dict[str, Risk]:
    return {
        name: Risk(
            headroom=np.concatenate([part[name].headroom for part in parts]),
            reached=np.concatenate([part[name].reached for part in parts]),
            measure=risk.measure,
        )
        for name, risk in parts[0].items()
    }


def join_decisions(
    parts: Sequence[tuple[Any, Mapping[str, Decision]]], count: int
) -> dict[str, Decision]:
    """Each part is the positions of some rows, and the decisions that they came to."""
    widest: dict[str, Decision] = {}
    for name, each in (pair for _, decisions in parts for pair in decisions.items()):
        widest[name] = max(widest.get(name, each), each, key=lambda d: d.distances.shape[1])
    tables = {
        n: np.full((count, d.distances.shape[1]), np.inf, np.float32) for n, d in widest.items()
    }
    for rows, decisions in parts:
        for name, each in decisions.items():
            tables[name][rows, : each.distances.shape[1]] = each.distances
    return {name: replace(each, distances=tables[name]) for name, each in widest.items()}


def join_traces(parts: Sequence[Trace], sizes: Sequence[int], outputs: Arrays) -> Trace:
    """Give these outputs what was watched in stretches of their batch."""
    if len(parts) == 1:
        return replace(parts[0], outputs=outputs)
    spans = map(slice, accumulate([0, *sizes]), accumulate(sizes))
    decisions = list(zip(spans, (each.decisions for each in parts), strict=True))
    return Trace(
        outputs, _join_risks([p.risks for p in parts]), join_decisions(decisions, sum(sizes))
    )


class Batcher:
    """The first row always runs alone: in a batch of 10, a result of length 10 proves nothing."""

    def __init__(
        self,
        call: Callable[[Arrays], Arrays],
        note: Callable[[str], None],
        fixed_size: int | None = None,
        batched: bool = True,
        mapped: Callable[[Arrays], Arrays] | None = None,
    ) -> None:
        """`mapped` gives each of several rows a call to itself, all at once, as vmap does."""
        self._call, self._note, self._fixed_size = call, note, fixed_size
        self._row_shapes: dict[str, tuple[int, ...]] | None = None
        self._vectoriser = mapped and Vectoriser(mapped, self._alone, note)
        self.is_mapping = bool(mapped) and not batched
        self.one_at_a_time = self.takes_one_row = not (batched or mapped)
        """The first: its results have no batch axis. The second: nor can it be given a batch."""
        self._is_unbatched = not batched
        """No result has a batch axis, even if its first axis has size 1."""
        self._never_finite: set[str] = set()
        """The outputs that have held NaN or infinity for every row so far that ran alone."""

    def __call__(self, inputs: Arrays) -> Arrays:
        count = row_count(inputs)
        if self._fixed_size and self._fixed_size > 1:  # Then no row can run alone.
            return self._call(inputs)
        if self._row_shapes is None:
            first = self._learn(next(single_rows(inputs, 1)))
            rest = {name: column[1:] for name, column in inputs.items()}
            return first if count == 1 else join_batches([first, self(rest)])
        if count > 1 and self._vectoriser and self.is_mapping:
            if mapped := self._vectoriser(inputs, count):
                return mapped
            self.is_mapping = self._vectoriser.works
            self.one_at_a_time = not self.is_mapping
        elif count > 1 and not self.one_at_a_time:
            outputs = self._call(inputs)
            if self._has_batch_axis(outputs, count) and self._has_usual_axes(outputs):
                return outputs
        outputs = join_batches([self._alone(row) for row in single_rows(inputs, count)])
        if self._never_finite and count > 1 and not self.takes_one_row:
            self._check_for_statistics(self._tried(inputs) or {})
        if count > 1 and self._vectoriser and self._vectoriser.works and self.one_at_a_time:
            self.is_mapping = bool(self._vectoriser(inputs, count))
            self.one_at_a_time = not self.is_mapping
        return outputs

    def through(self, call: Callable[[Arrays], Arrays], inputs: Arrays) -> Arrays:
        """Call another rendering of the function, in the same batches."""
        other = copy.copy(self)
        other._call = call
        other._vectoriser, other._never_finite = None, set()
        other.one_at_a_time |= self.is_mapping
        return other(inputs)

    def slopes(self, gradient: Callable[..., Arrays | None], *batches: Arrays) -> Arrays | None:
        """Take a gradient of the inputs and their weights, in the same batches."""
        if not self.one_at_a_time:
            return gradient(*batches)
        rows = zip(*(single_rows(each, row_count(batches[0])) for each in batches), strict=True)
        slopes = [slope for row in rows if (slope := gradient(*row))]
        return join_batches(slopes) if slopes else None

    def _alone(self, row: Arrays) -> Arrays:
        outputs = self._as_batch(self._call(row))
        self._never_finite = {n for n in self._never_finite if not _is_finite(outputs.get(n))}
        return outputs

    def _check_for_statistics(self, together: Arrays) -> None:
        """A variance of one row is NaN, which says nothing about the function."""
        for name in sorted(self._never_finite & together.keys()):
            if _is_finite(together[name]):
                raise ConfigError(
                    f"The output {name!r} is finite for a batch, and never for one row alone, so "
                    "it is a statistic of the batch. Set the model's option batched = false, and "
                    "give each input the shape of a whole batch."
                )
        self._never_finite = set()

    def _learn(self, row: Arrays) -> Arrays:
        outputs = {name: output.copy() for name, output in self._call(row).items()}
        if self._is_unbatched:
            self._row_shapes = {name: output.shape for name, output in _example(outputs).items()}
            return self._as_batch(outputs)
        self._never_finite = {name for name, output in outputs.items() if not _is_finite(output)}
        shapes = {n: o.shape[1:] if o.shape[:1] == (1,) else o.shape for n, o in outputs.items()}
        lacks_an_axis = any(output.shape[:1] != (1,) for output in outputs.values())
        may_pair = not self._fixed_size
        if lists := list_outputs(row, outputs, self._tried, may_pair):
            shapes |= {name: outputs[name].shape for name in lists}
            self.one_at_a_time = self.takes_one_row = True
            self._note("The model gives a row for each detection, so it runs one image at a time.")
        if lacks_an_axis and may_pair and not self.one_at_a_time:
            # Either a mean over the batch, or a squeeze() that took the axis of a lone row.
            if (pair := self._tried(twice(row))) is None:
                self.one_at_a_time = self.takes_one_row = True
                self._note("The model has no batch axis, so it runs a row at a time.")
            elif self._has_batch_axis(pair, 2, alone=outputs):
                shapes = {name: output.shape[1:] for name, output in pair.items()}
        self._row_shapes = shapes
        return self._as_batch(outputs)

    def _tried(self, inputs: Arrays) -> Arrays | None:
        """These rows are not the search's own, so an error says only that it cannot take them."""
        try:
            return self._call(inputs)
        except TensorFuzzError:
            raise
        except Exception:
            return None

    def _has_batch_axis(self, outputs: Arrays, count: int, alone: Arrays | None = None) -> bool:
        for name, output in outputs.items():
            grew = alone is None or (name in alone and output.size == count * alone[name].size)
            if output.shape[:1] != (count,) or not grew:
                self.one_at_a_time = True
                advice = "" if self._vectoriser else " One value for each row would be much faster."
                self._note(
                    f"The output {name!r} has no batch axis, so the model runs a row at a time."
                    + advice
                )
                return False
        return True

    def _has_usual_axes(self, outputs: Arrays) -> bool:
        """If not, one odd row has decided for the whole batch."""
        usual = {name: 1 + len(shape) for name, shape in (self._row_shapes or {}).items()}
        return all(each.ndim == usual.get(n) for n, each in outputs.items() if each.dtype != object)

    def _as_batch(self, outputs: Arrays) -> Arrays:
        shapes = self._row_shapes or {}
        if self._is_unbatched:
            return {
                n: _with_axes(o, shapes.get(n))[None].copy() for n, o in _example(outputs).items()
            }
        return {name: _one_row(output, shapes.get(name)).copy() for name, output in outputs.items()}


def _is_finite(output: Array | None) -> bool:
    return output is None or output.dtype.kind not in "fc" or bool(np.isfinite(output).all())


def _example(outputs: Arrays) -> Arrays:
    """A back end takes gradients by the batch that it was given, so those have its axis."""
    return {
        name: each[0, ...] if name.startswith("gradient/") and each.shape[:1] == (1,) else each
        for name, each in outputs.items()
    }


def _with_axes(output: Array, usual: tuple[int, ...] | None) -> Array:
    """A guard may return one number where the function usually returns a vector, or the reverse."""
    if usual is None or output.ndim == len(usual):
        return output
    if output.size == 1 or output.ndim < len(usual):
        return output.reshape(((1,) * len(usual) + output.shape)[output.ndim :])
    return output.reshape(-1, *output.shape[output.ndim - len(usual) + 1 :]) if usual else output


def _one_row(output: Array, usual: tuple[int, ...] | None) -> Array:
    if usual is not None and output.shape[:1] == (1,) and output.ndim == len(usual) + 1:
        return output
    fits = usual is not None and output.size == np.prod(usual)
    return (
        output.reshape(1, *usual or ())
        if fits and output.ndim != len(usual or ())
        else output[None]
    )
