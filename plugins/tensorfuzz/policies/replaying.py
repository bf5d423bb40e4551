"""Looks again where a stored failure has gone, since moving an edge is no fix."""

from collections.abc import Sequence
from pathlib import Path

from tensorfuzz import Finding, Plugin, hookimpl
from tensorfuzz.engine import Example, Retester, opened, worst_rows
from tensorfuzz.policies.naming import is_by_seed, site_of
from tensorfuzz.policies.probing import beyond
from tensorfuzz.policies.witnesses import examples_of

# Some sixty iterations, enough to climb to an edge from beside it. A large model gets fewer.
_EXECUTIONS, _EXECUTIONS_IF_LARGE = 2000, 250


class MovedEdges(Plugin):
    """In a replay, searches briefly around each failure whose own input now passes."""

    _chosen: Sequence[Finding] = ()
    _reproduced: frozenset[str] = frozenset()
    """The groups that the failures' own inputs led to."""

    @hookimpl
    def search_around(self, retester: Retester, folder: Path, chosen: Sequence[Finding]) -> None:
        self._chosen = chosen
        self._reproduced = frozenset(each.finding.id for each in retester.groups(flaky_too=True))
        with opened(folder) as stored:
            worst = worst_rows(stored)
        gone = [each for each in chosen if each.id not in self._reproduced]
        rows = [row for each in gone for row in examples_of(each, worst)]
        if starts := [*filter(None, map(retester.within, rows))]:
            further = [each for row in starts for each in beyond(row, retester)]
            executions = _EXECUTIONS_IF_LARGE if retester.is_large else _EXECUTIONS
            retester.search_from(starts, [*starts, *further], executions)

    @hookimpl
    def selected(self, retester: Retester, others: Sequence[Finding]) -> set[str]:
        found = [each.finding for each in retester.groups(flaky_too=True)]
        return {each.id for each in found if self._is_chosen(each, others, retester)}

    def _is_chosen(self, finding: Finding, others: Sequence[Finding], retester: Retester) -> bool:
        if any(each.id == finding.id for each in self._chosen):
            return True
        site, is_own = site_of(finding), finding.id in self._reproduced
        rivals = [each for each in others if site_of(each) == site]
        if site in map(site_of, self._chosen):  # Its line has moved. Whose input leads to it?
            rows = [retester.within(Example.of(each)) for each in rivals]
            is_theirs = finding.id in retester.groups_hit([*filter(None, rows)])
            return not is_theirs or (is_own and all(each.id != finding.id for each in rivals))
        # A new name may be that of the old fault, in a model whose nodes are named otherwise.
        is_alike = any(each.objective == finding.objective for each in self._chosen)
        return not rivals and (is_own or (is_alike and not is_by_seed(finding)))
