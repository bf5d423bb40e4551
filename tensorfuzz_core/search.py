"""The fuzzing loop."""

from dataclasses import dataclass, field, replace

import numpy as np

from tensorfuzz_core.approaches import Approaches
from tensorfuzz_core.arrays import Array, read_only, take
from tensorfuzz_core.budget import Budget
from tensorfuzz_core.component import Component, Lazy
from tensorfuzz_core.corpus import CorpusStore
from tensorfuzz_core.errors import TensorFuzzError
from tensorfuzz_core.evaluation import Evaluation, Evaluator
from tensorfuzz_core.exchange import Outcome, Parents
from tensorfuzz_core.findings import Findings
from tensorfuzz_core.judging import Judge, Ruling, joint_closeness
from tensorfuzz_core.leaderboard import Leaderboard
from tensorfuzz_core.limits import Limits
from tensorfuzz_core.mutation import Children, Mutation
from tensorfuzz_core.novelty import Novelty
from tensorfuzz_core.randomness import Randomness

_SMALLEST_BATCH, _LARGEST_BATCH = 32, 4096
_BATCH_BYTES = 2**25
_STEPS_BEFORE_DOUBLING = 50
_MOST_DROPPED_IN_A_ROW = 20_000


def automatic_batch_size(executions: int, row_bytes: int) -> int:
    """Small batches climb in fewer executions and large ones run faster, so the size doubles as
    the run goes on. No clock is involved, which keeps runs repeatable."""
    doublings = (executions // (2 * _SMALLEST_BATCH * _STEPS_BEFORE_DOUBLING)).bit_length()
    return max(1, min(_SMALLEST_BATCH << doublings, _LARGEST_BATCH, _BATCH_BYTES // row_bytes))


@dataclass(kw_only=True)
class Search:
    sampler: Component
    mutation: Mutation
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
    steps: int = 0
    dropped: int = 0
    _dropped_in_a_row: int = 0
    _any_mutant_ran: bool = False
    _board: Leaderboard = field(init=False)

    def start(self, seeds: Evaluation) -> None:
        """Judge the seeds, which are in the corpus already, and show them to the index."""
        ids = self.corpus.view.ids
        rulings = [judge.rule(seeds, self.steering) for judge in self.judges]
        self._board = Leaderboard(rulings, self.judges)
        self._admit(seeds, rulings, ids)
        self._record_failures(seeds, rulings, ids, None)

    def step(self) -> None:
        self.steps += 1
        parents, signals = self._sample()
        children = self._enforce_limits(self.mutation.mutate(parents, signals, self._rng))
        if children is None:
            return
        ids = self.budget.executions + 1 + np.arange(len(children.seed_ids))
        run = self.evaluator.evaluate(children.inputs, children.seed_ids, self.steering)
        self.budget.executions += len(run)
        self.approaches.record(run.model.risks)
        rulings = [judge.rule(run, self.steering) for judge in self.judges]
        fresh = self._record_failures(run, rulings, ids, children)
        novel = self._admit(run, rulings, ids)
        closeness = joint_closeness(rulings)
        gain = self._board.gains(children.seed_ids, closeness)
        self._keep(children, ids, novel, closeness)
        failed = _any_failed(rulings)
        outcome = Outcome(
            inputs=children.inputs,
            parent_ids=read_only(children.parent_ids),
            seed_ids=read_only(children.seed_ids),
            signals=read_only(children.signals),
            closeness=read_only(closeness),
            gain=read_only(gain),
            novel=read_only(novel),
            failed=read_only(failed),
            repeated=read_only(failed & ~fresh),
        )
        self.mutation.observe(outcome, children)
        for observer in self.observers:
            observer.call("observe", outcome=outcome)

    def _rng(self, owner: Component | str) -> np.random.Generator:
        return self.randomness.for_step(self.steps, owner)

    def _sample(self) -> tuple[Array, Array]:
        size = self.batch_size or automatic_batch_size(
            self.budget.executions - self.corpus.seed_count, self.corpus.row_bytes
        )
        count, sampler = self.budget.affordable(size), self.sampler
        choice = sampler.call(
            "sample",
            corpus=self.corpus.view,
            count=count,
            rng=Lazy(lambda: self._rng(sampler)),
            leaders=Lazy(lambda: self._board.view),
        )
        if not isinstance(choice, Parents):
            choice = Parents(choice, signals=np.full(count, -1))
        checked = []
        for what, values, low, high in (
            ("positions", choice.rows, 0, len(self.corpus)),
            ("signals", choice.signals, -1, self._board.rows.shape[1]),
        ):
            array = sampler.rows(values, count, what, axes=1)
            if array.dtype.kind not in "iu" or array.min() < low or array.max() >= high:
                raise sampler.fault(f"must return {what} that are integers in [{low}, {high}).")
            checked.append(array.astype(int))
        return checked[0], checked[1]

    def _enforce_limits(self, children: Children) -> Children | None:
        inputs, valid = self.limits.enforce(children.inputs, children.seed_ids)
        children = replace(children, inputs=inputs)
        self.dropped += int((~valid).sum())
        if valid.any():
            self._dropped_in_a_row, self._any_mutant_ran = 0, True
            return children if valid.all() else children.take(valid)
        self._dropped_in_a_row += len(valid)
        if self._dropped_in_a_row >= _MOST_DROPPED_IN_A_ROW:
            raise self._nothing_tested()
        return None

    def check_something_was_tested(self) -> None:
        if self.dropped and not self._any_mutant_ran:
            raise self._nothing_tested()

    def _nothing_tested(self) -> TensorFuzzError:
        return TensorFuzzError(
            f"{self._dropped_in_a_row:,} mutants in a row broke the input limits, so nothing is "
            "being tested. Either `project` leaves the other limits, or a mutator gives NaN."
        )

    def _record_failures(
        self, run: Evaluation, rulings: list[Ruling], ids: Array, children: Children | None
    ) -> Array:
        def lineage_of(row: int) -> tuple[str, ...]:
            if children is None:
                return ()
            maker = self.mutation.mutators[children.makers[row]].name
            return (*self.corpus.lineage(int(children.parent_ids[row])), maker)

        before = self.findings.count
        with self.budget.clock_paused():
            fresh = self.findings.record(run, rulings, ids, lineage_of)
        for objective, group in self.findings.found[before:]:
            self._board.settle(objective, group)
        return fresh

    def _admit(self, run: Evaluation, rulings: list[Ruling], ids: Array) -> Array:
        if self.novelty is None:
            return np.zeros(len(run), bool)
        index = self.novelty.index
        # Failures stay out, or the search would spend itself on one bug.
        eligible = run.ran & ~_any_failed(rulings)
        return self.novelty.admit(run, ids, eligible, Lazy(lambda: self._rng(index)))

    def _keep(self, children: Children, ids: Array, novel: Array, closeness: Array) -> None:
        """Add the novel rows and the new leaders to the corpus."""
        if not (novel.any() or closeness.size):
            return
        winners, signals = self._board.winners(children.seed_ids, children.signals, closeness)
        kept = np.union1d(np.flatnonzero(novel), winners)
        if not len(kept):
            return
        facts = {
            "ids": ids,
            "parent_ids": children.parent_ids,
            "seed_ids": children.seed_ids,
            "novel": novel,
        }
        makers = [self.mutation.mutators[maker].name for maker in children.makers[kept]]
        positions = self.corpus.add(take(children.inputs, kept), take(facts, kept), makers)
        positions = positions[np.searchsorted(kept, winners)]
        self._board.crown(
            children.seed_ids[winners], signals, positions, closeness[winners, signals]
        )
        if self.corpus.needs_pruning():
            moved_to, evicted = self.corpus.prune(self._board.rows.ravel())
            self._board.rows = moved_to[self._board.rows]
            if self.novelty and len(evicted):
                self.novelty.index.call("forget", ids=evicted)


def _any_failed(rulings: list[Ruling]) -> Array:
    return np.asarray(np.logical_or.reduce([ruling.failed for ruling in rulings]))
