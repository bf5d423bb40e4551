"""Patches what fails, minimises the change and searches again, until a search is clean."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tensorfuzz import Arrays, ConfigError, Finding, Repair, Result, Trial, Workshop
from tensorfuzz.comparing.comparison import Comparison, comparison_of
from tensorfuzz.repairing.choosing import check_output, starting_options, strategy_for
from tensorfuzz.repairing.headroom import peaks_by_layer
from tensorfuzz.repairing.minimising import Minimiser
from tensorfuzz.repairing.progress import ProgressReporter
from tensorfuzz.repairing.strategy import Strategy, StuckError

_MOST_PATCHES = 12
"""Between two searches. If each patch still uncovers another failure, the repair stops."""
_MOST_NEAR_ROWS, _MOST_SEEDS = 24, 16
"""Headroom is measured on this many of a search's closest rows, and of the seeds."""
_NO_ONE_CULPRIT = "the model fails with it in low precision"


def repair(workshop: Workshop) -> Repair:
    check_output(workshop)
    with closing(ProgressReporter(quiet=workshop.quiet)) as progress:
        progress.begin(workshop.run.plan)
        done = _Loop(workshop, progress, workshop.scratch).run()
        progress.end(done)
    return done


class _Loop:
    def __init__(self, workshop: Workshop, progress: ProgressReporter, scratch: Path) -> None:
        self._workshop, self._progress, self._scratch = workshop, progress, scratch
        self._evidence = _failures(workshop.run)
        """Every input that has failed. Each version must pass them all."""
        self._near: list[Arrays] = []
        self._searches: list[Result] = []
        self._strategy: Strategy | None = None
        self._start = starting_options(workshop, scratch)

    def run(self) -> Repair:
        try:
            with self._trial(self._start, self._evidence) as trial:
                failures = self._checked(trial.replay())
                strategy = strategy_for(
                    self._workshop, _comparison(trial), self._scratch, self._start
                )
                self._strategy = strategy
                has_changed = self._patch(strategy, trial, failures)
            return self._rounds(strategy, has_changed)
        except StuckError as stop:
            return self._outcome(clean=False, reason=stop.reason, left=stop.left)

    def _rounds(self, strategy: Strategy, has_changed: bool) -> Repair:
        for number in range(1, self._workshop.rounds + 1):
            if has_changed:
                self._settle(strategy)
            self._progress.searching(number, self._workshop.rounds)
            with self._trial(strategy.options(strategy.kept), (), self._progress) as trial:
                self._searches.append(result := trial.search())
                self._evidence += (failures := self._checked(result))
                self._near += _distinct(trial.closest())
                if not (has_changed := self._patch(strategy, trial, failures)):
                    if not result.clean:
                        raise StuckError(" ".join(result.unchecked) or "The search was cut short.")
                    product = strategy.product(trial.context, self._rows(trial))
                    break
        else:
            left = "still had findings" if failures else "still came near a limit"
            raise StuckError(f"The last search {left}. Allow more `rounds`.", failures)
        peaks = self._peaks()
        self._workshop.write(product.files)
        facts: dict[str, Any] = product._asdict() | {"files": tuple(product.files)}
        return self._outcome(clean=True, peaks=peaks, **facts)

    def _settle(self, strategy: Strategy) -> None:
        """Patch until all that has ever failed passes, and then keep no more than that takes."""
        for _ in range(_MOST_PATCHES):
            try:
                with self._trial(strategy.options(strategy.kept), self._evidence) as trial:
                    if not self._patch(strategy, trial, failures := self._checked(trial.replay())):
                        break
            except ConfigError:  # The model's own code may not take mixed types at this place.
                if not self._keep_all(strategy):
                    raise
        else:
            raise StuckError("Each change uncovers another failure.", failures)
        before = set(strategy.kept)
        Minimiser(strategy, lambda kept: self._passes(strategy, kept)).run()
        self._progress.minimised(before, strategy.kept)

    def _patch(self, strategy: Strategy, trial: Trial, failures: Sequence[Finding]) -> bool:
        before = strategy.kept | strategy.other_changes
        if strategy.patch(_comparison(trial), failures, self._rows(trial)):
            self._progress.patched(before, strategy.kept, strategy.other_changes)
            return True
        if failures and not self._keep_all(strategy):
            reason = "It fails even with every layer in float32, so the number format is not why."
            raise StuckError(reason, failures)
        return bool(failures)

    def _keep_all(self, strategy: Strategy) -> bool:
        """Where no one part is to blame, minimising finds those that are needed."""
        if strategy.kept.keys() >= strategy.parts.keys():
            return False
        self._progress.keeping_all()
        strategy.kept = {name: strategy.kept.get(name, _NO_ONE_CULPRIT) for name in strategy.parts}
        return True

    def _passes(self, strategy: Strategy, kept: Collection[str]) -> bool:
        self._progress.trying(len(kept))
        try:
            with self._trial(strategy.options(kept), self._evidence) as trial:
                comparison = _comparison(trial)
                is_safe = comparison.twin is not None and strategy.has_headroom(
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
            where = f" at {nodes}" if nodes else ""
            raise StuckError(
                f"The model has a defect{where}. It computes another "
                "function than its source, which no other range or precision can fix.",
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
                if comparison.twin and comparison.twin.formats
                else {}
            )

    def _outcome(self, **facts: Any) -> Repair:
        strategy = self._strategy
        kept = strategy.kept if strategy else {}
        return Repair(
            keep_float32=tuple(kept),
            changes=(strategy.other_changes if strategy else {}) | kept,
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
