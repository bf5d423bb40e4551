"""A search that is ready to start, and what it was made from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.lifecycle import Lifecycle
from tensorfuzz_core.host.presets import Preset
from tensorfuzz_core.host.reporting import Reporting
from tensorfuzz_core.run.regression_check import RegressionCheck
from tensorfuzz_core.search.loop import Search
from tensorfuzz_core.spec.arrays import Arrays, take
from tensorfuzz_core.spec.results import Plan


class StoredObjective(NamedTuple):
    """The outputs that an objective of a stored run checked, if it said, and what it saved."""

    outputs: list[str]
    state: Arrays | None


@dataclass(frozen=True, kw_only=True)
class Prepared:
    config: Config
    preset: Preset
    search: Search
    regression_check: RegressionCheck
    lifecycle: Lifecycle
    reporting: Reporting
    seed_limits: Mapping[str, Any]
    """Those that the seeds' source suggested."""
    traits: tuple[str, ...]
    baseline: Component | None
    """The policy that holds it."""

    @property
    def in_use(self) -> list[Component]:
        """A mutator that has no column to change sits the run out."""
        others = [each for each in self.lifecycle.components if each.kind != "mutator"]
        return others + self.search.scheduler.mutators

    def closest(self, objective: int) -> tuple[list[Arrays], list[Arrays]]:
        """Return the closest row so far for each signal of an objective, and the seed of each."""
        leaders, inputs = self.search.elites.view, self.search.corpus.view.inputs
        signals = np.flatnonzero(leaders.objectives == objective)
        seed_ids = leaders.closeness[:, signals].argmax(axis=0)
        rows = [take(inputs, at) for at in leaders.rows[seed_ids, signals, None]]
        return rows, [*map(self.search.evaluator.limits.seeds_like, rows, seed_ids[:, None])]

    def plan(self, task: Any, run_dir: Path | None, live: tuple[str, ...]) -> Plan:
        config, search = self.config, self.search
        evaluator = search.evaluator
        reference = evaluator.executor.reference
        return Plan(
            task=task,
            model=evaluator.executor.model.summary,
            reference=reference.summary if reference else None,
            seed_count=search.corpus.seed_count,
            columns=dict(evaluator.limits.columns),
            objectives={each.name: each.criterion for each in evaluator.objectives},
            search=config.search,
            pipeline={
                kind: tuple(component.name for component in self.in_use if component.kind == kind)
                for kind in ("sampler", "mutator", "coverage", "index")
            },
            seconds=config.time_limit,
            executions=config.executions,
            max_findings=config.max_findings,
            random_seed=config.random_seed,
            run_dir=run_dir,
            live=live,
            comparing=config.compare,
            traits=self.traits,
        )
