"""Shares an iteration's parents among the mutators, in favour of those that pay off."""

from collections.abc import Sequence

import numpy as np

from tensorfuzz import Array, Arrays, Outcome

# The share of executions spread evenly. A mutator that makes exact zeros or ties earns nothing
# until the moment that it finds the bug.
_EVEN_SHARE = 0.25
_MEMORY = 4000  # Executions over which a mutator's record fades.
_GRADIENT_BATCH = 512
_LARGE_BATCH = 8192
_NOVELTY_REWARD = 0.01
_FAILURE_REWARD = 1.0


class MutatorBandit:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        # Recent totals by mutator. Executions exceed rows where a mutator takes gradients.
        self._rows = np.ones(len(names))
        self._executions = np.ones(len(names))
        self._reward = np.zeros(len(names))

    def choose(self, count: int, rng: np.random.Generator) -> Array:
        """Use only a few mutators, since a call costs as much as a hundred rows do."""
        # Large batches come late in a run, when speed counts for more than variety within one.
        calls = min(1 + round(count**0.5 / 3), max(3, _LARGE_BATCH // count))
        # Evenly spaced draws, so that a mutator with a good share runs in every iteration.
        order = rng.permutation(len(self.names))
        ladder = np.cumsum(self._odds()[order])[:-1]
        chosen = order[np.searchsorted(ladder, (np.arange(calls) + rng.random()) / calls)]
        # Dealt out in turn, so that each gets a like mix of parents.
        return np.resize(chosen, count)

    def charge(self, rows: Array, gradient_costs: Array) -> None:
        self._rows += rows
        # Gradients come in small batches, so the larger ours is, the more rows' time each takes.
        self._executions += rows + gradient_costs * max(1, rows.sum() / _GRADIENT_BATCH)

    def reward(self, outcome: Outcome) -> None:
        aimed = np.flatnonzero(outcome.signals >= 0)
        reward = _NOVELTY_REWARD * outcome.novel * (outcome.signals < 0)
        reward[aimed] += np.sqrt(outcome.gain[aimed, outcome.signals[aimed]])
        reward += _FAILURE_REWARD * (outcome.failed & ~outcome.repeated)
        self._reward += np.bincount(outcome.mutator_ids, reward, len(self.names))
        fade = np.exp(-len(reward) / _MEMORY)
        for record in (self._rows, self._executions, self._reward):
            record *= fade

    def save_state(self) -> Arrays:
        return {
            "mutators": np.array(self.names, str),
            "rows": self._rows.copy(),
            "executions": self._executions.copy(),
            "reward": self._reward.copy(),
        }

    def load_state(self, state: Arrays) -> None:
        self.names = tuple(state["mutators"].tolist())
        self._rows, self._executions = state["rows"].copy(), state["executions"].copy()
        self._reward = state["reward"].copy()

    def _odds(self) -> Array:
        """Return the chance that a parent goes to each mutator."""
        average = self._reward.sum() / self._executions.sum() + 1e-12
        payoff = (self._reward + 10 * average) / (self._executions + 10)
        effort = (1 - _EVEN_SHARE) * payoff / payoff.sum() + _EVEN_SHARE / len(payoff)
        odds = effort * (self._rows + 1) / (self._executions + 1)
        return np.asarray(odds / odds.sum())
