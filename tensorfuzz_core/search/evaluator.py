"""Runs rows as the search does, and asks every objective about them."""

import numpy as np

from tensorfuzz_core.execution.executor import Execution, Executor
from tensorfuzz_core.execution.objective import Judgement, Objective
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.spec.arrays import Array, Arrays


class Evaluator:
    def __init__(
        self, executor: Executor, objectives: list[Objective], limits: Limits, seed_run: Execution
    ) -> None:
        self.executor, self.objectives = executor, objectives
        self.limits, self.seed_run = limits, seed_run
        # The models are watched just when the sampler follows closeness.
        self._steering = bool(executor.watch)
        self.seed_judgements = [each.judge_seeds(self._steering) for each in objectives]

    def execute(self, inputs: Arrays, seed_ids: Array, sizes: list[int] | None = None) -> Execution:
        return self.executor.execute(inputs, seed_ids, self.executor.watch, sizes)

    def judge(self, run: Execution, is_busy: bool = False) -> list[Judgement]:
        return [objective.judge(run, self._steering, is_busy) for objective in self.objectives]


def any_failed(judgements: list[Judgement]) -> Array:
    return np.asarray(np.logical_or.reduce([judgement.failed for judgement in judgements]))
