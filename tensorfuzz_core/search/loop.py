"""The fuzzing loop. Each iteration takes a batch through five stages: sample, mutate, run, judge
and keep."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.execution.objective import Judgement, joint_closeness
from tensorfuzz_core.findings.groups import Findings
from tensorfuzz_core.host.component import Component, Lazy
from tensorfuzz_core.host.randomness import Randomness
from tensorfuzz_core.search.budget import RunBudget
from tensorfuzz_core.search.corpus import CorpusStore
from tensorfuzz_core.search.coverage import Coverage
from tensorfuzz_core.search.elites import EliteArchive
from tensorfuzz_core.search.evaluator import Evaluator, any_failed
from tensorfuzz_core.search.mutation import Job, Results, Stage
from tensorfuzz_core.search.sampling import sample
from tensorfuzz_core.search.scheduler import Scheduler
from tensorfuzz_core.search.statistics import Statistics
from tensorfuzz_core.spec.arrays import Array, read_only, take
from tensorfuzz_core.spec.exchange import Outcome


class Iteration(NamedTuple):
    """One whose mutants are being made and run."""

    job: Job
    results: Results
    may_overlap: bool


@dataclass(kw_only=True)
class Search:
    sampler: Component
    scheduler: Scheduler
    stage: Stage
    evaluator: Evaluator
    coverage: Coverage
    findings: Findings
    corpus: CorpusStore
    elites: EliteArchive
    observers: list[Component]
    budget: RunBudget
    stats: Statistics
    randomness: Randomness

    def judge_seeds(self) -> None:
        """They are in the corpus already."""
        run, judgements = self.evaluator.seed_run, self.evaluator.seed_judgements
        ids, rng = self.corpus.view.ids, partial(self.randomness.for_iteration, 0)
        eligible, most = run.complete & ~any_failed(judgements), self.scheduler.sizing.most_rows()
        parts = np.arange(len(run)) // most
        for number in range(parts[-1] + 1):
            part = eligible & (parts == number)
            self.stats.admitted += int(self.coverage.admit(run, ids, ids, part, rng).sum())
        self.stats.started = True
        self.record_failures(run, judgements, ids, lambda row: ())

    def begin(self, count: int, spare: int | None) -> Iteration:
        """Sample `count` parents, and have the stage mutate them and run the mutants."""
        self.stats.iterations = number = self.stats.iterations + 1
        corpus, rng = self.corpus.view, partial(self.randomness.for_iteration, number)
        watch = self.scheduler.watch(number, self.evaluator.executor.watch)
        leaders = self.elites.view if watch else self.elites.view_unwatched
        parents, signals, may_overlap = sample(
            self.sampler, corpus, leaders, count, Lazy(lambda: rng(self.sampler))
        )
        schedule = self.scheduler.deal(parents, corpus.seed_ids[parents], signals, rng)
        targets = self.coverage.targets(self.elites.first_of_coverage)
        job = Job(schedule=schedule, iteration=number, spare=spare, targets=targets, watch=watch)
        return Iteration(job, self.stage.start(job, corpus), may_overlap)

    def finish(self, iteration: Iteration, is_busy: bool) -> None:
        """Judge the mutants, and keep the best. `is_busy` says that the next one has begun."""
        (mutants, run), job = iteration.results(), iteration.job
        self.scheduler.charge(job.schedule, mutants.gradient_costs)
        self.budget.executions += int(mutants.gradient_costs.sum())
        self.stats.count(len(job.schedule), run)
        if run:
            ids = self.budget.spend(len(run))
            has_workers = self.scheduler.sizing.config.has_workers  # Threads leave the model free.
            made = replace(job, schedule=mutants.schedule)
            outcome = self._judge(run, ids, made, is_busy and has_workers)
            self.scheduler.observe(outcome)
            for observer in self.observers:
                observer.call("observe", outcome=outcome)
            self._keep(outcome, ids)
        if not is_busy and self.corpus.needs_pruning():
            self.coverage.forget(self.elites.prune(self.corpus))
        if run and self.stats.recorder.is_due(job.iteration):
            self.stats.recorder.add(self.progress())

    def record_failures(
        self,
        run: Execution,
        judgements: list[Judgement],
        ids: Array,
        lineage_of: Callable[[int], tuple[str, ...]],
    ) -> Array:
        """Return a mask of the rows that failed in a group which had not been found before."""
        self.stats.skipped += max(judgement.skipped for judgement in judgements)
        fresh = self.findings.record(run, judgements, ids, lineage_of)
        while self.findings.settled:
            group = self.findings.settled.pop()
            self.elites.settle(group.objective, group.name)
        return fresh

    def progress(self) -> Array:
        """Return a sample for the run's history."""
        budget = self.budget
        counts = [budget.executions, budget.seconds, len(self.corpus), self.stats.admitted]
        return np.concatenate([counts, self.elites.best])

    def _judge(self, run: Execution, ids: Array, job: Job, is_busy: bool) -> Outcome:
        """Ask the objectives which rows failed, and coverage which are novel."""
        schedule, rng = job.schedule, partial(self.randomness.for_iteration, job.iteration)
        parent_ids = self.corpus.view.ids[schedule.parents]
        judgements = self.evaluator.judge(replace(run, may_sample=True), is_busy)
        failed = any_failed(judgements)
        fresh = self.record_failures(run, judgements, ids, partial(self._lineage, job))

        # Failures are never novel, or the search would spend itself on one bug.
        eligible = run.complete & ~failed
        novel = self.coverage.admit(run, ids, parent_ids, eligible, rng)
        own_signals = schedule.signals - self.elites.first_of_coverage
        explored = self.coverage.explore(run, ids, eligible, novel, own_signals, job.watch, rng)
        signals = self.elites.restart(explored.restarts, self.corpus.view, schedule.signals)
        closeness = np.hstack([joint_closeness(judgements), explored.closeness])

        self.scheduler.review_trace(job, int(ids[-1]), run, judgements, explored)
        return Outcome(
            inputs=run.inputs,
            parent_ids=read_only(parent_ids),
            seed_ids=read_only(schedule.seed_ids),
            mutator_ids=read_only(schedule.mutator_ids),
            signals=read_only(signals),
            closeness=read_only(closeness),
            gain=read_only(self.elites.gains(schedule.seed_ids, closeness)),
            novel=read_only(explored.novel),
            failed=read_only(failed),
            repeated=read_only(failed & ~fresh),
        )

    def _keep(self, outcome: Outcome, ids: Array) -> None:
        """Add the novel rows and the new leaders to the corpus."""
        seed_ids, closeness, novel = outcome.seed_ids, outcome.closeness, outcome.novel
        self.stats.admitted += int(novel.sum())
        winners, signals = self.elites.winners(seed_ids, outcome.signals, closeness)
        if not len(kept := np.union1d(np.flatnonzero(novel), winners)):
            return
        facts = {"ids": ids, "parent_ids": outcome.parent_ids, "seed_ids": seed_ids, "novel": novel}
        names = [self.scheduler.names[each] for each in outcome.mutator_ids[kept]]
        positions = self.corpus.add(take(outcome.inputs, kept), take(facts, kept), names)
        positions = positions[np.searchsorted(kept, winners)]
        self.elites.promote(seed_ids[winners], signals, positions, closeness[winners, signals])

    def _lineage(self, job: Job, row: int) -> tuple[str, ...]:
        mutator = self.scheduler.names[job.schedule.mutator_ids[row]]
        return self.corpus.lineage(int(job.schedule.parents[row]), mutator)
