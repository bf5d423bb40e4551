"""Runs rows as the search does, and asks every objective about them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tensorfuzz_core.execution.executor import Execution, Executor
from tensorfuzz_core.execution.objective import Judgement, Objective
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.spec.arrays import Array, Arrays


class Evaluator:
    def __init__(
        self,
        executor: Executor,
        objectives: list[Objective],
        limits: Limits,
        seed_run: Execution,
        parts: Iterable[Array],
    ) -> None:
        """`parts` are masks of the seeds that are to be judged together."""
        self.executor, self.objectives = executor, objectives
        self.limits, self.seed_run = limits, seed_run
        # The models are watched just when the sampler follows closeness.
        self._steering = bool(executor.watch)
        rows, judged = list[Array](), list[list[Judgement]]()
        for part in parts:
            rows.append(np.flatnonzero(part))
            judged.append(self.judge(replace(seed_run.take(part), may_sample=True)))
        self.seed_judgements = [
            objective.take_in_seeds(own, rows)
            for objective, *own in zip(objectives, *judged, strict=True)
        ]

    def execute(self, inputs: Arrays, seed_ids: Array, sizes: list[int] | None = None) -> Execution:
        return self.executor.execute(inputs, seed_ids, self.executor.watch, sizes)

    def judge(self, run: Execution, is_busy: bool = False) -> list[Judgement]:
        return [objective.judge(run, self._steering, is_busy) for objective in self.objectives]


def any_failed(judgements: list[Judgement]) -> Array:
    return np.asarray(np.logical_or.reduce([judgement.failed for judgement in judgements]))
