"""Moves a failing row back towards its seed, or to round numbers, while the same failure holds."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from rapidfuzz.distance import Editops

from tensorfuzz import Array, Arrays, Plugin, hookimpl
from tensorfuzz._edits import edits_between
from tensorfuzz.engine import Example, RowLimits
from tensorfuzz.policies.columns import categories, numbers, texts
from tensorfuzz.policies.cropping import smallest
from tensorfuzz.policies.nudging import nudged
from tensorfuzz.policies.rounding import Rounder

_HALVINGS = 10
_MOST_REFUSED = 500  # Rows that never reach the model. `project` may cost as much as that does.
# Of the budget. The rest is kept for making the changes that remain smaller.
_SHARE_FOR_RESTORING = 0.85
# Of a value's change. Bisection leaves it about this uncertain, so its later digits say nothing.
_SHARE_FOR_ROUNDING = 2 / 2**_HALVINGS
# Round numbers are worth this much of a severity, where the seeds give no scale to the changes.
_SEVERITY_FOR_ROUNDNESS = 0.25


_OwnWay = Callable[[Arrays, Arrays, float], Arrays]


class TowardsSeed(Plugin):
    """Gives a finding the smallest size, then the least change from its seed, or round values."""

    @hookimpl
    def beside(self, row: Example, limits: RowLimits) -> Iterable[Example]:
        return nudged(row, limits)

    @hookimpl
    def shrink(
        self,
        row: Example,
        limits: RowLimits,
        failing: Callable[[Example], Example | None],
        spent: Callable[[], float],
        own_way: _OwnWay | None,
    ) -> Example:
        # A smaller row is worth some severity, which often grows with the size.
        cropped = smallest(row, limits, failing, spent)

        def holds(candidate: Example) -> bool:
            found = failing(candidate)
            return found is not None and not cropped.is_worse_than(found)

        def nearly_holds(candidate: Example) -> bool:
            found = failing(candidate)
            return found is not None and not _a_little_milder(cropped).is_worse_than(found)

        names = numbers(limits)
        drawn = [name for name in names if limits.columns[name].drawn]
        best = cropped
        if len(drawn) < len(limits.mutated):
            shrinker = _Shrinker(limits, cropped, holds, spent)
            best = shrinker.shrink_along(own_way) if own_way else shrinker.shrink()
        if drawn:
            best = Rounder(limits, best, drawn, nearly_holds, spent).simplest()
            # With no lineage it would be reported as the seed itself.
            return best if best is row or best.lineage else replace(best, lineage=("rounding",))
        if own_way or not names:
            return best
        seed = limits.seeds_like(best.inputs, best.seed_ids)
        return Rounder(limits, best, names, holds, spent).tidied(seed, _SHARE_FOR_ROUNDING)


def _a_little_milder(row: Example) -> Example:
    if row.severity is None or np.isinf(row.severity):
        return row
    return replace(row, severity=row.severity - _SEVERITY_FOR_ROUNDNESS * abs(row.severity))


class _Shrinker:
    """`spent` returns the share of the budget that `holds` has used."""

    def __init__(
        self,
        limits: RowLimits,
        row: Example,
        holds: Callable[[Example], bool],
        spent: Callable[[], float],
    ) -> None:
        self._limits, self._best, self._holds, self._used = limits, row, holds, spent
        self._refused = 0
        self._seed = limits.seeds_like(row.inputs, row.seed_ids)

    def shrink(self) -> Example:
        """Return the row with the fewest changes, and then the smallest, that could be found."""
        # Undoing one change can free another, so go on until a round undoes none.
        before = None
        while before is not self._best:
            before = self._best
            for name in texts(self._limits):
                self._undo_edits(name)
            for name in categories(self._limits):
                self._accept({name: self._seed[name]})
            self._restore_elements()
        self._scale_down(self._changed())
        for name, elements in self._changed().items():
            if sum(map(len, self._changed().values())) <= 1:
                break  # A lone change has just been scaled down.
            for element in elements:
                if self._spent() >= 1:
                    break
                self._scale_down({name: np.array([element])})
        return self._best

    def shrink_along(self, own_way: _OwnWay) -> Example:
        """Find by bisection the least share of the mutator's own way that still fails."""
        start, passes, fails = self._best.inputs, 0.0, 1.0
        for _ in range(_HALVINGS):
            share = (passes + fails) / 2
            made = own_way(start, self._seed, share)
            columns = {name: each for name, each in made.items() if name in self._limits.mutated}
            if self._accept(columns, is_nearer=True):
                fails = share
            else:
                passes = share
        return self._best

    def _spent(self) -> float:
        return max(self._used(), self._refused / _MOST_REFUSED)

    def _changed(self) -> dict[str, Array]:
        masks = {n: self._change(self._best.inputs, n) for n in numbers(self._limits)}
        return {name: np.flatnonzero(mask) for name, mask in masks.items() if mask.any()}

    def _restore_elements(self) -> None:
        """Put blocks of changed elements back as the seed has them, halving blocks that matter."""
        blocks = deque(self._changed().items())
        while blocks and self._spent() < _SHARE_FOR_RESTORING:
            name, block = blocks.popleft()
            column = self._best.inputs[name].copy()
            column.flat[block] = self._seed[name].flat[block]
            if not self._accept({name: column}) and len(block) > 1:
                blocks.extend((name, half) for half in np.array_split(block, 2))

    def _scale_down(self, elements: dict[str, Array]) -> None:
        """Find by bisection the least share of these elements' change that still fails."""
        start, passes, fails = self._best.inputs, 0.0, 1.0
        for _ in range(_HALVINGS if elements else 0):
            share, columns = (passes + fails) / 2, {}
            for name, where in elements.items():
                column = columns[name] = start[name].astype(np.float64)
                seed = self._seed[name].flat[where]
                column.flat[where] = seed + share * (column.flat[where] - seed)
            if self._accept(columns):
                fails = share
            else:
                passes = share

    def _undo_edits(self, name: str) -> None:
        """Undo runs of the edits that lead from the seed, halving runs that matter."""
        seed, text = str(self._seed[name][0]), str(self._best.inputs[name][0])
        edits: list[Any] = edits_between(seed, text).as_list()
        kept, runs = set(range(len(edits))), deque([np.arange(len(edits))] if edits else [])
        while runs and self._spent() < 1:
            rest = kept - set((run := runs.popleft()).tolist())
            shorter = Editops([edits[i] for i in sorted(rest)], len(seed), len(text)).apply(
                seed, text
            )
            if self._accept({name: np.array([shorter], "T")}):
                kept = rest
            elif len(run) > 1:
                runs.extend(np.array_split(run, 2))

    def _accept(self, columns: Arrays, is_nearer: bool = False) -> bool:
        best = self._best
        inputs, valid = self._limits.enforce({**best.inputs, **columns}, best.seed_ids)
        # `project` and `levels` may move a row as they please, even away from its seed.
        if not valid[0] or not (is_nearer or self._distance(inputs) < self._distance(best.inputs)):
            self._refused += any(each.projected for each in self._limits.columns.values())
            return False
        if accepted := self._holds(candidate := replace(best, inputs=inputs)):
            self._best = candidate
        return accepted

    def _change(self, row: Arrays, name: str) -> Array:
        """Going missing counts as a change of 1."""
        ours, seed = row[name].astype(float), self._seed[name]
        gone = np.isnan(ours) != np.isnan(seed)
        return np.asarray(np.nan_to_num(np.abs(ours - seed)) + gone)

    def _distance(self, row: Arrays) -> tuple[int, float]:
        changes = [self._change(row, name) for name in numbers(self._limits)]
        changes += [row[name] != self._seed[name] for name in categories(self._limits)]
        pairs = [(str(self._seed[n][0]), str(row[n][0])) for n in texts(self._limits)]
        count = sum(map(np.count_nonzero, changes)) + sum(len(edits_between(*t)) for t in pairs)
        return int(count), float(sum(change.sum() for change in changes))
