"""The fuzzing loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tensorfuzz_core.execution.behaviour import behaviour, differing
from tensorfuzz_core.execution.executor import Execution, Executor
from tensorfuzz_core.execution.objective import Judgement, Objective, joint_closeness
from tensorfuzz_core.execution.watch import Watch
from tensorfuzz_core.findings.groups import Findings
from tensorfuzz_core.findings.regressions import Regressions, equal_rows
from tensorfuzz_core.host.component import Component, Lazy
from tensorfuzz_core.host.randomness import Randomness
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.search.approaches import Approaches
from tensorfuzz_core.search.backoff import TraceBackoff
from tensorfuzz_core.search.budget import RunBudget
from tensorfuzz_core.search.corpus import CorpusStore
from tensorfuzz_core.search.elites import EliteArchive
from tensorfuzz_core.search.frontier import Frontier
from tensorfuzz_core.search.history import HistoryRecorder
from tensorfuzz_core.search.keeping import keep, prune
from tensorfuzz_core.search.mutation import Job, Results, Stage
from tensorfuzz_core.search.novelty import Novelty
from tensorfuzz_core.search.sampling import sample
from tensorfuzz_core.search.scheduler import MutatorScheduler, Schedule
from tensorfuzz_core.search.sizing import SMALLEST_BATCH, Sizing
from tensorfuzz_core.spec.arrays import Array, Arrays, read_only, row_count, take
from tensorfuzz_core.spec.errors import TensorFuzzError
from tensorfuzz_core.spec.exchange import Outcome
from tensorfuzz_core.spec.results import History

_MOST_DROPPED_IN_A_ROW = 20_000
_REPLAYS = 10
_FIRST_RECHECK = 128


class _Turn(NamedTuple):
    job: Job
    results: Results
    overlap: bool


@dataclass(kw_only=True)
class Search:
    sampler: Component
    scheduler: MutatorScheduler
    stage: Stage
    sizing: Sizing
    limits: Limits
    executor: Executor
    objectives: list[Objective]
    novelty: Novelty | None
    corpus: CorpusStore
    findings: Findings
    approaches: Approaches
    budget: RunBudget
    observers: list[Component]
    steering: bool
    """Whether the sampler follows closeness."""
    note: Callable[[str], None]
    randomness: Randomness
    seed_run: Execution
    regressions: Regressions
    regression_seed_ids: Array
    steps: int = 0
    dropped: int = 0
    started: bool = False
    recorder: HistoryRecorder = field(default_factory=HistoryRecorder)
    _admitted: int = 0
    _dropped_in_a_row: int = 0
    _any_mutant_ran: bool = False
    _skipped: int = 0

    def __post_init__(self) -> None:
        self._seed_judgements = [each.judge_seeds(self.steering) for each in self.objectives]
        self.frontier = Frontier(self.seed_run)
        self.elites = EliteArchive(self._seed_judgements, self.objectives, len(self.frontier))
        self.backoff = TraceBackoff(self.seed_run.model.risks, self.executor.is_large)

    def start(self) -> None:
        """Take in the seeds, which are in the corpus already, and try the regression inputs."""
        self.started, ids = True, self.corpus.view.ids
        self._admitted += int(
            self._admit(self.steps, self.seed_run, self._seed_judgements, ids, ids).sum()
        )
        self._record_failures(self.seed_run, self._seed_judgements, ids, lambda row: ())
        self._try_again(np.flatnonzero(self.regression_seed_ids < len(ids)), alone=True)
        self.recorder.add(self._sample_progress())

    def replay(self, with_seeds: bool) -> None:
        """Try the regression inputs: often enough, and in a batch too, to catch flaky ones."""
        rows = np.arange(len(self.regressions))
        for _ in range(_REPLAYS):
            rows = rows[~self._try_again(rows, alone=True)]
        if len(rows):
            self._try_again(np.resize(rows, max(len(rows), SMALLEST_BATCH)), alone=False)
        if with_seeds:  # A fix that breaks a seed is no fix.
            self._record_failures(
                self.seed_run, self._seed_judgements, self.corpus.view.ids, lambda row: ()
            )

    def closest(self, objective: int) -> tuple[list[Arrays], list[Arrays]]:
        """Return the closest row so far for each signal of an objective, and the seed of each."""
        leaders = self.elites.view
        signals = np.flatnonzero(leaders.objectives == objective)
        seed_ids = leaders.closeness[:, signals].argmax(axis=0)
        rows = [take(self.corpus.view.inputs, at) for at in leaders.rows[seed_ids, signals, None]]
        return rows, [*map(self.limits.seeds_like, rows, seed_ids[:, None])]

    def step(self) -> None:
        """One turn of the algorithm, on a batch. With workers it is a few turns, each dealt out
        before the last is judged. Nothing is under way between steps, so a run can be saved."""
        size, turns = self.sizing.pace(self._mutants_so_far, self.budget, self.stage.can_overlap)
        spare = self.budget.spare(size, turns)
        turn: _Turn | None = self._deal(size, spare)
        while turn:
            turns -= 1
            goes_on = turns and turn.overlap and len(self.corpus) + size <= self.corpus.most_rows
            is_over = not goes_on or self.budget.stop_reason(self.findings.count)
            following = None if is_over else self._deal(size, spare)
            self._take_in(turn, is_busy=following is not None)
            turn = following

    @property
    def _mutants_so_far(self) -> int:
        return self.budget.executions - self.corpus.seed_count

    @property
    def _watch(self) -> Watch:
        return self.executor.watch if self.backoff.is_due(self.steps) else Watch.NOTHING

    @cached_property
    def _needs_watching(self) -> Array:
        """A mask of the signals that come from inside the models."""
        masks = [objective.reads_risks() for objective in self.objectives]
        return np.concatenate([*masks, np.ones(len(self.frontier), bool)])

    def recheck(self, before: int) -> None:
        """Each time that the executions have grown fourfold, see if a seed still gives the same."""
        periods = [
            ((n - self.corpus.seed_count) // _FIRST_RECHECK).bit_length()
            for n in (before, self.budget.executions)
        ]
        if (periods[0] + 1) // 2 == (periods[1] + 1) // 2 or self.budget.affordable(2) < 2:
            return
        first = self.seed_run.take(np.array([0]))
        again = self.executor.execute(first.inputs, first.seed_ids, self.executor.watch)
        self.budget.spend(1)
        if changed := differing(behaviour(first), behaviour(again)):
            which, _, output = changed[0].partition("/")
            self.note(
                f"The {which}'s output {output!r} has changed for the same seed, so it is random "
                "or keeps state from earlier rows. Only failures that hold alone count as findings."
            )

    def signal_names(self) -> list[str]:
        slots = [f"decisions: slot {slot}" for slot in range(len(self.frontier))]
        return [name for objective in self.objectives for name in objective.signal_names()] + slots

    def history(self) -> History:
        owners = self.elites.view.objectives
        return self.recorder.history(self._sample_progress(), self.signal_names(), owners)

    def save_state(self) -> dict[str, Any]:
        return {
            "started": self.started,
            "steps": self.steps,
            "dropped": self.dropped,
            "admitted": self._admitted,
            "dropped_in_a_row": self._dropped_in_a_row,
            "any_mutant_ran": self._any_mutant_ran,
            "skipped": self._skipped,
        }

    def load_state(self, state: Arrays) -> None:
        self.started, self._any_mutant_ran = bool(state["started"]), bool(state["any_mutant_ran"])
        self.steps, self._admitted = int(state["steps"]), int(state["admitted"])
        self._skipped = int(state.get("skipped", 0))
        self.dropped, self._dropped_in_a_row = int(state["dropped"]), int(state["dropped_in_a_row"])

    def _sample_progress(self) -> Array:
        counts = [self.budget.executions, self.budget.seconds, len(self.corpus), self._admitted]
        return np.concatenate([counts, self.elites.best])

    def _judgements(self, run: Execution, is_busy: bool = False) -> list[Judgement]:
        return [objective.judge(run, self.steering, is_busy) for objective in self.objectives]

    def _try_again(self, rows: Array, alone: bool) -> Array:
        """Run some regression inputs. Return a mask of those that fail."""
        if not len(rows):
            return np.zeros(0, bool)
        failed = self._try(
            take(self.regressions.inputs, rows), rows, [1] * len(rows) if alone else None
        )
        for at, row in enumerate(rows):
            if (count := row_count(batch := self.regressions.batch(row))) > 1:
                failed[at] |= self._try(batch, np.full(count, row), None, only_last=True)[-1]
        return failed

    def _try(
        self, inputs: Arrays, rows: Array, sizes: list[int] | None, only_last: bool = False
    ) -> Array:
        seed_ids = self.regression_seed_ids[rows]
        run = self.executor.execute(inputs, seed_ids, self.executor.watch, sizes)
        ids = self.budget.spend(1).repeat(len(run)) if only_last else self.budget.spend(len(run))
        is_seed = equal_rows(inputs, take(self.limits.seeds, seed_ids))
        counts = (np.arange(len(run)) == len(run) - 1) | (not only_last)
        judgements = [
            replace(each, hits=each.hits & counts[:, None]) for each in self._judgements(run)
        ]
        self._record_failures(
            run, judgements, ids, lambda row: () if is_seed[row] else ("regression",)
        )
        return _any_failed(judgements)

    def _rng(self, step: int, owner: Component | str) -> np.random.Generator:
        return self.randomness.for_iteration(step, owner)

    def _deal(self, count: int, spare: int | None) -> _Turn:
        self.steps += 1
        corpus, leaders, rng = self.corpus.view, self.elites.view, partial(self._rng, self.steps)
        if not self.backoff.is_due(self.steps):
            leaders = replace(leaders, settled=read_only(leaders.settled | self._needs_watching))
        parents, signals, overlap = sample(
            self.sampler, corpus, leaders, count, Lazy(lambda: rng(self.sampler))
        )
        job = Job(
            schedule=self.scheduler.deal(
                parents, corpus.seed_ids[parents], signals, rng("mutation")
            ),
            step=self.steps,
            spare=spare,
            goals=self.frontier.goals(),
            watch=self._watch,
        )
        return _Turn(job, self.stage.start(job, corpus), overlap)

    def _take_in(self, turn: _Turn, is_busy: bool) -> None:
        (mutants, run), job = turn.results(), turn.job
        self.scheduler.charge(job.schedule, mutants.gradient_costs)
        self.budget.executions += int(mutants.gradient_costs.sum())
        self.dropped += (dropped := len(job.schedule) - len(mutants.schedule))
        self._dropped_in_a_row = 0 if mutants.schedule else self._dropped_in_a_row + dropped
        if self._dropped_in_a_row >= _MOST_DROPPED_IN_A_ROW:
            raise self._nothing_tested()
        if run:
            self._any_mutant_ran |= bool(run.ran.any())
            self.approaches.record(run.model.risks)
            outcome, ids = self._judge(run, replace(job, schedule=mutants.schedule), is_busy)
            self._admitted += int(outcome.novel.sum())
            keep(
                self.corpus, self.elites, self.scheduler, outcome, ids, mutants.schedule.mutator_ids
            )
        if not is_busy and self.corpus.needs_pruning():
            evicted = prune(self.corpus, self.elites)
            if len(evicted) and len(evicted := self.frontier.forget(evicted)) and self.novelty:
                self.novelty.index.call("forget", ids=evicted)
        if run and self.recorder.is_due(job.step):
            self.recorder.add(self._sample_progress())

    def _judge(self, run: Execution, job: Job, is_busy: bool) -> tuple[Outcome, Array]:
        """Record the failures, and say what became of each row. Also return the rows' ids."""
        schedule, ids = job.schedule, self.budget.spend(len(run))
        judgements = self._judgements(run, is_busy)
        fresh = self._record_failures(run, judgements, ids, partial(self._lineage, schedule))
        parent_ids = self.corpus.view.ids[schedule.parents]
        novel = self._admit(job.step, run, judgements, ids, parent_ids)
        closeness, failed = joint_closeness(judgements), _any_failed(judgements)
        signals, is_watched = schedule.signals, bool(job.watch)
        if is_watched and len(self.frontier):
            slots, rng = signals - self.elites.first_slot, self._rng(job.step, "frontier")
            advance = self.frontier.advance(run, ids, run.complete & ~failed, novel, slots, rng)
            for slot, start in advance.moved.items():
                self.elites.restart(slot, self.corpus.view, *start)
            novel, closeness = advance.novel, np.hstack([closeness, advance.closeness])
            signals = np.where(np.isin(slots, list(advance.moved)), -1, signals)
        elif len(self.frontier):
            closeness = np.hstack([closeness, np.full((len(run), len(self.frontier)), -np.inf)])
        self._plan_watching(job, run, judgements, ids)
        outcome = Outcome(
            inputs=run.inputs,
            parent_ids=read_only(parent_ids),
            seed_ids=read_only(schedule.seed_ids),
            signals=read_only(signals),
            closeness=read_only(closeness),
            gain=read_only(self.elites.gains(schedule.seed_ids, closeness)),
            novel=read_only(novel),
            failed=read_only(failed),
            repeated=read_only(failed & ~fresh),
        )
        self.scheduler.observe(outcome, schedule.mutator_ids)
        for observer in self.observers:
            observer.call("observe", outcome=outcome)
        return outcome, ids

    def _plan_watching(
        self, job: Job, run: Execution, judgements: list[Judgement], ids: Array
    ) -> None:
        mutants, risks = self._mutants_so_far, run.model.risks
        # One cause of NaN is told from another by the risks that a row reached.
        has_causes = bool(risks) and any(each.by_cause and each.failed.any() for each in judgements)
        if job.watch:
            self.backoff.follow(mutants, risks, (self.frontier.ways.last_new or 0) >= ids[0])
        if job.watch or has_causes:
            is_needed = has_causes or self.frontier.has_work(int(ids[-1]))
            self.backoff.schedule(job.step, mutants, is_needed)

    def check_something_was_tested(self) -> None:
        if self._dropped_in_a_row == self.dropped > 0 and not self._any_mutant_ran:
            raise self._nothing_tested()

    def unchecked(self, searching: bool) -> Iterator[str]:
        if searching and not self._any_mutant_ran:
            cause = (
                "The model raised on each"
                if self.steps
                else "The budget ended among the seeds: raise it"
            )
            yield f"No mutant was checked, so nothing was searched. {cause}."
        own = [text for each in self.objectives for text in each.component.call("unchecked") or ()]
        yield from dict.fromkeys([*map(str, own), *self.executor.model.info.unchecked])
        yield from self.executor.reference.info.unchecked if self.executor.reference else ()
        if not self.executor.model.gave_values:
            yield "The model returned no values for any row, so there was nothing to check."
        if self._skipped:
            yield (
                f"A check was skipped on {self._skipped:,} rows, since the reference or the row's "
                "seed raised an error. Fix that, or narrow `inputs`."
            )
        if self.findings.reproducer.ran_out_of_time and self.findings.flaky_count:
            yield "The time ran out before a failure could be confirmed. Raise `seconds`."

    def _nothing_tested(self) -> TensorFuzzError:
        return TensorFuzzError(
            f"{self._dropped_in_a_row:,} mutants in a row broke the input limits, so nothing is "
            "being tested. Either `project` leaves the other limits, or a mutator gives NaN."
        )

    def _lineage(self, schedule: Schedule, row: int) -> tuple[str, ...]:
        mutator = self.scheduler.mutators[schedule.mutator_ids[row]]
        return self.corpus.lineage(int(schedule.parents[row]), mutator.name)

    def _record_failures(
        self,
        run: Execution,
        judgements: list[Judgement],
        ids: Array,
        lineage_of: Callable[[int], tuple[str, ...]],
    ) -> Array:
        self._skipped += max(judgement.skipped for judgement in judgements)
        fresh = self.findings.record(run, judgements, ids, lineage_of)
        while self.findings.settled:
            group = self.findings.settled.pop()
            self.elites.settle(self.objectives.index(group.objective), group.name)
        return fresh

    def _admit(
        self, step: int, run: Execution, judgements: list[Judgement], ids: Array, parent_ids: Array
    ) -> Array:
        if self.novelty is None:
            return np.zeros(len(run), bool)
        index = self.novelty.index
        # Failures stay out, or the search would spend itself on one bug.
        eligible = run.complete & ~_any_failed(judgements)
        return self.novelty.admit(
            run, ids, parent_ids, eligible, Lazy(lambda: self._rng(step, index))
        )


def _any_failed(judgements: list[Judgement]) -> Array:
    return np.asarray(np.logical_or.reduce([judgement.failed for judgement in judgements]))
