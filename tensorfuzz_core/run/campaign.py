"""Drives a prepared search: loops until a budget ends, saving and reporting on the way."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorfuzz_core.findings.group import Group
from tensorfuzz_core.findings.minimiser import minimise, shrinking_allowance
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.run import caveats, checkpoint
from tensorfuzz_core.run.interrupts import Interrupts
from tensorfuzz_core.run.prepared import Prepared
from tensorfuzz_core.run.retesting import Retester
from tensorfuzz_core.search.overlap import iterate
from tensorfuzz_core.spec.errors import TensorFuzzError
from tensorfuzz_core.spec.results import Finding, Plan, Progress, Result
from tensorfuzz_core.storage.database import Contents
from tensorfuzz_core.storage.records import plain
from tensorfuzz_core.storage.store import RunStore, finding_path

_PROGRESS_SECONDS = 0.1
_CHECKPOINT_SECONDS = 4
_WORK_FOR_A_SAVE = 10  # Where saving is slow, so many times as long is spent between two saves.
_LARGEST_REUSED_BYTES = 31 * 2**20


class Campaign:
    def __init__(self, prepared: Prepared, plan: Plan) -> None:
        self._prepared, self._plan = prepared, plan
        self._search, self._reporting = prepared.search, prepared.reporting
        self._interrupts, self._retester = Interrupts(), Retester(prepared.regression_check)
        self.store: RunStore | None = None
        self._guard = self._search.evaluator.executor.guard
        self._measurements: Mapping[str, Mapping[str, Any]] = {}
        self._objections: Mapping[str, str | None] = {}
        """For the findings that have been set against the baseline."""
        self._announced = self._search.findings.count
        self._stopping: Component | None = None
        # Only its first call sends anything.
        self._announce_failure = cache(partial(self._reporting.send, "on_failure", plan=plan))
        self._reported_at = time.monotonic()
        self._save_due = self._reported_at + _CHECKPOINT_SECONDS

    def search(self, may_settle: bool = True) -> Result:
        # A budget of executions is spent in full, so that such a run repeats.
        if may_settle and self._plan.executions is None:
            self._stopping = self._prepared.preset.policy("is_settled")
        return self._carry_out(self._loop)

    def shrink(self, groups: list[Group], allowance: int, stop_reason: str) -> Result:
        def work() -> str:
            for group in groups:
                group.shrunk = False
            self._minimise(groups, allowance)
            self._try_suspects(allowance)
            self._weigh()
            return stop_reason

        return self._carry_out(work)

    def replay(
        self, folder: Path, chosen: Sequence[Finding], others: Sequence[Finding] | None
    ) -> Result:
        """`others` are the stored run's other failures, if only the chosen are to be reported."""

        def work() -> str:
            self._prepared.regression_check.replay(with_seeds=others is None)
            policy, findings = self._prepared.preset.policy("search_around"), self._search.findings
            policy.call("search_around", retester=self._retester, folder=folder, chosen=chosen)
            with self._journal(folder, keeps=False):
                self._prepared.regression_check.try_suspects()
            self._weigh()
            if others is not None and policy.has("selected"):
                findings.keep_only(policy.call("selected", retester=self._retester, others=others))
            self._announced = findings.count  # The result lists them soon enough.
            return "replayed"

        return self._carry_out(work)

    def try_regressions(self) -> Result:
        """Try them and the seeds, and no more."""

        def work() -> str:
            self._prepared.regression_check.replay(with_seeds=True)
            self._announced = self._search.findings.count
            return "replayed"

        return self._carry_out(work, measure=False)

    def result(self, stop_reason: str) -> Result:
        search = self._search
        findings, flaky = (
            tuple(
                self._placed(finding, confirmed)
                for finding in search.findings.listed(confirmed, not self._plan.comparing)
            )
            for confirmed in (True, False)
        )
        extra = search.findings.reproducer.rows_run + search.evaluator.executor.rows_rerun
        decisions, last_new_branch = search.coverage.report()
        return Result(
            findings=findings,
            flaky=flaky,
            stop_reason=stop_reason,
            executions=search.budget.executions,
            seconds=search.budget.seconds,
            corpus_size=len(search.corpus),
            run_dir=self._plan.run_dir,
            extra_executions=extra,
            dropped=search.stats.dropped,
            approaches=search.stats.approaches.listed(),
            yields=search.scheduler.yields(),
            notes=tuple(self._reporting.notes),
            allow_flaky=self._prepared.config.allow_flaky,
            plan=self._plan,
            history=search.stats.recorder.history(search.progress(), search.elites),
            unchecked=tuple(caveats.unchecked(search, stop_reason in ("executions", "seconds"))),
            measurements=self._measurements,
            decisions=decisions,
            last_new_way=last_new_branch,
        )

    def _carry_out(self, work: Callable[[], str], measure: bool = True) -> Result:
        journal = self._journal(self.store.folder, keeps=True) if self.store else nullcontext()
        with self._interrupts.caught(), journal:
            self._reporting.start(self._plan)
            try:
                stop_reason = work()
                if measure and not self._interrupts.requested:
                    self._measurements = dict(self._measure())
            except KeyboardInterrupt:
                return self._finish("interrupted", is_whole=False)
            except BaseException:
                with suppress(TensorFuzzError):  # If saving fails too, the first error says why.
                    self._finish("error", is_whole=False)
                raise
            return self._finish("interrupted" if self._interrupts.requested else stop_reason)

    def _journal(self, folder: Path, keeps: bool) -> Any:
        given = {"folder": folder, "guard": self._guard, "note": self._reporting.note}
        return self._prepared.preset.policy("journal").call("journal", **given, keeps=keeps)

    def _try_suspects(self, allowance: int) -> None:
        found, known = self._search.findings.found, self._search.findings.count
        if not self._interrupts.requested:
            self._prepared.regression_check.try_suspects()
            self._minimise(found[known:], allowance)

    def _measure(self) -> Iterator[tuple[str, Any]]:
        search = self._search
        for number, objective in enumerate(search.evaluator.objectives):
            if objective.component.has("measurements"):
                rows, seeds = self._prepared.closest(number)
                with np.errstate(all="ignore"):
                    found = objective.component.call("measurements", closest=rows, seeds=seeds)
                yield objective.name, plain(found or {})

    def _loop(self) -> str:
        search, budget = self._search, self._search.budget
        # Freeing one large block tells glibc to reuse such blocks. Otherwise it would hand each
        # batch's arrays back to the system, and a fifth of the time would go on page faults.
        np.empty(_LARGEST_REUSED_BYTES, np.uint8)
        if not (self._prepared.baseline or self._prepared.config.allow_flaky):
            search.findings.on_failure = self._announce_failure  # Even a flaky one fails the run.
        with budget.clock_running():
            if not search.stats.started:
                self._prepared.regression_check.start_search()
            if budget.seconds_left is not None:  # The clock would not make the same batch again.
                self._prepared.regression_check.try_suspects()
            self._between_iterations()
            while (reason := self._stop_reason()) is None:
                if self._interrupts.requested:
                    return "interrupted"
                self._timed_iteration()
                self._between_iterations()
            search.stats.check_something_was_tested()
            self._minimise(search.findings.found, self._allowance)
            self._try_suspects(self._allowance)
        self._weigh()
        return reason

    def _stop_reason(self) -> str | None:
        findings = self._search.findings
        reason = self._search.budget.stop_reason(findings.towards_the_limit)
        if failing := findings.failing:
            self._announce_failure()
        if reason or not (failing and self._stopping):
            return reason
        facts = {"plan": self._plan, "progress": self._progress(), "findings": len(failing)}
        return "settled" if self._stopping.call("is_settled", **facts) else None

    def _weigh(self) -> None:
        if (baseline := self._prepared.baseline) and not self._interrupts.requested:
            self._objections = baseline.call("objections", retester=self._retester)

    @property
    def _allowance(self) -> int:
        search = self._search
        executions, count = search.budget.executions, search.findings.count
        return shrinking_allowance(executions, count, search.evaluator.executor.is_large)

    def _timed_iteration(self) -> None:
        search = self._search
        budget, reproducer = search.budget, search.findings.reproducer
        seconds, executions, extra = budget.seconds, budget.executions, reproducer.rows_run
        iterate(search)
        rows = budget.executions - executions + reproducer.rows_run - extra
        budget.row_seconds = (budget.seconds - seconds) / max(1, rows)
        budget.reserved = search.findings.count * self._allowance * reproducer.row_seconds
        if budget.stop_reason(search.findings.towards_the_limit) is None:
            for text in caveats.recheck(search, executions):
                self._reporting.note(text)

    def _minimise(self, groups: list[Group], allowance: int) -> None:
        reproducer = self._search.findings.reproducer
        for done, group in enumerate(groups):
            if self._interrupts.requested:
                return
            if not done or time.monotonic() >= self._save_due:
                self._save("unfinished")
            seconds = reproducer.time_left() / (len(groups) - done)
            shrinker = self._prepared.preset.policy("shrink")
            if not minimise(group, reproducer, shrinker, allowance, seconds):
                self._reporting.note(
                    "The time ran out while shrinking. `tensorfuzz shrink` goes on."
                )

    def _between_iterations(self) -> None:
        now, news = time.monotonic(), self._search.findings.found[self._announced :]
        # Only a finding that a resumed run would still have is announced.
        if news or now >= self._save_due:
            self._save("unfinished")
        self._announce()
        if now - self._reported_at >= _PROGRESS_SECONDS:
            self._reported_at = now
            self._reporting.send("on_progress", progress=self._progress())

    def _announce(self) -> None:
        for group in self._search.findings.found[self._announced :]:
            self._announced += 1
            self._reporting.send("on_finding", finding=self._placed(group.counted, True))

    def _save(self, stop_reason: str) -> None:
        started = time.monotonic()
        if self.store:
            with self._interrupts.shielded():
                self.store.save(self.result(stop_reason), self._state())
        took = time.monotonic() - started
        self._save_due = started + max(_CHECKPOINT_SECONDS, (1 + _WORK_FOR_A_SAVE) * took)

    def _state(self, is_whole: bool = True) -> Contents:
        if not is_whole:  # The search was stopped in the middle of an iteration.
            return checkpoint.capture_groups(self._search.findings)
        return checkpoint.capture(self._search, self._prepared.lifecycle.components)

    def _finish(self, stop_reason: str, is_whole: bool = True) -> Result:
        with self._interrupts.shielded():
            result = self.result(stop_reason)
            if self.store:
                self.store.save(result, self._state(is_whole))
                self.store.save_summary(result)
            self._announce()
            self._reporting.send("on_progress", progress=self._progress())
            self._reporting.send("on_finish", result=result)
        return result

    def _placed(self, finding: Finding, confirmed: bool) -> Finding:
        folder = self._plan.run_dir
        objection = self._objections.get(finding.id)
        return replace(
            finding,
            path=folder and finding_path(folder, finding, confirmed),
            accepted=finding.id in self._objections and objection is None,
            objection=objection,
        )

    def _progress(self) -> Progress:
        search = self._search
        return Progress(
            executions=search.budget.executions,
            seconds=search.budget.seconds,
            corpus_size=len(search.corpus),
            findings=search.findings.count,
            flaky=search.findings.flaky_count,
            seconds_left=search.budget.seconds_left,
            executions_left=search.budget.executions_left,
        )
