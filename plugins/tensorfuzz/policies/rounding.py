"""Moves a failing row to round numbers while the same failure holds."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import ROUND_DOWN, ROUND_HALF_EVEN, ROUND_UP, Decimal

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz.engine import Example, RowLimits

# A larger row is simplified in blocks, since nobody reads it a number at a time.
_MOST_ONE_BY_ONE = 64
# Values with more digits than this are no easier to read than they were.
_MOST_DIGITS = 6
_MOST_TRIES = 600

_Place = tuple[str, int]


class Rounder:
    """Simplest is 0, then the fewest digits, then the nearest to 1 by ratio, then positive."""

    def __init__(
        self,
        limits: RowLimits,
        row: Example,
        names: Sequence[str],
        holds: Callable[[Example], bool],
        spent: Callable[[], float],
    ) -> None:
        self._limits, self._best, self._names = limits, row, names
        self._holds, self._spent = holds, spent
        self._tried: set[int] = set()
        self._tries = 0

    def simplest(self) -> Example:
        """Return the roundest row that could be found, wherever in the limits it is."""
        before = None
        while before is not self._best and not self._is_spent:
            before = self._best
            for value in (0, 1):
                self._fill_blocks(value)
            self._round_columns()
            if len(places := self._nonzero()) <= _MOST_ONE_BY_ONE:
                for alike in [*self._equal_values(places), *([each] for each in places)]:
                    self._simplify(alike)
        return self._best

    def tidied(self, seed: Arrays, share: float) -> Example:
        """Round the values that differ from the seed's, each by at most a share of its change."""
        masks = {name: self._best.inputs[name] != seed[name] for name in self._names}
        changed = [(name, int(at)) for name in masks for at in np.flatnonzero(masks[name])]
        for name, at in changed if len(changed) <= _MOST_ONE_BY_ONE else ():
            value = self._value((name, at))
            slack = share * abs(value - float(seed[name].flat[at]))
            near = (each for each in _roundings(value) if abs(each - value) <= slack)
            any(self._set([(name, at)], each) for each in near)
        return self._best

    def _fill_blocks(self, value: int) -> None:
        """Give whole columns the value, halving the blocks that matter."""
        if self._accept({n: np.full_like(self._best.inputs[n], value) for n in self._names}):
            return
        blocks = deque((name, np.arange(self._best.inputs[name].size)) for name in self._names)
        for _ in range(_MOST_ONE_BY_ONE):
            if not blocks:
                break
            name, block = blocks.popleft()
            column = self._best.inputs[name].copy()
            if not len(block := block[~np.isin(column.flat[block], (0, value))]):
                continue
            column.flat[block] = value
            if not self._accept({name: column}) and len(block) > 1:
                blocks.extend((name, half) for half in np.array_split(block, 2))

    def _round_columns(self) -> None:
        """Rounding everything alike keeps ties and symmetry, which one value at a time breaks."""
        groups = [self._names, *([name] for name in self._names)]
        for names in groups:
            for rounding in _column_roundings():
                if self._accept({n: rounding(self._best.inputs[n].astype(float)) for n in names}):
                    break

    def _simplify(self, places: Sequence[_Place]) -> None:
        """The places hold one value, and go on doing so."""
        value = self._value(places[0])
        if not value or any(self._set(places, each) for each in (0, 1, -1)):
            return
        if not np.isfinite(value):
            return
        if value < 0 and self._set(places, -value):
            value = -value
        # Bisection takes for granted that a failure goes on once it has begun, as overflow does.
        ladder = _ladder(value)
        while ladder:
            middle = len(ladder) // 2
            holds = self._set(places, ladder[middle])
            ladder = ladder[:middle] if holds else ladder[middle + 1 :]
        any(self._set(places, each) for each in _roundings(self._value(places[0])))

    def _equal_values(self, places: Sequence[_Place]) -> list[list[_Place]]:
        by_value: dict[float, list[_Place]] = {}
        for place in places:
            by_value.setdefault(self._value(place), []).append(place)
        return [alike for alike in by_value.values() if len(alike) > 1]

    def _nonzero(self) -> list[_Place]:
        return [(n, int(at)) for n in self._names for at in np.flatnonzero(self._best.inputs[n])]

    def _value(self, place: _Place) -> float:
        return float(self._best.inputs[place[0]].flat[place[1]])

    def _set(self, places: Sequence[_Place], value: float) -> bool:
        columns = {name: self._best.inputs[name].astype(float) for name, _ in places}
        for name, at in places:
            columns[name].flat[at] = value
        return self._accept(columns)

    @property
    def _is_spent(self) -> bool:
        return self._tries >= _MOST_TRIES or self._spent() >= 1

    def _accept(self, columns: Mapping[str, Array]) -> bool:
        if self._is_spent:
            return False
        best = self._best
        inputs, valid = self._limits.enforce({**best.inputs, **columns}, best.seed_ids)
        key = hash(tuple(inputs[name].tobytes() for name in self._names))
        if not valid[0] or key in self._tried:
            return False
        self._tried.add(key)
        # A domain may move a round row to one that is not.
        if not self._is_simpler(inputs):
            return False
        self._tries += 1
        if accepted := self._holds(candidate := replace(best, inputs=inputs)):
            self._best = candidate
        return accepted

    def _is_simpler(self, row: Arrays) -> bool:
        masks = {name: row[name] != self._best.inputs[name] for name in self._names}
        new, old = ([each[n][masks[n]] for n in masks] for each in (row, self._best.inputs))
        return _complexity(new) < _complexity(old)


def _complexity(columns: Sequence[Array]) -> tuple[float, ...]:
    values = np.nan_to_num(np.concatenate(columns, dtype=float))
    distances_from_one = np.abs(np.log10(np.abs(values[values != 0])))
    digits = sum(_digits(each).sum() for each in columns)
    return digits, distances_from_one.sum().round(4), (values < 0).sum()


def _to_digits(values: Array, digits: int) -> Array:
    with np.errstate(all="ignore"):
        unit = 10.0 ** (np.floor(np.log10(np.abs(values))) + 1 - digits)
        rounded = np.round(values / unit) * unit
    return np.where(np.isfinite(rounded), rounded, values)


def _digits(column: Array) -> Array:
    """Return how many significant digits each value takes to write. A missing one counts as 1."""
    values = np.nan_to_num(column.astype(float), nan=1)
    slack = np.finfo(column.dtype).eps * np.abs(values) if column.dtype.kind == "f" else 1e-9
    too_few = [
        np.abs(_to_digits(values, digits) - values) > slack for digits in range(1, _MOST_DIGITS + 1)
    ]
    return np.asarray((values != 0) + np.sum(too_few, axis=0))


def _column_roundings() -> Iterator[Callable[[Array], Array]]:
    yield np.round
    for digits in range(1, _MOST_DIGITS // 2 + 1):
        yield lambda values, digits=digits: _to_digits(values, digits)  # type: ignore[misc]
        yield lambda values, digits=digits: _keeping_sums(values, digits)  # type: ignore[misc]


def _keeping_sums(values: Array, decimals: int) -> Array:
    """The largest value along the last axis takes up the rounding, as probabilities need."""
    rounded = np.round(values, decimals)
    if values.ndim < 2:
        return rounded
    lost = np.round(
        values.sum(axis=-1, keepdims=True) - rounded.sum(axis=-1, keepdims=True), decimals
    )
    is_largest = np.arange(values.shape[-1]) == values.argmax(axis=-1, keepdims=True)
    return np.asarray(np.round(rounded + is_largest * lost, decimals))


def _roundings(value: float) -> Iterator[float]:
    """Yield it with one digit, then with two, and so on, rounded both ways."""
    exact = Decimal(value)
    for digits in range(1, _MOST_DIGITS + 1) if exact.is_finite() else ():
        unit = Decimal(1).scaleb(exact.adjusted() + 1 - digits)
        for way in (ROUND_HALF_EVEN, ROUND_DOWN, ROUND_UP):
            yield float(exact.quantize(unit, way))


def _ladder(value: float) -> list[float]:
    """Return the numbers of one digit on the way from 1 to it, with its sign."""
    size, power = abs(value), Decimal(value).adjusted()
    powers = range(min(power, 0), max(power, 0) + 1)
    rungs = [float(f"{digit}e{each}") for each in powers for digit in range(1, 10)]
    between = [rung for rung in rungs if min(size, 1) < rung < max(size, 1)]
    return [float(np.copysign(rung, value)) for rung in (between if size > 1 else between[::-1])]
