"""Decision coverage, as the engine sees it."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import (
    Array,
    Arrays,
    Context,
    Decision,
    Exploration,
    Plugin,
    Reach,
    Target,
    hookimpl,
)
from tensorfuzz.coverage.decisions.branch_table import BranchTable
from tensorfuzz.coverage.decisions.targets import UncoveredTargets


class BranchCoverage(Plugin):
    """Keeps the rows that take a new branch, and climbs towards the branches that none has."""

    combinations: bool = True
    """Also seek rare branches together that have been taken only apart."""
    extremes: bool = True
    """Also push activations outwards, and sums towards cancelling, where a model reports them."""

    _table: BranchTable = PrivateAttr()
    _targets: UncoveredTargets = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        count = max((len(each.distances) for each in context.seed_decisions.values()), default=0)
        self._table = BranchTable()
        if count:
            self._table.count_seeds(context.seed_decisions, count)
        self._targets = UncoveredTargets(self._table, count, self.combinations, self.extremes)

    @hookimpl
    def signal_names(self) -> list[str]:
        return [f"slot {slot}" for slot in range(len(self._targets))]

    @hookimpl
    def explore(
        self,
        decisions: Mapping[str, Decision],
        ids: Array,
        eligible: Array,
        indexed: Array,
        signals: Array,
        rng: np.random.Generator,
    ) -> Exploration:
        table, targets, executions = self._table, self._targets, int(ids[-1])
        distances = table.distances(decisions, len(ids))
        novel = table.admit(distances, ids, eligible) | indexed
        distances[~eligible] = np.inf
        # So that a goal which is given up can later go on from where it was.
        novel[table.nearer_rows(distances, targets.aimed_at())] = True
        table.hold(distances[novel], ids[novel])
        restarts = targets.advance(distances, signals, executions, rng)
        return Exploration(
            novel,
            closeness=targets.closeness(distances),
            restarts=restarts,
            took_new_branch=bool((table.last_new or 0) >= ids[0]),
            has_targets=targets.has_work(executions),
        )

    @hookimpl
    def targets(self) -> Mapping[int, Sequence[Target]]:
        return self._targets.by_slot()

    @hookimpl
    def report(self) -> tuple[list[Reach], int | None]:
        return list(self._table.listed()), self._table.last_new

    @hookimpl
    def save_state(self) -> Arrays:
        table = {f"ways/{name}": each for name, each in self._table.save_state().items()}
        return {**table, **self._targets.save_state()}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._table.load_state({name.removeprefix("ways/"): each for name, each in state.items()})
        self._targets.load_state(state)
