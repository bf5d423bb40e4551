"""The default scheduler."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, Outcome, Plugin, Risk, hookimpl
from tensorfuzz.schedulers.backoff import TraceBackoff
from tensorfuzz.schedulers.bandit import MutatorBandit


class Adaptive(Plugin):
    """Favours the mutators that pay off, and watches a large model only while that helps."""

    _bandit: MutatorBandit = PrivateAttr()
    _backoff: TraceBackoff = PrivateAttr()
    _seed_count: int = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        is_large = any(each.is_large for each in (context.model, context.reference) if each)
        self._bandit = MutatorBandit(())
        self._backoff = TraceBackoff(context.seed_risks, may_pause=is_large)
        self._seed_count = len(next(iter(context.seeds.values())))

    @hookimpl
    def choose_mutators(
        self, mutators: Sequence[str], count: int, rng: np.random.Generator
    ) -> Array:
        if tuple(mutators) != self._bandit.names:  # At the start, or on resuming with others.
            self._bandit = MutatorBandit(mutators)
        return self._bandit.choose(count, rng)

    @hookimpl
    def charge(self, rows: Array, gradient_costs: Array) -> None:
        self._bandit.charge(rows, gradient_costs)

    @hookimpl
    def observe(self, outcome: Outcome) -> None:
        self._bandit.reward(outcome)

    @hookimpl
    def should_watch(self, iteration: int) -> bool:
        return self._backoff.is_due(iteration)

    @hookimpl
    def review_trace(
        self,
        iteration: int,
        executions: int,
        risks: Mapping[str, Risk] | None,
        took_new_branch: bool,
        is_needed: bool,
    ) -> None:
        mutants = executions - self._seed_count
        if risks is not None:
            self._backoff.follow(mutants, risks, took_new_branch)
        if risks is not None or is_needed:
            self._backoff.schedule(iteration, mutants, is_needed)

    @hookimpl
    def save_state(self) -> Arrays:
        return {**self._bandit.save_state(), **self._backoff.save_state()}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._bandit.load_state(state)
        self._backoff.load_state(state)
