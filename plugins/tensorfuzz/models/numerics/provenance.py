"""Follows each NaN and infinity from the operation that made it to the outputs.

A value that never reaches an output, like the -inf of an attention mask, is thereby passed over.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz.models.numerics.operations import Operation
from tensorfuzz.models.numerics.origin import Origin
from tensorfuzz.models.numerics.sites import Site

_EVERYWHERE = np.ones((), bool)
_REMEMBERED_RESULTS = 256


# For each origin, a mask of the elements that it has reached. It broadcasts against the array.
Marks: TypeAlias = Mapping[Origin, Array]


class Value(NamedTuple):
    array: Array
    marks: Marks = MappingProxyType({})


class Forward(NamedTuple):
    """The operation whose gradient is being computed, and what it was given."""

    name: str
    operation: Operation
    arguments: Sequence[Array]


def is_finite(array: Array) -> bool:
    return array.dtype.kind not in "fc" or bool(np.isfinite(array).all())


def spread(marks: Iterable[Marks]) -> Marks:
    """Return marks for a result in which any element may have come from anywhere."""
    return {origin: _EVERYWHERE for each in marks for origin in each}


class Provenance:
    def __init__(self) -> None:
        self._origins: dict[tuple[str, bool], Origin] = {}
        self._results: deque[Value] = deque(maxlen=_REMEMBERED_RESULTS)

    def step(
        self,
        operation: Operation,
        site: Site,
        arguments: Sequence[Value],
        result: Array,
        forward: Callable[[], Forward | None] | None = None,
    ) -> Marks:
        """Return the marks of a result that is not finite. `forward` is for a gradient's steps."""
        numbers = [each.array for each in arguments if each.array.dtype.kind in "fc"]
        bad = [self._marked(each, site) for each in arguments if not is_finite(each.array)]
        by_element = operation.elementwise and all(_fits(each, result) for each in numbers)
        # A softmax absorbs -inf, so a NaN that comes out of it is not the fault of one.
        absorbs = operation.kind in ("softmax", "log_softmax") and np.isnan(result).any()
        marks: dict[Origin, Array] = {}
        for array, theirs in bad:
            for origin, mask in theirs.items():
                if by_element:
                    marks[origin] = mask | marks.get(origin, False)
                elif not absorbs or (array[mask] != -np.inf).any():
                    marks[origin] = _EVERYWHERE
        by_fault = _union(mask for origin, mask in marks.items() if not origin.is_mask)
        by_mask = _union(marks.values()) & ~np.isnan(result)
        if (made := ~(np.isfinite(result) | by_fault | by_mask)).any():
            at = np.unravel_index(made.argmax(), made.shape)
            shown = [np.broadcast_to(n, result.shape)[at] if by_element else n for n in numbers]
            masks = [] if all(map(is_finite, shown)) else [o.site for v in bad for o in v.marks]
            origin = Origin(site, result[at], shown, hint=operation.hint, masks=masks)
            if forward:
                origin = _in_gradient(origin, forward(), result, at)
            origin = self._first(origin)
            marks[origin] = made | marks.get(origin, False)
        self._results.append(Value(result, marks))
        return marks

    def causes(self, outputs: Mapping[str, Value], wanted: Collection[str]) -> dict[str, str]:
        """Return the place and the account of each origin behind the `wanted` outputs."""
        values = [outputs[name] for name in [n for n in outputs if n in wanted] or outputs]
        reached = {
            origin
            for array, marks in values
            for origin, mask in marks.items()
            if not is_finite(array) and (mask & _worst(array)).any()
        }
        origins = [each for each in self._origins.values() if each in reached]
        origins = [each for each in origins if not each.is_mask] or origins
        # A fault in the forward pass shows again in the backward one.
        origins = [each for each in origins if not each.site.backward] or origins
        return {each.site.place: str(each) for each in origins}

    def recognised(self, outputs: Arrays) -> dict[str, Value]:
        """Give marks to outputs that have left their framework, by their values."""
        values = {name: Value(output) for name, output in outputs.items()}
        for name, output in outputs.items():
            for array, marks in () if is_finite(output) else self._results:
                if np.array_equal(array.ravel(), output.ravel(), equal_nan=True):
                    whole = {o: np.broadcast_to(m, array.shape) for o, m in marks.items()}
                    shaped = {origin: m.reshape(output.shape) for origin, m in whole.items()}
                    values[name] = Value(output, shaped)
        return values

    def _marked(self, value: Value, site: Site) -> Value:
        """Clear the finite elements' marks. Others that have none are the model's constants."""
        bad = ~np.isfinite(value.array)
        marks = {origin: kept for origin, m in value.marks.items() if (kept := m & bad).any()}
        if (stored := bad & ~_union(marks.values())).any():
            constants = value.array[stored]
            worst = constants[np.isnan(constants).argmax()]
            origin = self._first(Origin(site, worst, how="stored"))
            marks[origin] = stored | marks.get(origin, False)
        return Value(value.array, marks)

    def _first(self, cause: Origin) -> Origin:
        return self._origins.setdefault((cause.site.place, cause.is_mask), cause)


def _in_gradient(origin: Origin, forward: Forward | None, result: Array, at: Any) -> Origin:
    """Speak of the user's operation and its arguments, and not of a step in its derivative."""
    if forward is None:
        return replace(origin, in_gradient=True)
    shown = [each for each in forward.arguments if each.dtype.kind in "fc"]
    if forward.operation.elementwise and all(_fits(each, result) for each in shown):
        shown = [np.broadcast_to(each, result.shape)[at] for each in shown]
    return replace(
        origin, arguments=shown, hint=forward.operation.hint, differentiated=forward.name
    )


def _union(masks: Iterable[Array]) -> Array:
    return np.asarray(reduce(np.logical_or, masks, ~_EVERYWHERE))


def _fits(argument: Array, result: Array) -> bool:
    sizes = zip(argument.shape[::-1], result.shape[::-1], strict=False)
    return argument.ndim <= result.ndim and all(size in (1, full) for size, full in sizes)


def _worst(output: Array) -> Array:
    """An objective may allow -inf, so it counts only in a row that holds nothing worse."""
    bad = ~np.isfinite(output)
    worse = bad & (output != -np.inf)
    return np.where(worse.any(axis=tuple(range(1, output.ndim)), keepdims=True), worse, bad)
