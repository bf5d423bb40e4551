"""An accepted run. A later one may have its faults, if they are no worse and no more common."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Arrays, ConfigError, Finding, Plugin, Result, hookimpl
from tensorfuzz.engine import (
    PASSED,
    Example,
    FailureGroup,
    Retester,
    equal_rows,
    opened,
    read_result,
    row_count,
    take,
    worst_rows,
)
from tensorfuzz.objectives.true_values import SINGULAR, UNSTABLE
from tensorfuzz.policies import migrations
from tensorfuzz.policies.naming import is_by_seed, site_of, without_place
from tensorfuzz.policies.probing import beyond
from tensorfuzz.policies.retrial import SLACK, Retrial, retry
from tensorfuzz.policies.witnesses import Witness, examples_of, witnesses

# Where severity varies from row to row, another search of the same model may climb higher. This is
# in units of the gap from a usual failure to the baseline's worst. Up to 1.5 has been seen.
_CLIMB = 3


class Baseline(Plugin):
    """Accepts a finding that the baseline had too, unless it is worse or more common."""

    _result: Result = PrivateAttr()
    _seeds: Arrays = PrivateAttr()
    _states: Mapping[str, Any] = PrivateAttr()
    _worst: Mapping[str, Example] = PrivateAttr()
    _witnesses: list[Witness] = PrivateAttr()
    _by_fault: dict[tuple[str, str], list[Finding]] = PrivateAttr()

    @hookimpl
    def load_baseline(self, folder: Path, comparing: bool) -> Mapping[str, Mapping[str, Any]]:
        with opened(folder) as database:
            self._result = result = read_result(folder, database)
            if result.stop_reason not in ("executions", "seconds", "settled") or result.unchecked:
                raise ConfigError(
                    f"The baseline {folder} did not search to its end. Resume it first."
                )
            if result.plan.comparing != comparing:
                made = "`compare`" if result.plan.comparing else "`run`"
                raise ConfigError(f"The baseline {folder} was made by {made}, and this run is not.")
            self._seeds, self._states = database.part("seeds"), database.record("groups")["all"]
            self._worst = worst_rows(database)
            self._witnesses = [*witnesses(database, result)] if result.findings else []
        self._by_fault = defaultdict[tuple[str, str], list[Finding]](list)
        for finding in result.findings:
            self._by_fault[_fault(finding)].append(finding)
        return result.measurements

    @hookimpl
    def check_baseline(self, retester: Retester) -> None:
        """Refuse inputs of another form at once, and not when the search is over."""
        for finding in self._result.findings[:1]:
            try:
                retester.within(Example.of(finding))
            except ConfigError as error:
                raise ConfigError(f"The baseline was run on other inputs. {error}") from None

    @hookimpl
    def expects(self, finding: Finding, is_cause: bool) -> bool:
        return bool(self._like(finding, is_cause))

    def _like(self, ours: Finding, is_cause: bool) -> list[Finding]:
        """Return the baseline's findings that have the name of this one."""
        if _fault(ours) in self._by_fault or not is_cause:
            return self._by_fault.get(_fault(ours), [])
        # A group that is named after its first culprits gets a new name when those are mended.
        alike = (each for each in self._result.findings if each.objective == ours.objective)
        return [each for each in alike if _culprits(each) & _culprits(ours)]

    @hookimpl
    def objections(self, retester: Retester) -> dict[str, str | None]:
        """Return, for each finding that has a like here, why it is not accepted or else None."""
        retrial, found = self._retry(retester), dict[str, str | None]()
        accepted, refused = Counter[object](), Counter[object]()
        for group in sorted(
            retester.groups(), key=lambda each: each.finding.id not in self._states
        ):
            if not (like := self._like(group.finding, group.is_cause)):
                continue
            fault, by_seed = _fault(group.finding), is_by_seed(group.finding)
            objection = (
                _other_fault(group, like, retester)
                or self._more_common(group, like, retrial, retester)
                or self._worse(group, like, retrial, retester)
            )
            # Which seeds a search gets to is luck, so a new one goes as the known ones do.
            is_vouched_for = by_seed and accepted[fault] and not refused[fault]
            is_named = group.is_cause and group.finding.id in self._states
            if not (is_named or is_vouched_for or group.finding.id in retrial.failed_before):
                objection = objection or "None of the baseline's failing inputs fails in this way."
            if not by_seed and accepted[fault] >= len(like):
                objection = objection or "The baseline has this fault in fewer places."
            found[group.finding.id] = objection
            (refused if objection else accepted)[fault] += 1
        return found

    def _retry(self, retester: Retester) -> Retrial:
        findings = self._result.findings
        own = [
            (row, {finding.objective: row.severity or 0})
            for finding in findings
            for row in examples_of(finding, self._worst)
        ]
        retrial = retry([*own, *self._witnesses], retester)
        # A fault that has got rarer no longer reaches a shrunk input, which lay on its edge.
        for finding in [each for each in findings if each.id not in retrial.failed_before]:
            retrial.failed_before |= retester.groups_hit(beyond(Example.of(finding), retester))
        for ours, is_cause, *_ in retester.groups():
            # A failure that takes other rows of its batch shows only beside those.
            in_batches = [Example.of(each) for each in self._like(ours, is_cause) if each.mates]
            rows = filter(None, map(retester.within, in_batches))
            if any(retester.reproduce(ours, row, is_cause) for row in rows):
                retrial.failed_before.add(ours.id)
        return retrial

    def _more_common(
        self, group: FailureGroup, like: list[Finding], retrial: Retrial, retester: Retester
    ) -> str | None:
        if group.finding.id in retrial.passed_before:
            return "It is more common: inputs that passed in the baseline now fail."
        own = [each for each in like if each.id == group.finding.id or not is_by_seed(each)]
        before = sum(migrations.most_failing_seeds(self._states[each.id]) for each in own)
        now = group.failing_seeds
        if now > before and self._has_same_seeds(retester):
            return f"It is more common: {now:,} of the seeds fail as they are, against {before:,}."
        return None

    def _worse(
        self, group: FailureGroup, like: list[Finding], retrial: Retrial, retester: Retester
    ) -> str | None:
        if group.finding.id in retrial.milder_before:
            return "It is worse: inputs that failed in the baseline now fail more severely."
        top, worst = max(map(self._top, like)), group.worst.severity if group.worst else None
        climb = _CLIMB * max(0, top - _usual_severity(group.finding.objective, retester))
        if worst is not None and worst > top + SLACK * abs(top) + climb:
            return f"It is worse: its severity reaches {worst:.4g}, against {top:.4g}."
        return None

    def _top(self, finding: Finding) -> float:
        """Return the highest severity that the baseline saw."""
        if worst := self._worst.get(finding.id):
            return worst.severity or 0
        own = examples_of(finding, {})[0].severity or 0
        return max(own, migrations.highest_severity(finding, self._result))

    def _has_same_seeds(self, retester: Retester) -> bool:
        """Drawn seeds change with the random seed. Regression inputs add theirs at the end."""
        ours, count = retester.limits.seeds, row_count(self._seeds)
        is_alike = ours.keys() == self._seeds.keys() and row_count(ours) >= count
        return is_alike and bool(equal_rows(take(ours, slice(count)), self._seeds).all())


def _usual_severity(objective: str, retester: Retester) -> float:
    """Return the median of the first mutants that fail, or infinity if there are none."""
    graded = np.concatenate([[PASSED], *retester.first_grades(objective)])
    finite = graded[np.isfinite(graded)]
    return float(np.median(finite)) if len(finite) else np.inf


def _other_fault(group: FailureGroup, like: list[Finding], retester: Retester) -> str | None:
    ours = group.finding
    if not (difference := _difference(ours, like)) or group.is_cause or ours.kind == "defect":
        return difference
    # Rounding is blamed on other layers from row to row. So ask about the baseline's own row.
    for earlier in like:
        row = retester.within(Example.of(earlier))
        if row and (again := retester.reproduce(earlier, row)):
            return _difference(again, like)
    return difference


def _difference(finding: Finding, like: list[Finding]) -> str | None:
    if migrations.lacks_kinds(like) and finding.kind:
        return None
    kinds = {each.kind for each in like}
    # One operation may be unstable on one row and singular on the next.
    is_of_a_row = kinds | {finding.kind} <= {"", UNSTABLE, SINGULAR}
    if finding.kind not in kinds and not is_of_a_row:
        return f"In the baseline it is of another kind: {', '.join(sorted(kinds))}."
    if new := _culprits(finding).difference(*map(_culprits, like)):
        return f"The baseline does not blame {', '.join(sorted(new))}."
    return None


def _fault(finding: Finding) -> tuple[str, str]:
    return (finding.objective, "seed") if is_by_seed(finding) else site_of(finding)


def _culprits(finding: Finding) -> set[str]:
    return set(map(without_place, finding.culprits))
