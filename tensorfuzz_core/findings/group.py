"""A group of failures, and the batch that it takes its rows from."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.execution.objective import Judgement, Objective
from tensorfuzz_core.findings.reproducer import Evidence, Failure, severity_of
from tensorfuzz_core.spec.arrays import Array, Arrays, frozen, take
from tensorfuzz_core.spec.example import Example
from tensorfuzz_core.spec.results import Finding
from tensorfuzz_core.spec.shapes import shape_groups

_WORSE_EXAMPLES = 4
_STORED = ("spent", "hits_at_last_try", "is_cause", "random", "shrunk")


@dataclass(kw_only=True)
class Group(Failure):
    finding: Finding
    """Of the best example so far."""
    execution: int
    hits: int = 0
    confirmed: bool = False
    shrunk: bool = False
    spent: int = 0
    """Rows run in trying to confirm it."""
    hits_at_last_try: int = 0
    seed_ids: set[int] = field(default_factory=set)
    """Those that its rows descend from."""
    failing_seeds: set[int] = field(default_factory=set)
    """Those that fail as they are."""
    worst: Example | None = None
    """The most severe row, or else the first: neither confirmed nor shrunk."""
    worse_examples: deque[Example] = field(default_factory=lambda: deque(maxlen=_WORSE_EXAMPLES))
    """Ever more severe rows. They are confirmed when the run ends, as any batch may add one."""

    @property
    def counted(self) -> Finding:
        return replace(
            self.finding, execution=self.execution, hits=self.hits, seeds_reached=len(self.seed_ids)
        )

    def save_state(self) -> dict[str, Any]:
        """Return what the finding itself does not hold."""
        seeds = {"seed_ids": sorted(self.seed_ids), "failing_seeds": sorted(self.failing_seeds)}
        return {name: getattr(self, name) for name in _STORED} | seeds

    @classmethod
    def from_state(cls, state: dict[str, Any], objective: Objective, finding: Finding) -> Self:
        return cls(
            objective=objective,
            name=finding.group,
            finding=finding,
            execution=finding.execution,
            hits=finding.hits,
            seed_ids=set(state["seed_ids"]),
            failing_seeds=set(state["failing_seeds"]),
            **{name: state[name] for name in _STORED},
        )


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Rows that have been run and judged by one objective."""

    run: Execution
    judgement: Judgement
    ids: Array
    lineage_of: Callable[[int], tuple[str, ...]]
    with_mates: bool

    def evidence(self, row: int, group: str) -> Evidence:
        run = self.run.take(np.array([row]))
        example = Example(
            inputs=frozen(run.inputs),
            seed_id=int(run.seed_ids[0]),
            severity=severity_of(self.judgement, row, group),
            lineage=self.lineage_of(row),
            mates=self._mates(row) if self.with_mates else None,
        )
        return Evidence(example=example, run=run)

    def _mates(self, row: int) -> Arrays | None:
        groups = shape_groups(self.run.inputs) or [np.arange(len(self.run))]
        others = next(rows for rows in groups if row in rows)
        others = others[self.run.ran[others] & (others != row)]
        return frozen(take(self.run.inputs, others)) if len(others) else None
