"""Shares a step's parents among the mutators, in favour of those that pay off."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from tensorfuzz_core.arrays import NUMERIC_KINDS, Array, Arrays, concatenate, read_only, take
from tensorfuzz_core.budget import Budget
from tensorfuzz_core.component import Component, Lazy
from tensorfuzz_core.corpus import CorpusStore
from tensorfuzz_core.descriptions import Context
from tensorfuzz_core.errors import ConfigError
from tensorfuzz_core.exchange import Outcome
from tensorfuzz_core.gradients import Gradients
from tensorfuzz_core.limits import Limits
from tensorfuzz_core.results import Yield

# The share of executions spread evenly. A mutator that makes exact zeros or ties earns nothing
# until the moment that it finds the bug.
_EVEN_SHARE = 0.25
_MEMORY = 4000  # Executions over which a mutator's record fades.
_NOVELTY_REWARD = 0.01
_FAILURE_REWARD = 1.0


@dataclass(frozen=True, kw_only=True)
class Children:
    """A step's mutants. Every array has one entry for each."""

    inputs: Arrays
    parent_ids: Array
    seed_ids: Array
    signals: Array
    makers: Array
    """Positions in the list of mutators."""

    def take(self, rows: Array) -> Self:
        facts = {f.name: getattr(self, f.name)[rows] for f in fields(self) if f.name != "inputs"}
        return replace(self, inputs=take(self.inputs, rows), **facts)


class Mutation:
    def __init__(
        self,
        mutators: Mapping[Component, tuple[str, ...]],
        limits: Limits,
        corpus: CorpusStore,
        gradients: Gradients | None,
        budget: Budget,
    ) -> None:
        self._targets, self.mutators = mutators, list(mutators)
        self._limits, self._corpus = limits, corpus
        self._gradients, self._budget = gradients, budget
        # Recent totals by mutator. Executions exceed rows where a mutator takes gradients.
        self._rows = np.ones(len(mutators))
        self._executions = np.ones(len(mutators))
        self._reward = np.zeros(len(mutators))
        self._totals = np.zeros((4, len(mutators)), int)
        """For the whole run, the counts of a Yield."""

    def mutate(
        self, parents: Array, signals: Array, rng_for: Callable[[Component | str], Any]
    ) -> Children:
        chosen = np.zeros(1, int)
        if len(self.mutators) > 1:
            chosen = self._choose(len(parents), rng_for("mutation"))
        # Dealt out in turn, so that each gets a like mix of parents.
        makers = chosen[np.arange(len(parents)) % len(chosen)]
        order = np.argsort(makers, kind="stable")
        parents, signals, makers = parents[order], signals[order], makers[order]
        batches = []
        for maker in sorted(set(makers.tolist())):
            mine, before = makers == maker, self._budget.executions
            mutator = self.mutators[maker]
            rng = Lazy(partial(rng_for, mutator))
            batches.append(self._ask(mutator, parents[mine], signals[mine], rng, len(parents)))
            self._rows[maker] += mine.sum()
            self._executions[maker] += mine.sum() + self._budget.executions - before
            self._totals[0, maker] += self._budget.executions - before
        return Children(
            inputs=concatenate(batches),
            parent_ids=self._corpus.view.ids[parents],
            seed_ids=self._corpus.view.seed_ids[parents],
            signals=signals,
            makers=makers,
        )

    def observe(self, outcome: Outcome, children: Children) -> None:
        makers = children.makers
        for maker, mutator in enumerate(self.mutators):
            if mutator.has("observe") and (mine := makers == maker).any():
                mutator.call("observe", outcome=_select(outcome, mine))
        closer = outcome.gain.any(axis=1)
        for total, rows in zip(
            self._totals, (..., outcome.novel, closer, outcome.failed), strict=True
        ):
            total += np.bincount(makers[rows], minlength=len(total))
        if len(self.mutators) == 1:
            return
        aimed = np.flatnonzero(outcome.signals >= 0)
        reward = _NOVELTY_REWARD * outcome.novel * (outcome.signals < 0)
        reward[aimed] += np.sqrt(outcome.gain[aimed, outcome.signals[aimed]])
        reward += _FAILURE_REWARD * (outcome.failed & ~outcome.repeated)
        self._reward += np.bincount(makers, reward, len(self.mutators))
        fade = np.exp(-len(makers) / _MEMORY)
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
        return {
            "names": np.array([mutator.name for mutator in self.mutators]),
            "recent": np.stack([self._rows, self._executions, self._reward]),
            "totals": self._totals,
        }

    def load_state(self, state: Arrays) -> None:
        """A later release's preset may hold other mutators, so they are matched by name."""
        saved = state["names"].tolist()
        for maker, mutator in enumerate(self.mutators):
            if mutator.name in saved:
                at = saved.index(mutator.name)
                self._rows[maker], self._executions[maker], self._reward[maker] = state["recent"][
                    :, at
                ]
                self._totals[:, maker] = state["totals"][:, at]

    def _choose(self, count: int, rng: np.random.Generator) -> Array:
        """Return a few mutators, perhaps repeated. A call costs as much as a hundred rows do."""
        turns = 1 + round(count**0.5 / 3)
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

    def _ask(
        self, mutator: Component, parents: Array, signals: Array, rng: Lazy, reserved: int
    ) -> Arrays:
        corpus, limits = self._corpus.view, self._limits
        inputs, seed_ids = take(corpus.inputs, parents), corpus.seed_ids[parents]
        numeric = [name for name in self._targets[mutator] if name in limits.ranges]

        def gradient(rows: Arrays, stand_in_for: Array) -> Arrays:
            assert self._gradients is not None
            whole = self._merged(mutator, take(inputs, stand_in_for), rows)
            return self._gradients(whole, seed_ids[stand_in_for], signals[stand_in_for], reserved)

        with np.errstate(all="ignore"):  # The limits bring infinities back, and drop NaN.
            changed = mutator.call(
                "mutate",
                inputs=inputs,
                seeds=Lazy(lambda: take(limits.seeds, seed_ids)),
                ranges=MappingProxyType({name: limits.ranges[name] for name in numeric}),
                rng=rng,
                bounds=Lazy(lambda: {name: limits.bounds(name, seed_ids) for name in numeric}),
                previous=Lazy(lambda: take(corpus.inputs, self._corpus.parents_of(parents))),
                corpus=corpus,
                seed_ids=read_only(seed_ids),
                signals=read_only(signals),
                gradient=gradient if self._gradients else None,
            )
        return self._merged(mutator, inputs, changed)

    def _merged(self, mutator: Component, parents: Arrays, changed: object) -> Arrays:
        """Return the parents with a mutator's changes, once those are checked."""
        mutated = self._limits.mutated
        if changed is None:
            raise mutator.fault("returned nothing from mutate(). Is a return statement missing?")
        if not isinstance(changed, Mapping) or not changed.keys() & set(mutated):
            raise mutator.fault(
                f"must return a mapping from names to arrays, with one of {list(mutated)} in it."
            )
        children = dict(parents)
        for name, values in changed.items():
            if name not in parents:
                raise mutator.fault(f"returned {name!r}, which is not one of {list(parents)}.")
            if name in mutated:
                parent = parents[name]
                child = children[name] = mutator.rows(values, len(parent), f"the column {name!r}")
                kinds = NUMERIC_KINDS if parent.dtype.kind in NUMERIC_KINDS else "T"
                if child.shape != parent.shape or child.dtype.kind not in kinds:
                    raise mutator.fault(
                        f"turned {name!r} from {parent.dtype} of shape {parent.shape} into "
                        f"{child.dtype} of shape {child.shape}."
                    )
        return children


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
