"""Mend what fails, give back what is not needed, and search again, until a search is clean."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tensorfuzz import Arrays, ConfigError, Finding, Repair, Result, Trial, Workshop
from tensorfuzz.comparing.comparison import Comparison, comparison_of
from tensorfuzz.repairing.choosing import check_output, remedy_for, starting_options
from tensorfuzz.repairing.headroom import peaks_by_layer
from tensorfuzz.repairing.minimising import Minimiser
from tensorfuzz.repairing.progress import ProgressReporter
from tensorfuzz.repairing.strategy import Strategy

_MOST_MENDINGS, _MOST_NEAR_ROWS, _MOST_SEEDS = 12, 24, 16
_NO_ONE_CULPRIT = "the model fails with it narrow"


class _StuckError(Exception):
    def __init__(self, reason: str, left: Sequence[Finding] = ()) -> None:
        self.reason, self.left = reason, tuple(left)


def repair(workshop: Workshop) -> Repair:
    check_output(workshop)
    with (
        TemporaryDirectory() as scratch,
        closing(ProgressReporter(quiet=workshop.quiet)) as narrator,
    ):
        narrator.begin(workshop.run.plan)
        done = _Loop(workshop, narrator, Path(scratch)).run()
        narrator.end(done)
    return done


class _Loop:
    def __init__(self, workshop: Workshop, narrator: ProgressReporter, scratch: Path) -> None:
        self._workshop, self._narrator, self._scratch = workshop, narrator, scratch
        self._evidence = _failures(workshop.run)
        """Every input that has failed. Each version must pass them all."""
        self._near: list[Arrays] = []
        self._searches: list[Result] = []
        self._remedy: Strategy | None = None
        self._start = starting_options(workshop, scratch)

    def run(self) -> Repair:
        try:
            with self._trial(self._start, self._evidence) as trial:
                failures = self._checked(trial.replay())
                remedy = remedy_for(self._workshop, _comparison(trial), self._scratch, self._start)
                self._remedy = remedy
                has_changed = self._mend(remedy, trial, failures)
            return self._rounds(remedy, has_changed)
        except _StuckError as stop:
            return self._outcome(clean=False, reason=stop.reason, left=stop.left)

    def _rounds(self, remedy: Strategy, has_changed: bool) -> Repair:
        for number in range(1, self._workshop.rounds + 1):
            if has_changed:
                self._settle(remedy)
            self._narrator.searching(number, self._workshop.rounds)
            with self._trial(remedy.options(remedy.kept), (), self._narrator) as trial:
                self._searches.append(result := trial.search())
                self._evidence += (failures := self._checked(result))
                self._near += _distinct(trial.closest())
                if not (has_changed := self._mend(remedy, trial, failures)):
                    if not result.clean:
                        raise _StuckError(" ".join(result.unchecked) or "The search was cut short.")
                    product = remedy.product(trial.context)
                    break
        else:
            left = "still had findings" if failures else "still came near a limit"
            raise _StuckError(f"The last search {left}. Allow more `rounds`.", failures)
        peaks = self._peaks()
        self._workshop.write(product.files)
        facts: dict[str, Any] = product._asdict() | {"files": tuple(product.files)}
        return self._outcome(clean=True, peaks=peaks, **facts)

    def _settle(self, remedy: Strategy) -> None:
        """Mend until all that has ever failed passes, and then keep no more than that takes."""
        for _ in range(_MOST_MENDINGS):
            try:
                with self._trial(remedy.options(remedy.kept), self._evidence) as trial:
                    if not self._mend(remedy, trial, failures := self._checked(trial.replay())):
                        break
            except ConfigError:  # The model's own code may not take mixed types at this place.
                if not self._keep_all(remedy):
                    raise
        else:
            raise _StuckError("Each change uncovers another failure.", failures)
        before = set(remedy.kept)
        Minimiser(remedy, lambda kept: self._passes(remedy, kept)).run()
        self._narrator.gave_back(before, remedy.kept)

    def _mend(self, remedy: Strategy, trial: Trial, failures: Sequence[Finding]) -> bool:
        before = remedy.kept | remedy.other_changes
        if remedy.mend(_comparison(trial), failures, self._rows(trial)):
            self._narrator.mended(before, remedy.kept, remedy.other_changes)
            return True
        if failures and not self._keep_all(remedy):
            reason = "It fails even with every layer in float32, so the number format is not why."
            raise _StuckError(reason, failures)
        return bool(failures)

    def _keep_all(self, remedy: Strategy) -> bool:
        """Where no one part is to blame, giving back finds those that are needed."""
        if remedy.kept.keys() >= remedy.parts.keys():
            return False
        self._narrator.keeping_all()
        remedy.kept = {name: remedy.kept.get(name, _NO_ONE_CULPRIT) for name in remedy.parts}
        return True

    def _passes(self, remedy: Strategy, kept: Collection[str]) -> bool:
        self._narrator.trying(len(kept))
        try:
            with self._trial(remedy.options(kept), self._evidence) as trial:
                comparison = _comparison(trial)
                is_safe = comparison.twin is not None and remedy.has_headroom(
                    comparison, self._rows(trial)
                )
                return is_safe and trial.replay().clean
        except ConfigError:  # It cannot run like that, so the parts stay as they are.
            return False

    @contextmanager
    def _trial(
        self, options: dict[str, Any], findings: Sequence[Finding], reporter: object = None
    ) -> Iterator[Trial]:
        with np.errstate(all="ignore"), self._workshop.trial(options, findings, reporter) as trial:
            yield trial

    def _rows(self, trial: Trial) -> list[Arrays]:
        seeds = _comparison(trial).seeds
        failed = [{name: row[None] for name, row in f.inputs.items()} for f in self._evidence]
        return [*failed, *self._near, *(s.row for s in seeds[:: 1 + len(seeds) // _MOST_SEEDS])]

    def _checked(self, result: Result) -> list[Finding]:
        failures = _failures(result)
        if defects := [each for each in failures if each.kind == "defect"]:
            nodes = ", ".join(dict.fromkeys(name for each in defects for name in each.culprits))
            raise _StuckError(
                f"The model has a defect{f' at {nodes}' * bool(nodes)}. It computes another "
                "function than its source, which no range or wider format can mend.",
                defects,
            )
        return failures

    def _peaks(self) -> Any:
        if not self._near:
            return {}
        with self._trial(self._start, self._evidence) as trial:
            comparison = _comparison(trial)
            return (
                peaks_by_layer(comparison, self._rows(trial))
                if comparison.twin and comparison.twin.narrow
                else {}
            )

    def _outcome(self, **facts: Any) -> Repair:
        remedy = self._remedy
        kept = remedy.kept if remedy else {}
        return Repair(
            keep_float32=tuple(kept),
            changes=(remedy.other_changes if remedy else {}) | kept,
            searches=len(self._searches),
            executions=sum(each.executions for each in self._searches),
            **facts,
        )


def _comparison(trial: Trial) -> Comparison:
    return comparison_of(trial.context)


def _failures(result: Result) -> list[Finding]:
    return [*result.findings, *(() if result.allow_flaky else result.flaky)]


def _distinct(rows: Sequence[Arrays]) -> list[Arrays]:
    found = list({repr([c.tolist() for c in row.values()]): row for row in rows}.values())
    return found[:: 1 + len(found) // (_MOST_NEAR_ROWS + 1)]
