"""The fuzzing loop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tensorfuzz_core.approaches import Approaches
from tensorfuzz_core.arrays import Array, Arrays, read_only, take
from tensorfuzz_core.breeding import Brood, Job
from tensorfuzz_core.budget import Budget
from tensorfuzz_core.component import Component, Lazy
from tensorfuzz_core.corpus import CorpusStore
from tensorfuzz_core.errors import TensorFuzzError
from tensorfuzz_core.evaluation import Evaluation, Evaluator
from tensorfuzz_core.exchange import Corpus, Outcome, Parents
from tensorfuzz_core.findings.groups import Findings
from tensorfuzz_core.findings.regressions import Regressions, equal_rows
from tensorfuzz_core.history import Chronicle
from tensorfuzz_core.judging import Judge, Ruling, joint_closeness
from tensorfuzz_core.leaderboard import Leaderboard
from tensorfuzz_core.limits import Limits
from tensorfuzz_core.mutation import Mutation, Order
from tensorfuzz_core.novelty import Novelty
from tensorfuzz_core.randomness import Randomness
from tensorfuzz_core.results import History

_SMALLEST_BATCH, _LARGEST_BATCH = 32, 8192
_BATCH_BYTES = 2**25
_STEPS_BEFORE_DOUBLING = 50
_MOST_DROPPED_IN_A_ROW = 20_000
_REPLAYS = 10
_STATE = ("started", "steps", "dropped", "_admitted", "_dropped_in_a_row", "_any_mutant_ran")


def automatic_batch_size(executions: int, row_bytes: int, workers: int = 1) -> int:
    """Small batches climb in fewer executions and large ones run faster, so the size doubles as
    the run goes on. No clock is involved, which keeps runs repeatable."""
    doublings = (
        executions // (2 * workers * _SMALLEST_BATCH * _STEPS_BEFORE_DOUBLING)
    ).bit_length()
    return workers * max(
        1, min(_SMALLEST_BATCH << doublings, _LARGEST_BATCH, _BATCH_BYTES // row_bytes)
    )


@dataclass(kw_only=True)
class Search:
    sampler: Component
    mutation: Mutation
    produce: Callable[[Job, Corpus], tuple[Brood, Evaluation | None]]
    """Mutates, enforces the limits and predicts: here, or on the workers."""
    workers: int
    limits: Limits
    evaluator: Evaluator
    judges: list[Judge]
    novelty: Novelty | None
    corpus: CorpusStore
    findings: Findings
    approaches: Approaches
    budget: Budget
    observers: list[Component]
    steering: bool
    """Whether the sampler follows closeness."""
    batch_size: int | None
    randomness: Randomness
    seed_run: Evaluation
    regressions: Regressions
    regression_seed_ids: Array
    steps: int = 0
    dropped: int = 0
    started: bool = False
    chronicle: Chronicle = field(default_factory=Chronicle)
    _admitted: int = 0
    _dropped_in_a_row: int = 0
    _any_mutant_ran: bool = False

    def __post_init__(self) -> None:
        self._seed_rulings = self._judge(self.seed_run)
        self.board = Leaderboard(self._seed_rulings, self.judges)

    def start(self) -> None:
        """Take in the seeds, which are in the corpus already, and try the regression inputs."""
        self.started, ids = True, self.corpus.view.ids
        self._admitted += int(self._admit(self.seed_run, self._seed_rulings, ids, ids).sum())
        self._record_failures(self.seed_run, self._seed_rulings, ids, lambda row: ())
        self._try_again(np.arange(len(self.regressions)), alone=True)
        self.chronicle.add(self._sample_progress())

    def replay(self) -> None:
        """Try only the regression inputs: often enough, and in a batch too, to catch flaky ones."""
        rows = np.arange(len(self.regressions))
        for _ in range(_REPLAYS):
            rows = rows[~self._try_again(rows, alone=True)]
        if len(rows):
            self._try_again(np.resize(rows, max(len(rows), _SMALLEST_BATCH)), alone=False)

    def step(self) -> None:
        self.steps += 1
        children, run = self._produce(*self._sample())
        if run is None:
            return
        ids = self.budget.executions + 1 + np.arange(len(run))
        self.budget.executions += len(run)
        self.approaches.record(run.model.risks)
        rulings = self._judge(run)
        fresh = self._record_failures(run, rulings, ids, partial(self._lineage, children))
        parent_ids = self.corpus.view.ids[children.parents]
        novel = self._admit(run, rulings, ids, parent_ids)
        closeness, failed = joint_closeness(rulings), _any_failed(rulings)
        outcome = Outcome(
            inputs=run.inputs,
            parent_ids=read_only(parent_ids),
            seed_ids=read_only(children.seed_ids),
            signals=read_only(children.signals),
            closeness=read_only(closeness),
            gain=read_only(self.board.gains(children.seed_ids, closeness)),
            novel=read_only(novel),
            failed=read_only(failed),
            repeated=read_only(failed & ~fresh),
        )
        self.mutation.observe(outcome, children.makers)
        for observer in self.observers:
            observer.call("observe", outcome=outcome)
        self._keep(outcome, ids, children.makers)
        self._admitted += int(novel.sum())
        if self.chronicle.is_due(self.steps):
            self.chronicle.add(self._sample_progress())

    def history(self) -> History:
        names = [name for judge in self.judges for name in judge.signal_names()]
        return self.chronicle.history(self._sample_progress(), names, self.board.view.objectives)

    def save_state(self) -> Arrays:
        return {name.lstrip("_"): np.array(getattr(self, name)) for name in _STATE}

    def load_state(self, state: Arrays) -> None:
        for name in _STATE:
            setattr(self, name, state[name.lstrip("_")].item())

    def _sample_progress(self) -> Array:
        counts = [self.budget.executions, self.budget.seconds, len(self.corpus), self._admitted]
        return np.concatenate([counts, self.board.best])

    def _judge(self, run: Evaluation) -> list[Ruling]:
        return [judge.rule(run, self.steering) for judge in self.judges]

    def _try_again(self, rows: Array, alone: bool) -> Array:
        """Run some regression inputs. Return a mask of those that fail."""
        if not len(rows):
            return np.zeros(0, bool)
        inputs, seed_ids = take(self.regressions.inputs, rows), self.regression_seed_ids[rows]
        run = self.evaluator.evaluate(inputs, seed_ids, self.steering, 1 if alone else None)
        ids = self.budget.executions + 1 + np.arange(len(run))
        self.budget.executions += len(run)
        is_seed = equal_rows(inputs, take(self.limits.seeds, seed_ids))
        rulings = self._judge(run)
        self._record_failures(
            run, rulings, ids, lambda row: () if is_seed[row] else ("regression",)
        )
        return _any_failed(rulings)

    def _rng(self, owner: Component | str) -> np.random.Generator:
        return self.randomness.for_step(self.steps, owner)

    def _sample(self) -> tuple[Array, Array]:
        size = self.batch_size or automatic_batch_size(
            self.budget.executions - self.corpus.seed_count, self.corpus.row_bytes, self.workers
        )
        count, sampler = self.budget.affordable(size), self.sampler
        if self.batch_size is None:
            count = self.budget.brief(count)
        choice = sampler.call(
            "sample",
            corpus=self.corpus.view,
            count=count,
            rng=Lazy(lambda: self._rng(sampler)),
            leaders=Lazy(lambda: self.board.view),
        )
        if not isinstance(choice, Parents):
            choice = Parents(choice, signals=np.full(count, -1))
        checked = []
        for what, values, low, high in (
            ("positions", choice.rows, 0, len(self.corpus)),
            ("signals", choice.signals, -1, self.board.rows.shape[1]),
        ):
            array = sampler.rows(values, count, what, axes=1)
            if array.dtype.kind not in "iu" or array.min() < low or array.max() >= high:
                raise sampler.fault(f"must return {what} that are integers in [{low}, {high}).")
            checked.append(array.astype(int))
        return checked[0], checked[1]

    def _produce(self, parents: Array, signals: Array) -> tuple[Order, Evaluation | None]:
        corpus, left = self.corpus.view, self.budget.executions_left
        order = self.mutation.deal(
            parents, corpus.seed_ids[parents], signals, self._rng("mutation")
        )
        job = Job(order=order, step=self.steps, spare=None if left is None else left - len(order))
        brood, run = self.produce(job, corpus)
        self.mutation.charge(order, brood.gradient_costs)
        self.budget.executions += int(brood.gradient_costs.sum())
        self.dropped += len(order) - len(brood.order)
        self._any_mutant_ran |= run is not None
        self._dropped_in_a_row = self._dropped_in_a_row + len(order) if run is None else 0
        if self._dropped_in_a_row >= _MOST_DROPPED_IN_A_ROW:
            raise self._nothing_tested()
        return brood.order, run

    def check_something_was_tested(self) -> None:
        if self.dropped and not self._any_mutant_ran:
            raise self._nothing_tested()

    def _nothing_tested(self) -> TensorFuzzError:
        return TensorFuzzError(
            f"{self._dropped_in_a_row:,} mutants in a row broke the input limits, so nothing is "
            "being tested. Either `project` leaves the other limits, or a mutator gives NaN."
        )

    def _lineage(self, children: Order, row: int) -> tuple[str, ...]:
        maker = self.mutation.mutators[children.makers[row]]
        return self.corpus.lineage(int(children.parents[row]), maker.name)

    def _record_failures(
        self,
        run: Evaluation,
        rulings: list[Ruling],
        ids: Array,
        lineage_of: Callable[[int], tuple[str, ...]],
    ) -> Array:
        before = self.findings.count
        with self.budget.clock_running(False):
            fresh = self.findings.record(run, rulings, ids, lineage_of)
        for group in self.findings.found[before:]:
            self.board.settle(self.judges.index(group.judge), group.name)
        return fresh

    def _admit(
        self, run: Evaluation, rulings: list[Ruling], ids: Array, parent_ids: Array
    ) -> Array:
        if self.novelty is None:
            return np.zeros(len(run), bool)
        index = self.novelty.index
        # Failures stay out, or the search would spend itself on one bug.
        eligible = run.ran & ~_any_failed(rulings)
        return self.novelty.admit(run, ids, parent_ids, eligible, Lazy(lambda: self._rng(index)))

    def _keep(self, outcome: Outcome, ids: Array, makers: Array) -> None:
        """Add the novel rows and the new leaders to the corpus."""
        seed_ids, closeness = outcome.seed_ids, outcome.closeness
        winners, signals = self.board.winners(seed_ids, outcome.signals, closeness)
        if not len(kept := np.union1d(np.flatnonzero(outcome.novel), winners)):
            return
        facts = {
            "ids": ids,
            "parent_ids": outcome.parent_ids,
            "seed_ids": seed_ids,
            "novel": outcome.novel,
        }
        names = [self.mutation.mutators[maker].name for maker in makers[kept]]
        positions = self.corpus.add(take(outcome.inputs, kept), take(facts, kept), names)
        positions = positions[np.searchsorted(kept, winners)]
        self.board.crown(seed_ids[winners], signals, positions, closeness[winners, signals])
        if self.corpus.needs_pruning():
            if self.corpus.is_full:
                self.board.thin(self.corpus.room_when_full)
            moved_to, evicted = self.corpus.prune(self.board.rows.ravel())
            self.board.rows = moved_to[self.board.rows]
            if self.novelty and len(evicted):
                self.novelty.index.call("forget", ids=evicted)


def _any_failed(rulings: list[Ruling]) -> Array:
    return np.asarray(np.logical_or.reduce([ruling.failed for ruling in rulings]))
