"""Tries the inputs of earlier findings again, and those that the objectives ask for."""

from dataclasses import dataclass, replace

import numpy as np

from tensorfuzz_core.findings.regressions import Regressions, equal_rows
from tensorfuzz_core.search.evaluator import any_failed
from tensorfuzz_core.search.loop import Search
from tensorfuzz_core.search.sizing import SMALLEST_BATCH
from tensorfuzz_core.spec.arrays import Array, Arrays, row_count, take

_REPLAYS = 10


@dataclass(frozen=True)
class RegressionCheck:
    search: Search
    regressions: Regressions
    seed_ids: Array

    def start_search(self) -> None:
        """Do what comes before the first iteration."""
        self.search.judge_seeds()
        self._try_once()
        self._try_examples()
        self.search.stats.recorder.add(self.search.progress())

    def _try_once(self) -> None:
        self._try_again(np.flatnonzero(self.seed_ids < self.search.corpus.seed_count), alone=True)

    def _try_examples(self) -> None:
        search, first = self.search, np.zeros(1, int)
        evaluator, limits = search.evaluator, search.evaluator.limits
        for source in (*(each.component for each in evaluator.objectives), *limits.domains):
            for given in source.call("examples") or ():
                row, is_valid = limits.enforce({**take(limits.seeds, first), **given}, first)
                if is_valid[0] and search.budget.affordable(1):
                    run, ids = evaluator.execute(row, first), search.budget.spend(1)
                    search.record_failures(run, evaluator.judge(run), ids, lambda _: ("example",))

    def replay(self, with_seeds: bool) -> None:
        """Try them often enough, and in a batch too, to catch flaky ones."""
        search, rows = self.search, np.arange(len(self.regressions))
        for _ in range(_REPLAYS):
            rows = rows[~self._try_again(rows, alone=True)]
        if len(rows):
            self._try_again(np.resize(rows, max(len(rows), SMALLEST_BATCH)), alone=False)
        if with_seeds:  # A fix that breaks a seed is no fix.
            run, judgements = search.evaluator.seed_run, search.evaluator.seed_judgements
            search.record_failures(run, judgements, search.corpus.view.ids, lambda row: ())

    def try_suspects(self) -> None:
        """Run the batches that were under way when a process was lost, and record the fatal rows.

        Only those, so that a run which was merely killed goes on as one left alone.
        """
        search, evaluator = self.search, self.search.evaluator
        guard = evaluator.executor.guard
        for how in sorted(guard.suspects):
            if how in guard.suspects:  # One batch may explain another's loss too.
                run = evaluator.execute(*guard.suspects[how])
                if len(run := run.take(np.array([*map(guard.is_unexplained, run.errors)]))):
                    ids = np.full(len(run), search.budget.executions + 1)
                    search.record_failures(run, evaluator.judge(run), ids, lambda _: ("recovered",))

    def _try_again(self, rows: Array, alone: bool) -> Array:
        """Return a mask of those that fail."""
        if not len(rows):
            return np.zeros(0, bool)
        sizes = [1] * len(rows) if alone else None
        failed = self._try(take(self.regressions.inputs, rows), rows, sizes)
        for at, row in enumerate(rows):
            if (count := row_count(batch := self.regressions.batch(row))) > 1:
                failed[at] |= self._try(batch, np.full(count, row), None, only_last=True)[-1]
        return failed

    def _try(
        self, inputs: Arrays, rows: Array, sizes: list[int] | None, only_last: bool = False
    ) -> Array:
        evaluator, budget, seed_ids = self.search.evaluator, self.search.budget, self.seed_ids[rows]
        run = evaluator.execute(inputs, seed_ids, sizes)
        ids = budget.spend(1).repeat(len(run)) if only_last else budget.spend(len(run))
        is_seed = equal_rows(inputs, take(evaluator.limits.seeds, seed_ids))
        counts = (np.arange(len(run)) == len(run) - 1) | (not only_last)
        judged = [replace(each, hits=each.hits & counts[:, None]) for each in evaluator.judge(run)]
        self.search.record_failures(
            run, judged, ids, lambda row: () if is_seed[row] else ("regression",)
        )
        return any_failed(judged)
