"""Asks the scheduler plugin what an iteration spends its time on, and counts what that yields."""

from collections.abc import Callable
from dataclasses import fields
from types import MappingProxyType

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.execution.objective import Judgement
from tensorfuzz_core.execution.watch import Watch
from tensorfuzz_core.host.component import Component, Lazy
from tensorfuzz_core.host.randomness import RngFor
from tensorfuzz_core.search.mutation import Job, Schedule
from tensorfuzz_core.search.sampling import checked_positions
from tensorfuzz_core.search.sizing import Sizing
from tensorfuzz_core.spec.arrays import Array, Arrays, read_only, take
from tensorfuzz_core.spec.descriptions import Context
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.exchange import Exploration, Outcome
from tensorfuzz_core.spec.results import Yield


class Scheduler:
    def __init__(self, plugin: Component, mutators: list[Component], sizing: Sizing) -> None:
        self._plugin, self.mutators, self.sizing = plugin, mutators, sizing
        self.names = tuple(mutator.name for mutator in mutators)
        counts = ("executions", "novel", "closer", "failed")
        self._totals = {name: np.zeros(len(mutators), int) for name in counts}
        """For the whole run, the counts of each mutator's Yield."""

    def watch(self, iteration: int, most: Watch) -> Watch:
        is_due = self._plugin.call("should_watch", iteration=iteration)
        return most if is_due is None or is_due else Watch.NOTHING

    def deal(self, parents: Array, seed_ids: Array, signals: Array, rng: RngFor) -> Schedule:
        plugin, count = self._plugin, len(parents)
        chosen = plugin.call(
            "choose_mutators", mutators=self.names, count=count, rng=Lazy(lambda: rng("mutation"))
        )
        ids = checked_positions(plugin, chosen, count, "positions", 0, len(self.names))
        ids = ids.astype(np.uint16)  # These sort several times as fast.
        schedule = Schedule(parents=parents, seed_ids=seed_ids, signals=signals, mutator_ids=ids)
        return schedule.take(np.argsort(ids, kind="stable"))

    def charge(self, schedule: Schedule, gradient_costs: Array) -> None:
        rows = np.bincount(schedule.mutator_ids, minlength=len(self.names))
        self._plugin.call("charge", rows=rows, gradient_costs=read_only(gradient_costs))
        self._totals["executions"] += gradient_costs

    def review_trace(
        self, job: Job, last_id: int, run: Execution, judged: list[Judgement], explored: Exploration
    ) -> None:
        risks = MappingProxyType(run.model.risks)
        # One cause of NaN is told from another by the risks that a row reached.
        has_causes = bool(risks) and any(each.by_cause and each.failed.any() for each in judged)
        self._plugin.call(
            "review_trace",
            iteration=job.iteration,
            executions=last_id,
            risks=risks if job.watch else None,
            took_new_branch=explored.took_new_branch,
            is_needed=has_causes or explored.has_targets,
        )

    def observe(self, outcome: Outcome) -> None:
        ids = outcome.mutator_ids
        for mutator_id, mutator in enumerate(self.mutators):
            if mutator.has("observe") and (mine := ids == mutator_id).any():
                mutator.call("observe", outcome=_select(outcome, mine))
        closer = np.unique(np.flatnonzero(outcome.gain > 0) // max(1, outcome.gain.shape[1]))
        credited = (ids, ids[outcome.novel], ids[closer], ids[outcome.failed])
        for total, earners in zip(self._totals.values(), credited, strict=True):
            total += np.bincount(earners, minlength=len(total))

    def yields(self) -> tuple[Yield, ...]:
        return tuple(
            Yield(mutator=name, **{key: int(total[at]) for key, total in self._totals.items()})
            for at, name in enumerate(self.names)
        )

    def save_state(self) -> Arrays:
        return self._totals

    def load_state(self, state: Arrays) -> None:
        self._totals = {name: state[name].copy() for name in self._totals}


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
