"""Looks again where a stored failure has gone, since moving an edge is no fix."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorfuzz_core.execution.objective import joint_closeness
from tensorfuzz_core.findings.example import Example
from tensorfuzz_core.findings.groups import Group
from tensorfuzz_core.findings.naming import is_by_seed, site_of
from tensorfuzz_core.host.component import Component, Lazy
from tensorfuzz_core.run.evidence import examples_of
from tensorfuzz_core.run.probing import beyond, groups_hit, tried, within
from tensorfuzz_core.search.loop import Search
from tensorfuzz_core.search.overlap import iterate
from tensorfuzz_core.search.sampling import sample
from tensorfuzz_core.spec.arrays import Array
from tensorfuzz_core.spec.exchange import Corpus, Leaders, Parents
from tensorfuzz_core.spec.results import Finding

# Some sixty steps, which is enough to climb to an edge from beside it. A large model gets fewer.
_EXECUTIONS, _EXECUTIONS_IF_LARGE = 2000, 250


@dataclass
class Replay:
    search: Search
    start: Callable[[], None]
    chosen: Sequence[Finding]
    others: Sequence[Finding] | None
    """The run's other failures, if only the chosen ones are to be reported."""
    worst: Mapping[str, Example]
    _of_own_inputs: set[str] = field(default_factory=set)

    def search_around(self) -> None:
        """Call this once the failures' own inputs have been tried."""
        search = self.search
        self._of_own_inputs = {group.id for group in search.findings.groups.values()}
        gone = [each for each in self.chosen if each.id not in self._of_own_inputs]
        stored = [row for each in gone for row in examples_of(each, self.worst)]
        if not (
            starts := [*filter(None, (within(row, search.evaluator.limits) for row in stored))]
        ):
            return
        self.start()
        groups_hit([*starts, *(each for row in starts for each in beyond(row, search))], search)
        search.sampler = _favouring(search.sampler, self._keep(starts))
        search.budget.row_seconds = 0  # Or a slow model's steps would be sized by the clock.
        executions = _EXECUTIONS_IF_LARGE if search.evaluator.executor.is_large else _EXECUTIONS
        end = search.budget.executions + executions
        while search.budget.executions < end:
            iterate(search)

    def drop_the_rest(self) -> None:
        if self.others is None:
            return
        findings = self.search.findings
        kept = {key: group for key, group in [*findings.groups.items()] if self._is_chosen(group)}
        findings.groups = kept
        findings.found = [each for each in findings.found if (each.objective, each.name) in kept]

    def _is_chosen(self, group: Group) -> bool:
        site, is_own = site_of(group.finding), group.id in self._of_own_inputs
        if any(each.id == group.id for each in self.chosen):
            return True
        rivals = [each for each in self.others or () if site_of(each) == site]
        if site in map(site_of, self.chosen):  # Its line has moved. Whose input leads to it?
            rows = [within(Example.of(each), self.search.evaluator.limits) for each in rivals]
            is_theirs = group.id in groups_hit([*filter(None, rows)], self.search)
            return not is_theirs or (is_own and all(each.id != group.id for each in rivals))
        # A new name may be that of the old fault, in a model whose nodes are named otherwise.
        is_alike = any(each.objective == group.objective.name for each in self.chosen)
        return not rivals and (is_own or (is_alike and not is_by_seed(group.finding)))

    def _keep(self, rows: Sequence[Example]) -> Array:
        """Put rows in the corpus, as leaders where they are the closest. Return their ids."""
        search, first = self.search, len(self.search.corpus)
        for _, run, judgements in tried(rows, search):
            search.findings.reproducer.rows_run -= len(run)
            ids, seeds = search.budget.spend(len(run)), run.seed_ids
            facts = {"ids": ids, "parent_ids": seeds + 1, "seed_ids": seeds, "novel": ids > 0}
            places = search.corpus.add(run.inputs, facts, ["regression"] * len(run))
            slots = np.full((len(run), len(search.coverage.signal_names)), -np.inf)
            closeness = np.hstack([joint_closeness(judgements), slots])
            won, signals = search.elites.winners(seeds, np.full(len(run), -1), closeness)
            search.elites.promote(seeds[won], signals, places[won], closeness[won, signals])
        return search.corpus.view.ids[first:].copy()


def _favouring(sampler: Component, ids: Array) -> Component:
    """Return a sampler that draws every other parent from these rows."""

    def around(corpus: Corpus, count: int, rng: np.random.Generator, leaders: Leaders) -> Parents:
        rows, signals, _ = sample(sampler, corpus, leaders, count, Lazy(lambda: rng))
        if len(places := np.flatnonzero(np.isin(corpus.ids, ids))):
            is_ours = rng.random(count) < 0.5
            rows[is_ours], signals[is_ours] = rng.choice(places, is_ours.sum()), -1
        return Parents(rows, signals=signals)

    return Component("sampler", sampler.name, around)
