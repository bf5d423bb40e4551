"""Turns failing rows into findings: one for each group, confirmed alone and without taps."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256

import numpy as np

from tensorfuzz_core.arrays import Array, one_row
from tensorfuzz_core.errors import summarize
from tensorfuzz_core.evaluation import Evaluation, Evaluator
from tensorfuzz_core.judging import Judge, Ruling
from tensorfuzz_core.limits import Limits
from tensorfuzz_core.nudging import nudged
from tensorfuzz_core.results import Finding
from tensorfuzz_core.shrinking import Shrinker

_REPEATS = 10
# Once a row has both failed and passed alone, the model is random and luck needs ruling out.
_REPEATS_IF_RANDOM = 60
# Rounding differs between batch sizes, so one row of a group may hold where another does not.
_TRIES_PER_STEP = 8
_TRIES_BEFORE_SLOWING = 256
_CHALLENGERS = 16


@dataclass(frozen=True, kw_only=True)
class _Example:
    run: Evaluation
    """Of one row."""
    severity: float | None
    lineage: tuple[str, ...]

    def is_worse_than(self, other: "_Example") -> bool:
        if self.severity is None:
            return False
        return other.severity is None or self.severity > other.severity


@dataclass(kw_only=True)
class _Group:
    judge: Judge
    name: str
    execution: int
    example: _Example
    hits: int = 0
    tries: int = 0
    random: bool = False
    confirmed: bool = False
    challengers: deque[_Example] = field(default_factory=lambda: deque(maxlen=_CHALLENGERS))
    """Ever more severe rows. They are confirmed when the run ends, as every step may add one."""


class Findings:
    def __init__(
        self,
        evaluator: Evaluator,
        judges: list[Judge],
        limits: Limits,
        max_findings: int | None,
        announce: Callable[[Finding], None],
    ) -> None:
        self._evaluator, self._judges, self._limits = evaluator, judges, limits
        self._max_findings, self._announce = max_findings, announce
        self._groups: dict[tuple[int, str], _Group] = {}
        self.found: list[tuple[int, str]] = []
        """The objective and name of each confirmed group, in order."""
        self.extra_executions = 0

    @property
    def count(self) -> int:
        return len(self.found)

    @property
    def flaky_count(self) -> int:
        return len(self._groups) - self.count

    def record(
        self,
        run: Evaluation,
        rulings: list[Ruling],
        ids: Array,
        lineage_of: Callable[[int], tuple[str, ...]],
    ) -> Array:
        """Take in a batch's failures. Return a mask of the rows that hit a group not yet found."""
        hits: dict[tuple[int, str], list[int]] = {}
        for objective, ruling in enumerate(rulings):
            for row in np.flatnonzero(ruling.failed).tolist():
                for name in ruling.groups_hit(row):
                    hits.setdefault((objective, name), []).append(row)
        fresh = np.zeros(len(run), bool)
        for (objective, name), rows in sorted(hits.items(), key=lambda hit: hit[1][0]):
            known, ruling = self._groups.get((objective, name)), rulings[objective]
            found = known is not None and known.confirmed
            if not found and self.count == self._max_findings:
                continue
            execution = int(ids[rows[0]])
            if ruling.severity is not None:
                rows = [rows[i] for i in np.argsort(-ruling.severity[rows], kind="stable")]
            examples = [
                _Example(
                    run=run.take(np.array([row])),
                    severity=_severity(ruling, row),
                    lineage=() if found and ruling.severity is None else lineage_of(row),
                )
                for row in rows[: 1 if found else _TRIES_PER_STEP]
            ]
            judge, best = self._judges[objective], examples[0]
            group = self._groups.setdefault(
                (objective, name), _Group(judge=judge, name=name, execution=execution, example=best)
            )
            group.hits += len(rows)
            if not found:
                fresh[rows] = True
                self._try_to_confirm(group, examples)
            elif group.example.lineage and best.is_worse_than(
                [group.example, *group.challengers][-1]
            ):
                group.challengers.append(best)
        return fresh

    def refine(self) -> None:
        """Give each finding its most severe example that holds, shrunk towards its seed."""
        for group in self._groups.values():
            if not group.confirmed or not group.example.lineage:
                continue
            for challenger in reversed(group.challengers):
                held = challenger.is_worse_than(group.example) and self._confirm(group, challenger)
                if held and held.is_worse_than(group.example):
                    group.example = held
            self._shrink(group)

    def listed(self, confirmed: bool) -> list[Finding]:
        """Return the findings by objective: the most severe first, or else the earliest."""

        def rank(group: _Group) -> tuple[int, float]:
            severity = group.example.severity
            return self._judges.index(group.judge), np.inf if severity is None else -severity

        groups = sorted((g for g in self._groups.values() if g.confirmed == confirmed), key=rank)
        return [self._finding(group) for group in groups]

    def _try_to_confirm(self, group: _Group, examples: list[_Example]) -> None:
        for example in self._candidates(group, examples):
            group.tries += 1
            if held := self._confirm(group, example):
                group.example, group.confirmed = held, True
                self.found.append((self._judges.index(group.judge), group.name))
                self._announce(self._finding(group))
                return

    def _candidates(self, group: _Group, examples: list[_Example]) -> Iterator[_Example]:
        if group.tries > _TRIES_BEFORE_SLOWING:
            yield examples[0]
            return
        yield from examples
        if (first := examples[0]).lineage:  # A seed is reported as it is, or not at all.
            for run in nudged(first.run, self._limits):
                if not group.random:  # More tries would only give luck more chances.
                    yield replace(first, run=run)

    def _confirm(self, group: _Group, example: _Example) -> _Example | None:
        """Return the example with what it gives alone, if it fails every time."""
        for repeat in range(_REPEATS_IF_RANDOM if group.random else _REPEATS):
            run, ruling = self._rerun(group, example.run)
            if group.name not in ruling.groups_hit(0):
                group.random |= repeat > 0
                return None
        return replace(example, run=run, severity=_severity(ruling, 0))

    def _shrink(self, group: _Group) -> None:
        example = group.example

        def holds(candidate: Evaluation) -> bool:
            ruling = self._rerun(group, candidate)[1]
            milder = example.is_worse_than(replace(example, severity=_severity(ruling, 0)))
            return group.name in ruling.groups_hit(0) and not milder

        shrunk = Shrinker(self._limits, example.run, holds).shrink()
        if shrunk is not example.run:
            group.example = self._confirm(group, replace(example, run=shrunk)) or example

    def _rerun(self, group: _Group, row: Evaluation) -> tuple[Evaluation, Ruling]:
        self.extra_executions += 1
        run = self._evaluator.evaluate(row.inputs, row.seed_ids, tapped=False)
        return run, group.judge.rule(run, steering=False)

    def _finding(self, group: _Group) -> Finding:
        run, model = group.example.run, self._evaluator.model
        own = {n: c for n, c in run.model.outputs.items() if n not in model.layers and run.ran[0]}
        cause = None
        if run.errors[0] is not None:
            cause = summarize(run.errors[0])
        elif group.confirmed and any(
            column.dtype.kind in "fc" and not np.isfinite(column).all() for column in own.values()
        ):
            cause = model.explain(run.inputs)
        digest = sha256(f"{group.judge.name}\0{group.name}".encode()).hexdigest()[:8]
        return Finding(
            # It names a file, so it holds nothing that a path or a shell would act on.
            id=f"{re.sub(r'[^A-Za-z0-9_]+', '-', group.judge.name)[:40].strip('-')}-{digest}",
            objective=group.judge.name,
            group=group.name,
            execution=group.execution,
            hits=group.hits,
            severity=group.example.severity,
            detail=group.judge.detail(run, group.name),
            cause=cause,
            is_seed=not group.example.lineage,
            seed_id=int(run.seed_ids[0]),
            lineage=group.example.lineage,
            path=None,
            inputs=one_row(run.inputs, 0),
            seed=one_row(self._limits.seeds, int(run.seed_ids[0])),
            outputs=one_row(own, 0),
            reference=None if run.reference is None else one_row(run.reference, 0),
        )


def _severity(ruling: Ruling, row: int) -> float | None:
    if ruling.severity is None or np.isnan(ruling.severity[row]):
        return None
    return float(ruling.severity[row])
