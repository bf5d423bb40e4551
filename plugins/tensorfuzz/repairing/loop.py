"""Patches what fails, minimises the change and searches again, until a search is clean."""

import ctypes
import gc
import platform
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tensorfuzz import Arrays, ConfigError, Finding, Repair, Result, Trial, Workshop
from tensorfuzz.comparing.comparison import Comparison, comparison_of
from tensorfuzz.comparing.seeds import evenly
from tensorfuzz.comparing.survey import survey
from tensorfuzz.repairing.choosing import check_request, starting_options, strategy_for
from tensorfuzz.repairing.headroom import peaks_by_layer, seeds_with_peaks
from tensorfuzz.repairing.minimising import Minimiser
from tensorfuzz.repairing.progress import ProgressReporter
from tensorfuzz.repairing.strategy import Strategy, StuckError, rows_of

_MOST_PATCHES = 12
"""Between two searches. If each patch still uncovers another failure, the repair stops."""
_MOST_NEAR_ROWS, _MOST_SEEDS = 24, 16
"""Headroom is measured on this many of a search's closest rows, and of the seeds."""
_NO_ONE_CULPRIT = "the model fails with it in low precision"


def repair(workshop: Workshop) -> Repair:
    check_request(workshop)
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
        self._peak_seeds: list[Arrays] = []
        self._has_formats = False
        self._error_before: float | None = None
        self._searches: list[Result] = []
        self._strategy: Strategy | None = None
        self._start = starting_options(workshop, scratch)

    def run(self) -> Repair:
        try:
            strategy, has_changed = self._begin()
            return self._rounds(strategy, has_changed)
        except StuckError as stop:
            return self._outcome(clean=False, reason=stop.reason, left=stop.left)

    def _begin(self) -> tuple[Strategy, bool]:
        with self._trial(self._start, self._evidence) as trial:
            failures, comparison = _failures(trial.replay()), _comparison(trial)
            _refuse_defects(failures)
            strategy = strategy_for(self._workshop, comparison, self._scratch, self._start)
            self._strategy, strategy.on_trial = strategy, self._progress.trying
            self._error_before = _median_error(comparison)
            self._has_formats = bool(comparison.twin and comparison.twin.formats)
            self._peak_seeds = seeds_with_peaks(comparison) if self._has_formats else []
            return strategy, self._patch(strategy, trial, failures)

    def _rounds(self, strategy: Strategy, has_changed: bool) -> Repair:
        for number in range(1, self._workshop.rounds + 1):
            if has_changed:
                self._settle(strategy)
            self._progress.searching(number, self._workshop.rounds)
            if facts := self._search(strategy):
                peaks = self._peaks()
                self._workshop.write(files := facts.pop("files"))
                return self._outcome(clean=True, peaks=peaks, files=tuple(files), **facts)
            has_changed = True
        failures = _failures(self._searches[-1])
        left = "still had findings" if failures else "still came near a limit"
        raise StuckError(f"The last search {left}. Allow more `rounds`.", failures)

    def _search(self, strategy: Strategy) -> dict[str, Any] | None:
        """Return the facts of the result or, if the model had to change again, None."""
        with self._trial(strategy.options(strategy.kept), (), self._progress) as trial:
            self._searches.append(result := trial.search())
            self._evidence += (failures := self._checked(result))
            self._near += evenly(_distinct(trial.closest()), _MOST_NEAR_ROWS)
            if self._patch(strategy, trial, failures):
                return None
            if not result.clean:
                raise StuckError(" ".join(result.unchecked) or "The search was cut short.")
            product = strategy.product(trial.context, self._rows(trial))
            return product._asdict() | {"error_after": _median_error(_comparison(trial))}

    def _replay(self, strategy: Strategy) -> list[Finding] | None:
        """Return what failed or, if the model needs no further change, None."""
        with self._trial(strategy.options(strategy.kept), self._evidence) as trial:
            failures = self._checked(trial.replay())
            return failures if self._patch(strategy, trial, failures) else None

    def _settle(self, strategy: Strategy) -> None:
        """Patch until all that has ever failed passes, and then keep no more than that takes."""
        failures: list[Finding] | None = None
        for _ in range(_MOST_PATCHES):
            try:
                if (failures := self._replay(strategy)) is None:
                    break
            except ConfigError:  # The model's own code may not take mixed types at this place.
                if not self._keep_all(strategy):
                    raise
        else:
            raise StuckError("Each change uncovers another failure.", failures or ())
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
        self._progress.trying()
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
        _free_memory()
        with np.errstate(all="ignore"), self._workshop.trial(options, findings, reporter) as trial:
            yield trial

    def _rows(self, trial: Trial) -> list[Arrays]:
        seeds = [seed.row for seed in evenly(_comparison(trial).seeds, _MOST_SEEDS)]
        return [*rows_of(self._evidence), *self._near, *_distinct([*self._peak_seeds, *seeds])]

    def _checked(self, result: Result) -> list[Finding]:
        """A changed model's defect is held against the user's only if that has it too."""
        failures = _failures(result)
        if defects := [each for each in failures if each.kind == "defect"]:
            with self._trial(self._start, defects) as trial:
                _refuse_defects(_failures(trial.replay()))
            raise StuckError(
                "The model has no defect that shows. But once it is changed, its rounding can no "
                "longer be told from one. Compare it with the float32 file that it was made from, "
                "and repair that run."
            )
        return failures

    def _peaks(self) -> Mapping[str, tuple[float, float]]:
        if not (self._near and self._has_formats):
            return {}
        with self._trial(self._start, self._evidence) as trial:
            return peaks_by_layer(_comparison(trial), self._rows(trial))

    def _outcome(self, **facts: Any) -> Repair:
        strategy = self._strategy
        kept = strategy.kept if strategy else {}
        return Repair(
            keep_float32=tuple(kept),
            changes=(strategy.other_changes if strategy else {}) | kept,
            error_before=self._error_before,
            searches=len(self._searches),
            executions=sum(each.executions for each in self._searches),
            **facts,
        )


def _free_memory() -> None:
    """The last trial holds two models in cycles of references, and glibc keeps what is freed."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _refuse_defects(failures: Sequence[Finding]) -> None:
    if defects := [each for each in failures if each.kind == "defect"]:
        nodes = ", ".join(dict.fromkeys(name for each in defects for name in each.culprits))
        where = f" at {nodes}" if nodes else ""
        raise StuckError(
            f"The model has a defect{where}. It computes another "
            "function than its source, which no other range or precision can fix.",
            defects,
        )


def _median_error(comparison: Comparison) -> float:
    return float(np.median([*comparison.derived(survey).errors.values()]))


def _comparison(trial: Trial) -> Comparison:
    return comparison_of(trial.context)


def _failures(result: Result) -> list[Finding]:
    return [*result.findings, *(() if result.allow_flaky else result.flaky)]


def _distinct(rows: Sequence[Arrays]) -> list[Arrays]:
    return list({repr([c.tolist() for c in row.values()]): row for row in rows}.values())
