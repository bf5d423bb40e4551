"""Shares a step's parents among the mutators, in favour of those that pay off."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from tensorfuzz_core.host.component import Component
from tensorfuzz_core.spec.arrays import Array, Arrays, prefixed, take
from tensorfuzz_core.spec.descriptions import Context
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.exchange import Outcome
from tensorfuzz_core.spec.results import Yield

# The share of executions spread evenly. A mutator that makes exact zeros or ties earns nothing
# until the moment that it finds the bug.
_EVEN_SHARE = 0.25
_MEMORY = 4000  # Executions over which a mutator's record fades.
_GRADIENT_BATCH = 512
_TURN_ROWS = 8192
_NOVELTY_REWARD = 0.01
_FAILURE_REWARD = 1.0


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The children that a step is to make. Every array has one entry for each."""

    parents: Array
    """Positions in the corpus."""
    seed_ids: Array
    signals: Array
    mutator_ids: Array
    """Positions in the list of mutators, with each one's children together."""

    @classmethod
    def joined(cls, schedules: list[Self]) -> Self:
        names = [each.name for each in fields(cls)]
        return cls(**{n: np.concatenate([getattr(each, n) for each in schedules]) for n in names})

    def __len__(self) -> int:
        return len(self.parents)

    def take(self, rows: Array | slice) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})


class MutatorScheduler:
    def __init__(self, mutators: list[Component]) -> None:
        self.mutators = mutators
        # Recent totals by mutator. Executions exceed rows where a mutator takes gradients.
        self._rows = np.ones(len(mutators))
        self._executions = np.ones(len(mutators))
        self._reward = np.zeros(len(mutators))
        self._totals = np.zeros((4, len(mutators)), int)
        """For the whole run, the counts of a Yield."""

    def deal(
        self, parents: Array, seed_ids: Array, signals: Array, rng: np.random.Generator
    ) -> Schedule:
        chosen = self._choose(len(parents), rng) if len(self.mutators) > 1 else np.zeros(1)
        # Dealt out in turn, so that each gets a like mix of parents.
        mutator_ids = np.resize(chosen.astype(np.uint16), len(parents))
        schedule = Schedule(
            parents=parents, seed_ids=seed_ids, signals=signals, mutator_ids=mutator_ids
        )
        return schedule.take(np.argsort(mutator_ids, kind="stable"))

    def charge(self, schedule: Schedule, gradient_costs: Array) -> None:
        rows = np.bincount(schedule.mutator_ids, minlength=len(self.mutators))
        self._rows += rows
        # Gradients come in small batches, so the larger the steps, the more rows' time each takes.
        self._executions += rows + gradient_costs * max(1, len(schedule) / _GRADIENT_BATCH)
        self._totals[0] += gradient_costs

    def observe(self, outcome: Outcome, mutator_ids: Array) -> None:
        for mutator_id, mutator in enumerate(self.mutators):
            if mutator.has("observe") and (mine := mutator_ids == mutator_id).any():
                mutator.call("observe", outcome=_select(outcome, mine))
        closer: Any = np.unique(np.flatnonzero(outcome.gain > 0) // max(1, outcome.gain.shape[1]))
        credited = [mutator_ids[r] for r in (slice(None), outcome.novel, closer, outcome.failed)]
        self._totals += [np.bincount(each, minlength=len(self.mutators)) for each in credited]
        if len(self.mutators) == 1:
            return
        aimed = closer[outcome.signals[closer] >= 0]
        reward = _NOVELTY_REWARD * outcome.novel * (outcome.signals < 0)
        reward[aimed] += np.sqrt(outcome.gain[aimed, outcome.signals[aimed]])
        reward += _FAILURE_REWARD * (outcome.failed & ~outcome.repeated)
        self._reward += np.bincount(mutator_ids, reward, len(self.mutators))
        fade = np.exp(-len(mutator_ids) / _MEMORY)
        for record in (self._rows, self._executions, self._reward):
            record *= fade

    def yields(self) -> tuple[Yield, ...]:
        return tuple(
            Yield(mutator=mutator.name, executions=cost, novel=novel, closer=closer, failed=failed)
            for mutator, (cost, novel, closer, failed) in zip(
                self.mutators, self._totals.T.tolist(), strict=True
            )
        )

    def save_state(self) -> Arrays:
        """Each array has an entry for each mutator."""
        recent = {"rows": self._rows, "executions": self._executions, "reward": self._reward}
        totals = zip(("executions", "novel", "closer", "failed"), self._totals, strict=True)
        return prefixed("recent", recent) | dict(totals)

    def load_state(self, state: Arrays) -> None:
        for name, column in self.save_state().items():
            column[:] = state[name]

    def _choose(self, count: int, rng: np.random.Generator) -> Array:
        """Return a few mutators, perhaps repeated. A call costs as much as a hundred rows do."""
        # Large steps come late in a run, when speed counts for more than variety within a step.
        turns = min(1 + round(count**0.5 / 3), max(3, _TURN_ROWS // count))
        # Evenly spaced draws, so that a mutator with a good share runs on every step.
        order = rng.permutation(len(self.mutators))
        ladder = np.cumsum(self._odds()[order])[:-1]
        return np.asarray(order[np.searchsorted(ladder, (np.arange(turns) + rng.random()) / turns)])

    def _odds(self) -> Array:
        """Return the chance that a parent goes to each mutator."""
        average = self._reward.sum() / self._executions.sum() + 1e-12
        payoff = (self._reward + 10 * average) / (self._executions + 10)
        effort = (1 - _EVEN_SHARE) * payoff / payoff.sum() + _EVEN_SHARE / len(payoff)
        odds = effort * (self._rows + 1) / (self._executions + 1)
        return np.asarray(odds / odds.sum())


def find_targets(
    mutators: list[Component], context_for: Callable[[Component], Context], mutated: tuple[str, ...]
) -> dict[Component, tuple[str, ...]]:
    """Return the mutators that have something to do, each with the columns that it can change."""
    targets = {}
    for mutator in mutators:
        named = mutated
        if mutator.has("targets"):
            named = mutator.call("targets", context=context_for(mutator)) or ()
        if usable := tuple(name for name in mutated if name in named):
            targets[mutator] = usable
        elif mutator.chosen:
            raise ConfigError(f"{mutator.title} cannot change any of the columns {list(mutated)}.")
    for name in mutated:
        if not any(name in usable for usable in targets.values()):
            raise ConfigError(
                f"None of the mutators can change the column {name!r}. Add one that can, "
                "or list only the other columns under `inputs`."
            )
    return targets


def _select(outcome: Outcome, rows: Array) -> Outcome:
    facts = {f.name: getattr(outcome, f.name)[rows] for f in fields(outcome) if f.name != "inputs"}
    return Outcome(inputs=take(outcome.inputs, rows), **facts)
