"""Turns failing rows into findings: one for each group, confirmed alone and without taps."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.execution.objective import Judgement, Objective
from tensorfuzz_core.findings.group import Batch, Group
from tensorfuzz_core.findings.reproducer import Evidence, Failure, Reproducer, severity_of
from tensorfuzz_core.findings.sample import Sample, grades
from tensorfuzz_core.findings.triage import Key, Triage
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.spec.arrays import Array
from tensorfuzz_core.spec.example import Example
from tensorfuzz_core.spec.results import Finding

# Rounding differs between batch sizes, so one row of a group may hold where another does not.
_TRIES_PER_BATCH = 8
_ROWS_BEFORE_SLOWING, _ROWS_BEFORE_CRAWLING = 300, 900
_CRAWLING_GROWTH = 1.1
_HITS_TO_CLASSIFY, _ROWS_TO_CLASSIFY = 256, 4


class Findings:
    def __init__(
        self,
        reproducer: Reproducer,
        objectives: list[Objective],
        max_findings: int | None,
        sample: Sample,
        baseline: Component | None,
        shrinker: Component,
    ) -> None:
        self.sample, self._baseline, self._shrinker = sample, baseline, shrinker
        self.reproducer, self.objectives, self._max_findings = reproducer, objectives, max_findings
        self.triages = {objective: Triage(reproducer, objective) for objective in objectives}
        self.groups: dict[tuple[Objective, str], Group] = {}
        self.found: list[Group] = []
        """The confirmed groups, in order."""
        self.settled: list[Group] = []
        """Those that the search need no longer look for, until it has been told."""
        self.on_failure: Callable[[], None] = lambda: None
        """Called before a batch's failures are explained, which may be slow."""

    @property
    def count(self) -> int:
        return len(self.found)

    @property
    def failing(self) -> list[Group]:
        """A finding that may yet be accepted must not end the search for others."""
        if not self._baseline:
            return self.found
        expects = partial(self._baseline.call, "expects")
        return [g for g in self.found if not expects(finding=g.finding, is_cause=g.is_cause)]

    @property
    def towards_the_limit(self) -> int:
        return len(self.failing) if self._max_findings else self.count

    @property
    def flaky_count(self) -> int:
        return len(self.groups) - self.count

    def record(
        self,
        run: Execution,
        judgements: list[Judgement],
        ids: Array,
        lineage_of: Callable[[int], tuple[str, ...]],
    ) -> Array:
        """Take in a batch's failures. Return a mask of the rows that hit a group not yet found."""
        hits = []
        are_seeds = ids[0] <= len(self.objectives[0].passed_seeds)  # They have the first ids.
        # Rows that share an id were run only to be looked at again, or to fill another's batch.
        if not are_seeds and ids[-1] - ids[0] == len(ids) - 1:
            self.sample.add(run, dict(zip(self.objectives, judgements, strict=True)))
        for objective, judgement in zip(self.objectives, judgements, strict=True):
            if judgement.failed.any():
                self.on_failure()
                batch = Batch(
                    run=run,
                    judgement=judgement,
                    ids=ids,
                    lineage_of=lineage_of,
                    with_mates=objective.takes_mates,
                )
                hits += [(objective, *each, batch) for each in self._sort(objective, batch).items()]
        fresh = np.zeros(len(run), bool)
        for objective, key, rows, batch in sorted(hits, key=lambda hit: hit[2].min()):
            if (severities := batch.judgement.severities(rows, key.name)) is not None:
                # Only the first row is sure to have a new cause. The rest only look like it.
                sure = int(key.is_cause and (objective, key.name) not in self.groups)
                order = np.argsort(-severities[sure:], kind="stable")
                rows = np.concatenate([rows[:sure], rows[sure:][order]])
            if not (group := self._group_for(objective, key, batch, rows)):
                continue
            group.hits += len(rows)
            self.reproducer.guard.explain(run.errors[rows] if objective.takes_errors else ())
            group.seed_ids.update(np.unique(run.seed_ids[rows]).tolist())
            group.failing_seeds.update(run.seed_ids[rows].tolist() if are_seeds else ())
            self._keep_the_worst(group, batch, rows)
            if group.confirmed and batch.judgement.provisional is not None:
                fresh[rows[0]] |= self._replace_provisional(group, batch, rows[0])
            elif group.confirmed:
                self._keep_if_worse(group, batch, rows[0])
            else:
                fresh[rows] = True
                self._try_to_confirm(group, batch, rows)
            if objective.component.has("classify") and not self.reproducer.is_large:
                self._prefer_unstable(group, batch, rows)
        return fresh

    def listed(self, confirmed: bool, by_objective: bool) -> list[Finding]:
        """Return the findings: the most severe first, then the surest bugs, then the earliest."""

        def rank(group: Group) -> tuple[int, float, int, int, int]:
            severity = group.finding.severity
            worst_first = np.inf if severity is None else -severity
            place = self.objectives.index(group.objective)
            doubt = {"unstable": 0, "singular": 2}.get(group.finding.kind, 1)
            return place if by_objective else 0, worst_first, place, doubt, group.execution

        groups = (group for group in self.groups.values() if group.confirmed == confirmed)
        return [group.counted for group in sorted(groups, key=rank)]

    def keep_only(self, ids: Collection[str]) -> None:
        self.groups = {key: group for key, group in self.groups.items() if group.id in ids}
        self.found = [group for group in self.found if group.id in ids]

    def _sort(self, objective: Objective, batch: Batch) -> dict[Key, Array]:
        if batch.judgement.by_cause:
            return self.triages[objective].sort(batch.run, batch.judgement)
        by_name = batch.judgement.rows_by_group(np.flatnonzero(batch.judgement.failed))
        return {Key(name, False): rows for name, rows in by_name.items()}

    def _group_for(self, objective: Objective, key: Key, batch: Batch, rows: Array) -> Group | None:
        """Return the group, made if it is new. Return None if there is no room for a finding."""
        known = self.groups.get((objective, key.name))
        if not (known and known.confirmed) and self.towards_the_limit == self._max_findings:
            return None
        if known is None:
            failure = Failure(objective=objective, name=key.name, is_cause=key.is_cause)
            known = self.groups[objective, key.name] = Group(
                **vars(failure),
                finding=self.reproducer.describe(
                    failure, batch.evidence(rows[0], key.name), confirmed=False
                ),
                execution=int(batch.ids[rows.min()]),
            )
        return known

    def _keep_the_worst(self, group: Group, batch: Batch, rows: Array) -> None:
        graded = grades(batch.judgement.failed[rows], batch.judgement.severities(rows, group.name))
        if group.worst is None or graded.max() > (group.worst.severity or 0):
            row = replace(batch, with_mates=False).evidence(rows[graded.argmax()], group.name)
            group.worst = replace(row.example, severity=float(graded.max()))

    def _keep_if_worse(self, group: Group, batch: Batch, row: int) -> None:
        severity = severity_of(batch.judgement, row, group.name)
        if severity is None or group.finding.is_seed:
            return
        standing = (group.worse_examples[-1] if group.worse_examples else group.finding).severity
        if standing is None or severity > standing:
            group.worse_examples.append(batch.evidence(row, group.name).example)

    def _prefer_unstable(self, group: Group, batch: Batch, rows: Array) -> None:
        """A true pole must not hide a bug in the same operation. Look each time the hits double."""
        earlier, reproducer = group.hits - len(rows), self.reproducer
        has_doubled = earlier.bit_length() < min(group.hits, _HITS_TO_CLASSIFY).bit_length()
        for row in rows[:: len(rows) // _ROWS_TO_CLASSIFY + 1] if has_doubled else ():
            if group.finding.kind == "unstable" or not (group.confirmed and reproducer.time_left()):
                return
            evidence = batch.evidence(row, group.name)
            is_unstable = "unstable" in (reproducer.classified(group, evidence) or ())
            if held := is_unstable and reproducer.confirm(group, evidence.example):
                group.finding, group.shrunk = reproducer.describe(group, held, True), False

    def _replace_provisional(self, group: Group, batch: Batch, row: int) -> bool:
        """At once, since the search for this group goes on until then."""
        if group.finding.severity != 0 or not severity_of(batch.judgement, row, group.name):
            return False
        evidence = self.reproducer.confirm(group, batch.evidence(row, group.name).example)
        if not (evidence and evidence.example.severity):
            return False
        group.finding = self.reproducer.describe(group, evidence, confirmed=True)
        group.execution = int(batch.ids[row])
        self.settled.append(group)
        return True

    def _try_to_confirm(self, group: Group, batch: Batch, rows: Array) -> None:
        for row, example in self._candidates(group, batch, rows):
            before, group.hits_at_last_try = self.reproducer.rows_run, group.hits
            evidence = self.reproducer.confirm(group, example)
            group.spent += self.reproducer.rows_run - before
            if evidence and evidence.causes and not group.is_cause:
                self._hand_over(group, evidence, batch, row)
            elif evidence:
                self._accept(group, evidence, batch)
            if evidence:
                return

    def _candidates(self, group: Group, batch: Batch, rows: Array) -> Iterator[tuple[int, Example]]:
        """Yield rows to confirm: ever fewer for a group that goes on failing to hold."""
        first = batch.evidence(rows[0], group.name).example
        is_due = group.hits >= _CRAWLING_GROWTH * group.hits_at_last_try
        if is_due or group.spent < _ROWS_BEFORE_CRAWLING:
            yield rows[0], first
        for row in rows[1:_TRIES_PER_BATCH]:
            if group.spent < _ROWS_BEFORE_SLOWING:
                yield row, batch.evidence(row, group.name).example
        # A seed is reported as it is. With a random model, more tries only give luck more chances.
        if first.lineage and group.spent < _ROWS_BEFORE_SLOWING:
            beside = self._shrinker.call("beside", row=first, limits=self.reproducer.limits) or ()
            yield from ((rows[0], example) for example in beside if not group.random)

    def _accept(self, group: Group, evidence: Evidence, batch: Batch) -> None:
        group.finding = self.reproducer.describe(group, evidence, confirmed=True)
        group.confirmed = True
        self.found.append(group)
        if batch.judgement.provisional is None or group.finding.severity:
            self.settled.append(group)

    def _hand_over(self, group: Group, evidence: Evidence, batch: Batch, row: int) -> None:
        """The cause of a group that was named after its output has come to light."""
        causes = evidence.causes or {}
        self.triages[group.objective].learn(batch.run, batch.judgement, row, causes)
        del self.groups[group.objective, group.name]
        for cause in causes:
            if heir := self._group_for(group.objective, Key(cause, True), batch, np.array([row])):
                heir.hits += group.hits
                heir.seed_ids |= group.seed_ids
                heir.failing_seeds |= group.failing_seeds
                heir.worst = heir.worst or group.worst
                if not heir.confirmed:
                    heir.execution = min(heir.execution, group.execution)
                    self._accept(heir, evidence, batch)
