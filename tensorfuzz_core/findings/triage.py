"""Sorts failing rows by their cause, while asking the model about only a few of them.

A row's symptoms are free: which outputs failed, and which risky operations reached their edge.
A row joins a known cause if it has all the symptoms that the cause has always had, and none that
is new. Other rows are explained, and so are spot checks, in case two causes look alike.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.execution.objective import Judgement, Objective
from tensorfuzz_core.findings.reproducer import Reproducer
from tensorfuzz_core.spec.arrays import TEXT, Array, Arrays, take
from tensorfuzz_core.spec.shapes import shape_groups

_ROWS_FOR_EACH_CAUSE = 1200
_MISSES_IN_A_BATCH, _MISSES_IN_ALL = 4, 32
_SPOT_CHECK_ROWS = 16
_SPOT_CHECK_GROWTH = 1.2


class Key(NamedTuple):
    name: str
    is_cause: bool


class Triage:
    """For one objective."""

    def __init__(self, reproducer: Reproducer, objective: Objective) -> None:
        self._reproducer, self._objective = reproducer, objective
        self._always: dict[str, Array] = {}
        """For each cause, the symptoms that it has never been without."""
        self._seen = np.zeros((), bool)
        self._companions: dict[str, Array] = {}
        """For each output, those that have failed whenever it was the first to."""
        self._hits = self._next_check = self._misses = self._spent = 0

    def sort(self, run: Execution, judgement: Judgement) -> dict[Key, Array]:
        """Return the rows of each group, starting with any that are sure to be in it."""
        rows = np.flatnonzero(judgement.failed)
        symptoms = _symptoms(run, judgement)[rows]
        before = self._reproducer.rows_run
        sure = self._explain_unknown(run, judgement, rows, symptoms)
        self._hits += len(rows)
        if self._hits >= self._next_check:
            self._next_check = int(self._hits * _SPOT_CHECK_GROWTH)
            self._spot_check(run, judgement, rows, sure)
        self._spent += self._reproducer.rows_run - before
        groups, placed = {}, np.zeros(len(rows), bool)
        for cause, matched in zip(self._always, self._matches(symptoms), strict=True):
            matched[[at for at, causes in sure.items() if causes]] = False
            members = [*(at for at in sure if cause in sure[at]), *np.flatnonzero(matched)]
            if members:
                groups[Key(cause, True)], placed[members] = rows[members], True
        return groups | self._by_output(judgement, rows[~placed])

    def learn(self, run: Execution, judgement: Judgement, row: int, causes: Iterable[str]) -> None:
        symptoms = _symptoms(run, judgement)[row]
        self._seen = self._seen | symptoms
        for cause in causes:
            self._always[cause] = self._always.get(cause, symptoms) & symptoms

    def save_state(self) -> Arrays:
        return {
            "hits": np.array(self._hits),
            "next_check": np.array(self._next_check),
            "misses": np.array(self._misses),
            "spent": np.array(self._spent),
            "seen": self._seen,
            "causes": np.array(list(self._always), TEXT),
            "always": np.array(list(self._always.values())),
            "outputs": np.array(list(self._companions), TEXT),
            "companions": np.array(list(self._companions.values())),
        }

    def load_state(self, state: Arrays) -> None:
        self._hits, self._next_check = int(state["hits"]), int(state["next_check"])
        self._misses, self._spent = int(state["misses"]), int(state["spent"])
        self._seen = state["seen"]
        self._always = dict(zip(state["causes"].tolist(), state["always"], strict=True))
        self._companions = dict(zip(state["outputs"].tolist(), state["companions"], strict=True))

    @property
    def _may_ask(self) -> bool:
        allowance = _ROWS_FOR_EACH_CAUSE * max(1, len(self._always))
        has_time = self._reproducer.time_left() > 0 or not self._always
        can_explain = self._reproducer.can_explain or self._objective.diagnoses
        return can_explain and self._spent < allowance and has_time

    def _matches(self, symptoms: Array) -> Array:
        """Return `(causes, rows)` booleans."""
        matches = [symptoms[:, always].all(axis=1) for always in self._always.values()]
        return np.array(matches, bool).reshape(len(matches), len(symptoms))

    def _explain_unknown(
        self, run: Execution, judgement: Judgement, rows: Array, symptoms: Array
    ) -> dict[int, list[str]]:
        sure: dict[int, list[str]] = {}
        misses = 0
        while self._may_ask:
            strange = np.asarray((symptoms & ~self._seen).any(axis=1))
            if misses < _MISSES_IN_A_BATCH and self._misses < _MISSES_IN_ALL:
                strange |= ~self._matches(symptoms).any(axis=0)
            strange[list(sure)] = False
            if not strange.any():
                break
            at = int(strange.argmax())
            sure[at] = self._explain(run, judgement, rows[at])
            if not sure[at]:
                misses, self._misses = misses + 1, self._misses + 1
        return sure

    def _spot_check(
        self, run: Execution, judgement: Judgement, rows: Array, sure: dict[int, list[str]]
    ) -> None:
        others = np.setdiff1d(np.arange(len(rows)), list(sure))
        chosen = others[:: len(others) // _SPOT_CHECK_ROWS + 1]
        if not (len(chosen) and self._may_ask):
            return
        # Together first, since one call costs about as much for sixteen rows as for one.
        outputs = sorted({name for row in rows[chosen] for name in judgement.groups_hit(row)})
        if groups := shape_groups(take(run.inputs, rows[chosen])):
            chosen = chosen[max(groups, key=len)]
        causes = self._reproducer.causes(self._objective, take(run.inputs, rows[chosen]), outputs)
        if self._objective.diagnoses:  # The diagnosis was that of the last row.
            chosen = chosen[::-1]
        for at in chosen.tolist():
            if causes.keys() - self._always.keys():
                sure[at] = self._explain(run, judgement, rows[at])

    def _explain(self, run: Execution, judgement: Judgement, row: int) -> list[str]:
        inputs = take(run.inputs, slice(row, row + 1))
        causes = list(self._reproducer.causes(self._objective, inputs, judgement.groups_hit(row)))
        self.learn(run, judgement, row, causes)
        return causes

    def _by_output(self, judgement: Judgement, rows: Array) -> dict[Key, Array]:
        """Outputs that only ever fail together are most often one fault, and share a group."""
        if judgement.hits.shape[1] == 1 or not len(rows):
            return {Key(name, False): at for name, at in judgement.rows_by_group(rows).items()}
        names = judgement.groups[rows[0]].tolist()  # A row that raised has none.
        patterns, which = np.unique(judgement.hits[rows], axis=0, return_inverse=True)
        groups: dict[str, list[int]] = {}
        for number, pattern in enumerate(patterns):
            left = pattern.copy()
            while left.any():
                name = names[left.argmax()]
                self._companions[name] = self._companions.get(name, left) & left
                groups.setdefault(name, []).append(number)
                left &= ~self._companions[name]
        return {Key(name, False): rows[np.isin(which, each)] for name, each in groups.items()}


def _symptoms(run: Execution, judgement: Judgement) -> Array:
    return np.column_stack([judgement.hits, *(risk.reached for risk in run.model.risks.values())])
