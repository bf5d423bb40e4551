"""Lets a policy try a stored run's rows on today's model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.execution.objective import Judgement, joint_closeness
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.findings.reproducer import Failure
from tensorfuzz_core.findings.sample import grades
from tensorfuzz_core.host.component import Component, Lazy
from tensorfuzz_core.run.regression_check import RegressionCheck
from tensorfuzz_core.search.overlap import iterate
from tensorfuzz_core.search.sampling import sample
from tensorfuzz_core.spec.arrays import Array, Arrays, concatenate, row_count, take
from tensorfuzz_core.spec.example import Example
from tensorfuzz_core.spec.exchange import Corpus, Leaders, Parents
from tensorfuzz_core.spec.policy_hooks import RowLimits
from tensorfuzz_core.spec.results import Finding


class FailureGroup(NamedTuple):
    finding: Finding
    is_cause: bool
    """It is named after an operation in the model."""
    failing_seeds: int
    worst: Example | None


class Graded(NamedTuple):
    """How one objective judged some rows."""

    grades: Array
    """Minus infinity for a row that passed, and otherwise its severity."""
    has_one_way: bool
    """It has one way to fail, or groups by cause."""
    takes: Collection[str]
    """Which of `rerun` and `errors` its `judge` takes."""


class Retester:
    def __init__(self, regression_check: RegressionCheck) -> None:
        self._start, self._search = regression_check.start_search, regression_check.search
        self._evaluator, self._findings = self._search.evaluator, self._search.findings
        self._objectives = {each.name: each for each in self._evaluator.objectives}
        self.limits: RowLimits = self._evaluator.limits
        self.is_large = self._evaluator.executor.is_large
        self.has_reference = self._evaluator.executor.reference is not None
        self.own_ways = set(self._findings.reproducer.shrinkers)
        """The mutators that have the hook `shrink`."""

    def groups(self, flaky_too: bool = False) -> list[FailureGroup]:
        groups = self._findings.groups.values() if flaky_too else self._findings.found
        return [FailureGroup(g.finding, g.is_cause, len(g.failing_seeds), g.worst) for g in groups]

    def first_grades(self, objective: str) -> list[Array]:
        """Return those of the search's first mutants, a batch at a time."""
        return [batch[f"grades/{objective}"] for batch in self._findings.sample.batches]

    def within(self, row: Example) -> Example | None:
        """Return the nearest row that keeps to today's limits."""
        limits = self._evaluator.limits
        row = replace(row, seed_id=min(row.seed_id, row_count(limits.seeds) - 1))
        inputs = Regressions(row.inputs, {}).fitted(limits.seeds, limits.axes.by_column).inputs
        inputs = limits.axes.settled(take(limits.seeds, row.seed_ids), inputs)
        inputs, valid = limits.enforce(inputs, row.seed_ids)
        return replace(row, inputs=inputs) if valid[0] else None

    def resized(self, inputs: Arrays, sizes: Mapping[str, int]) -> Arrays:
        return self._evaluator.limits.axes.resized(inputs, sizes)

    def grade(self, rows: Sequence[Example]) -> dict[str, Graded]:
        """Run at least one row, in batches. No failure is recorded."""
        judged = zip(*(judgements for _, _, judgements in self._tried(rows)), strict=True)
        return {
            objective.name: Graded(
                np.concatenate([grades(each.failed, each.severity) for each in batches]),
                batches[0].by_cause or batches[0].hits.shape[1] == 1,
                [each for each in ("rerun", "errors") if objective.component.wants("judge", each)],
            )
            for objective, batches in zip(self._evaluator.objectives, judged, strict=True)
        }

    def grade_alone(self, objective: str, row: Example) -> float:
        self._findings.reproducer.rows_run += 1
        run = self._evaluator.executor.execute(row.inputs, row.seed_ids)
        judgement = self._objectives[objective].judge(run, steering=False)
        return float(grades(judgement.failed, judgement.severity)[0])

    def reproduce(self, like: Finding, row: Example, is_cause: bool = False) -> Finding | None:
        """Return the finding that a row gives alone, if it fails as `like` does."""
        objective, reproducer = self._objectives[like.objective], self._findings.reproducer
        failure = Failure(objective=objective, name=like.group, is_cause=is_cause)
        evidence = reproducer.fails(failure, row)
        return reproducer.describe(failure, evidence, confirmed=True) if evidence else None

    def groups_hit(self, rows: Sequence[Example]) -> set[str]:
        """Record the failures among rows, and return the ids of their groups."""
        findings = self._findings
        before = {group.id: group.hits for group in findings.groups.values()}
        for batch, run, judgements in self._tried(rows):
            ids: Array = np.full(len(run), self._search.budget.executions + 1)
            findings.record(run, judgements, ids, [each.lineage for each in batch].__getitem__)
        return {g.id for g in findings.groups.values() if g.hits != before.get(g.id)}

    def search_from(
        self, rows: Sequence[Example], first: Sequence[Example], executions: int
    ) -> None:
        """In a replay: try the `first` rows, and then make half of all mutants from `rows`."""
        search = self._search
        self._start()
        self.groups_hit(first)
        search.sampler = _favouring(search.sampler, self._keep(rows))
        search.budget.row_seconds = 0  # Or a slow model's batches would be sized by the clock.
        end = search.budget.executions + executions
        while search.budget.executions < end:
            iterate(search)

    def _tried(
        self, rows: Sequence[Example]
    ) -> Iterator[tuple[Sequence[Example], Execution, list[Judgement]]]:
        size = self._search.scheduler.sizing.batch_size(0)
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            inputs, seed_ids = concatenate([r.inputs for r in batch]), [r.seed_id for r in batch]
            run = self._evaluator.execute(inputs, np.array(seed_ids))
            self._findings.reproducer.rows_run += len(run)
            yield batch, run, self._evaluator.judge(run)

    def _keep(self, rows: Sequence[Example]) -> Array:
        """Put rows in the corpus, as leaders where they are the closest. Return their ids."""
        search, first = self._search, len(self._search.corpus)
        for _, run, judgements in self._tried(rows):
            search.findings.reproducer.rows_run -= len(run)
            ids, seeds = search.budget.spend(len(run)), run.seed_ids
            facts = {"ids": ids, "parent_ids": seeds + 1, "seed_ids": seeds, "novel": ids > 0}
            places = search.corpus.add(run.inputs, facts, ["regression"] * len(run))
            slots = np.full((len(run), len(search.coverage.signal_names)), -np.inf)
            closeness = np.hstack([joint_closeness(judgements), slots])
            won, signals = search.elites.winners(seeds, np.full(len(run), -1), closeness)
            search.elites.promote(seeds[won], signals, places[won], closeness[won, signals])
        return search.corpus.view.ids[first:].copy()


def _favouring(sampler: Component, ids: Array) -> Component:
    """Return a sampler that draws every other parent from these rows."""

    def around(corpus: Corpus, count: int, rng: np.random.Generator, leaders: Leaders) -> Parents:
        rows, signals, _ = sample(sampler, corpus, leaders, count, Lazy(lambda: rng))
        if len(places := np.flatnonzero(np.isin(corpus.ids, ids))):
            is_ours = rng.random(count) < 0.5
            rows[is_ours], signals[is_ours] = rng.choice(places, is_ours.sum()), -1
        return Parents(rows, signals=signals)

    return Component("sampler", sampler.name, around)
