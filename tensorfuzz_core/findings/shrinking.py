"""Moves a failing row back towards its seed while the same failure holds."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from rapidfuzz.distance import Editops, Levenshtein

from tensorfuzz_core.findings.example import Example
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.spec.arrays import TEXT, Array, Arrays, as_column

_HALVINGS = 10
_MOST_REFUSED = 500  # Rows that never reach the model. `project` may cost as much as that does.
# Of the budget. The rest is kept for making the changes that remain smaller.
_SHARE_FOR_RESTORING = 0.85


class Shrinker:
    """`spent` returns the share of the budget that `holds` has used."""

    def __init__(
        self,
        limits: Limits,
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
            for name in self._limits.texts:
                self._undo_edits(name)
            for name in self._limits.categories:
                self._accept({name: self._seed[name]})
            self._restore_elements()
        self._scale_down(self._changed())
        for name, elements in self._changed().items():
            for element in elements if sum(map(len, self._changed().values())) > 1 else ():
                if self._spent() >= 1:
                    break
                self._scale_down({name: np.array([element])})
        return self._best

    def shrink_along(self, mutator: Component) -> Example:
        """Find by bisection the least share of the mutator's own way that still fails."""
        start, passes, fails = self._best.inputs, 0.0, 1.0
        for _ in range(_HALVINGS):
            share = (passes + fails) / 2
            made = mutator.call("shrink", inputs=start, seeds=self._seed, share=share)
            if not isinstance(made, Mapping) or any(
                n not in start or np.shape(c) != start[n].shape for n, c in made.items()
            ):
                raise mutator.fault("must return columns shaped like `inputs` from shrink().")
            columns = {n: as_column(c) for n, c in made.items() if n in self._limits.mutated}
            passes, fails = (
                (passes, share) if self._accept(columns, is_nearer=True) else (share, fails)
            )
        return self._best

    def _spent(self) -> float:
        return max(self._used(), self._refused / _MOST_REFUSED)

    def _changed(self) -> dict[str, Array]:
        masks = {n: self._change(self._best.inputs, n) for n in self._limits.ranges}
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
        edits: list[Any] = Levenshtein.editops(seed, text).as_list()
        kept, runs = set(range(len(edits))), deque([np.arange(len(edits))] if edits else [])
        while runs and self._spent() < 1:
            rest = kept - set((run := runs.popleft()).tolist())
            shorter = Editops([edits[i] for i in sorted(rest)], len(seed), len(text)).apply(
                seed, text
            )
            if self._accept({name: np.array([shorter], TEXT)}):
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
        changes = [self._change(row, name) for name in self._limits.ranges]
        changes += [row[name] != self._seed[name] for name in self._limits.categories]
        texts = [(str(self._seed[n][0]), str(row[n][0])) for n in self._limits.texts]
        count = sum(map(np.count_nonzero, changes)) + sum(Levenshtein.distance(*t) for t in texts)
        return int(count), float(sum(change.sum() for change in changes))
