"""An accepted run. A later one may have its faults, if they are no worse and no more common."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from tensorfuzz_core.findings.example import Example
from tensorfuzz_core.findings.groups import Group
from tensorfuzz_core.findings.naming import is_by_seed, site_of, without_place
from tensorfuzz_core.findings.regressions import equal_rows
from tensorfuzz_core.findings.reproducer import Failure
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.run import evidence
from tensorfuzz_core.run.probing import beyond, groups_hit, within
from tensorfuzz_core.run.retrial import SLACK, Retrial, retry
from tensorfuzz_core.search.loop import Search
from tensorfuzz_core.spec.arrays import row_count, take
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.results import Finding
from tensorfuzz_core.storage.reading import opened, read_result

# Where severity varies from row to row, another search of the same model may climb higher. This is
# in units of the gap from a usual failure to the baseline's worst. Up to 1.5 has been seen.
_CLIMB = 3


class Baseline:
    def __init__(self, folder: Path, comparing: bool) -> None:
        with opened(folder) as database:
            self.result = result = read_result(folder, database)
            if result.stop_reason not in ("executions", "seconds") or result.unchecked:
                raise ConfigError(
                    f"The baseline {folder} did not search to its end. Resume it first."
                )
            if result.plan.comparing != comparing:
                made = "`compare`" if result.plan.comparing else "`run`"
                raise ConfigError(f"The baseline {folder} was made by {made}, and this run is not.")
            self._seeds, self._states = database.part("seeds"), database.record("groups")["all"]
            self._worst = evidence.worst_rows(database)
            self._witnesses = [*evidence.witnesses(database, result)] if result.findings else []
        self._by_fault = defaultdict[tuple[str, str], list[Finding]](list)
        for finding in result.findings:
            self._by_fault[_fault(finding)].append(finding)

    def check_fits(self, limits: Limits) -> None:
        """Refuse inputs of another form at once, and not when the search is over."""
        for finding in self.result.findings[:1]:
            try:
                within(Example.of(finding), limits)
            except ConfigError as error:
                raise ConfigError(f"The baseline was run on other inputs. {error}") from None

    def like(self, group: Group) -> list[Finding]:
        """Return the baseline's findings that have the name of this one."""
        ours = group.finding
        if _fault(ours) in self._by_fault or not group.is_cause:
            return self._by_fault.get(_fault(ours), [])
        # A group that is named after its first culprits gets a new name when those are mended.
        alike = (each for each in self.result.findings if each.objective == ours.objective)
        return [each for each in alike if _culprits(each) & _culprits(ours)]

    def objections(self, search: Search) -> dict[str, str | None]:
        """Return, for each finding that has a like here, why it is not accepted or else None."""
        retrial, found = self._retry(search), dict[str, str | None]()
        accepted, refused = Counter[object](), Counter[object]()
        for group in sorted(search.findings.found, key=lambda each: each.id not in self._states):
            if not (like := self.like(group)):
                continue
            fault, by_seed = _fault(group.finding), is_by_seed(group.finding)
            objection = (
                _other_fault(group, like, search)
                or self._more_common(group, like, retrial, search)
                or self._worse(group, like, retrial, search)
            )
            # Which seeds a search gets to is luck, so a new one goes as the known ones do.
            is_vouched_for = by_seed and accepted[fault] and not refused[fault]
            is_named = group.is_cause and group.id in self._states
            if not (is_named or is_vouched_for or group.id in retrial.failed_before):
                objection = objection or "None of the baseline's failing inputs fails in this way."
            if not by_seed and accepted[fault] >= len(like):
                objection = objection or "The baseline has this fault in fewer places."
            found[group.id] = objection
            (refused if objection else accepted)[fault] += 1
        return found

    def _retry(self, search: Search) -> Retrial:
        findings = self.result.findings
        own = [
            (row, {finding.objective: row.severity or 0})
            for finding in findings
            for row in evidence.examples_of(finding, self._worst)
        ]
        retrial = retry([*own, *self._witnesses], search)
        # A fault that has got rarer no longer reaches a shrunk input, which lay on its edge.
        for finding in [each for each in findings if each.id not in retrial.failed_before]:
            retrial.failed_before |= groups_hit(beyond(Example.of(finding), search), search)
        for group in search.findings.found:
            with_mates = (
                within(Example.of(f), search.evaluator.limits) for f in self.like(group) if f.mates
            )
            if any(row and search.findings.reproducer.fails(group, row) for row in with_mates):
                retrial.failed_before.add(group.id)
        return retrial

    def _more_common(
        self, group: Group, like: list[Finding], retrial: Retrial, search: Search
    ) -> str | None:
        if group.id in retrial.passed_before:
            return "It is more common: inputs that passed in the baseline now fail."
        own = [each for each in like if each.id == group.id or not is_by_seed(each)]
        before, now = sum(map(self._failing_seeds, own)), len(group.failing_seeds)
        if now > before and self._has_same_seeds(search):
            return f"It is more common: {now:,} of the seeds fail as they are, against {before:,}."
        return None

    def _worse(
        self, group: Group, like: list[Finding], retrial: Retrial, search: Search
    ) -> str | None:
        if group.id in retrial.milder_before:
            return "It is worse: inputs that failed in the baseline now fail more severely."
        top, worst = max(map(self._top, like)), group.worst.severity if group.worst else None
        climb = _CLIMB * max(0, top - search.findings.sample.usual_severity(group.objective))
        if worst is not None and worst > top + SLACK * abs(top) + climb:
            return f"It is worse: its severity reaches {worst:.4g}, against {top:.4g}."
        return None

    def _failing_seeds(self, finding: Finding) -> int:
        if (seeds := self._states[finding.id].get("failing_seeds")) is not None:
            return len(seeds)
        # An older run tells only how many there can have been.
        return finding.is_seed * (finding.seeds_reached or finding.hits)

    def _top(self, finding: Finding) -> float:
        """Return the highest severity that the baseline saw."""
        if worst := self._worst.get(finding.id):
            return worst.severity or 0
        # In an older run, a seed's finding tells nothing of its mutants.
        seen = self.result.history.closeness.get(f"{finding.objective}: severity", [-np.inf])
        own = evidence.examples_of(finding, {})[0].severity or 0
        return max(own, seen[-1]) if finding.is_seed else own

    def _has_same_seeds(self, search: Search) -> bool:
        """Drawn seeds change with the random seed. Regression inputs add theirs at the end."""
        ours, count = search.evaluator.limits.seeds, row_count(self._seeds)
        is_alike = ours.keys() == self._seeds.keys() and row_count(ours) >= count
        return is_alike and bool(equal_rows(take(ours, slice(count)), self._seeds).all())


def _other_fault(group: Group, like: list[Finding], search: Search) -> str | None:
    ours, reproducer = group.finding, search.findings.reproducer
    if not (difference := _difference(ours, like)) or group.is_cause or ours.kind == "defect":
        return difference
    # Rounding is blamed on other layers from row to row. So ask about the baseline's own row.
    for earlier in like:
        failure = Failure(objective=group.objective, name=earlier.group)
        row = within(Example.of(earlier), search.evaluator.limits)
        if held := row and reproducer.fails(failure, row):
            return _difference(reproducer.describe(failure, held, confirmed=True), like)
    return difference


def _difference(finding: Finding, like: list[Finding]) -> str | None:
    if not any(kinds := {each.kind for each in like}) and finding.kind:
        return None  # An earlier release did not say why two models differ.
    if finding.kind not in kinds:
        return f"In the baseline it is of another kind: {', '.join(sorted(kinds))}."
    if new := _culprits(finding).difference(*map(_culprits, like)):
        return f"The baseline does not blame {', '.join(sorted(new))}."
    return None


def _fault(finding: Finding) -> tuple[str, str]:
    return (finding.objective, "seed") if is_by_seed(finding) else site_of(finding)


def _culprits(finding: Finding) -> set[str]:
    return set(map(without_place, finding.culprits))
