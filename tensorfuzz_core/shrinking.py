"""Moves a failing row back towards its seed while the same failure holds."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tensorfuzz_core.arrays import TEXT, Array, Arrays, take
from tensorfuzz_core.evaluation import Evaluation
from tensorfuzz_core.limits import Limits
from tensorfuzz_core.text_limits import apply_edits, edits_between

# Candidates are run alone, as a finding must hold alone, so each costs a whole call of the model.
_MAX_TRIES = 120
_HALVINGS = 8


class Shrinker:
    def __init__(
        self, limits: Limits, row: Evaluation, holds: Callable[[Evaluation], bool]
    ) -> None:
        self._limits, self._best, self._holds = limits, row, holds
        self._seed = take(limits.seeds, row.seed_ids)
        self._tries = 0

    def shrink(self) -> Evaluation:
        """Return the row with fewer and smaller changes. Only its inputs are up to date."""
        self._restore_elements()
        self._scale_down()
        for name in self._limits.texts:
            self._undo_edits(name)
        return self._best

    def _restore_elements(self) -> None:
        """Put blocks of changed elements back as the seed has them, halving blocks that matter."""
        changed = {n: self._best.inputs[n] != self._seed[n] for n in self._limits.ranges}
        blocks = deque((name, np.flatnonzero(mask)) for name, mask in changed.items() if mask.any())
        while blocks and self._tries < _MAX_TRIES - _HALVINGS:
            name, block = blocks.popleft()
            column = self._best.inputs[name].copy()
            column.flat[block] = self._seed[name].flat[block]
            if not self._accept({name: column}) and len(block) > 1:
                blocks.extend((name, half) for half in np.array_split(block, 2))

    def _scale_down(self) -> None:
        """Find by bisection the least share of the remaining change that still fails."""
        seed = {name: self._seed[name].astype(np.float64) for name in self._limits.ranges}
        change: dict[str, Array] = {name: self._best.inputs[name] - seed[name] for name in seed}
        passes, fails = 0.0, 1.0
        for _ in range(_HALVINGS if seed else 0):
            share = (passes + fails) / 2
            if self._accept({name: seed[name] + share * change[name] for name in seed}):
                fails = share
            else:
                passes = share

    def _undo_edits(self, name: str) -> None:
        """Undo runs of the edits that lead from the seed, halving runs that matter."""
        seed, text = str(self._seed[name][0]), str(self._best.inputs[name][0])
        edits = edits_between(seed, text)
        kept, runs = set(range(len(edits))), deque([np.arange(len(edits))] if edits else [])
        while runs and self._tries < _MAX_TRIES:
            rest = kept - set((run := runs.popleft()).tolist())
            shorter = apply_edits(seed, text, [edits[i] for i in sorted(rest)])
            if self._accept({name: np.array([shorter], TEXT)}):
                kept = rest
            elif len(run) > 1:
                runs.extend(np.array_split(run, 2))

    def _accept(self, columns: Arrays) -> bool:
        self._tries += 1
        inputs, valid = self._limits.enforce({**self._best.inputs, **columns}, self._best.seed_ids)
        candidate = replace(self._best, inputs=inputs)
        if accepted := bool(valid[0]) and self._holds(candidate):
            self._best = candidate
        return accepted
