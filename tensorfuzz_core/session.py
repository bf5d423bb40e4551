"""One run from start to finish: prepare, loop until a budget ends, save and report."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tensorfuzz_core.arrays import as_column
from tensorfuzz_core.config import Config, validate
from tensorfuzz_core.preparation import Preparation
from tensorfuzz_core.results import Finding, Plan, Progress, Result
from tensorfuzz_core.store import RunStore, check_unused
from tensorfuzz_core.user_code import UserFiles

_PROGRESS_SECONDS = 0.1


def run(settings: Mapping[str, Any], folder: Path, run_dir: Path | None = None) -> Result:
    """Run with settings whose paths are relative to `folder`. Ctrl-C ends the search cleanly.

    `run_dir` overrides the setting of that name, and is relative to the working directory.
    """
    files = UserFiles(folder)
    config = validate(Config, settings, files)
    if run_dir is None and config.run_dir is not None:
        run_dir = files.resolve(config.run_dir)
    if run_dir is not None:
        check_unused(run_dir)
    with ExitStack() as cleanup:
        return _Session(config, Preparation(config, files, cleanup), run_dir).run()


class _Session:
    def __init__(self, config: Config, preparation: Preparation, run_dir: Path | None) -> None:
        self._config, self._run_dir = config, run_dir
        self._components, self._reporting = preparation.components, preparation.reporting
        self._search, self._seed_run = preparation.search(self._announce)
        self._plan = self._make_plan()
        # Only now, so that bad input leaves no directory behind.
        self._store = None if run_dir is None else RunStore(run_dir, self._plan)
        self._seconds: float | None = None

    def run(self) -> Result:
        self._reporting.start(self._plan)
        self._search.budget.start_clock()
        try:
            stop_reason = self._loop()
            self._search.findings.refine()
        except KeyboardInterrupt:
            stop_reason = "interrupted"
        except Exception:
            self._finish("error")
            raise
        return self._finish(stop_reason)

    def _loop(self) -> str:
        search, reported = self._search, 0.0
        search.start(self._seed_run)
        while (reason := search.budget.stop_reason(search.findings.count)) is None:
            search.step()
            if search.budget.seconds - reported >= _PROGRESS_SECONDS:
                reported = search.budget.seconds
                self._reporting.send("on_progress", progress=self._progress(reported))
        self._seconds = search.budget.seconds
        search.check_something_was_tested()
        return reason

    def _announce(self, finding: Finding) -> None:
        self._reporting.send("on_finding", finding=self._saved(finding, confirmed=True))

    def _saved(self, finding: Finding, confirmed: bool) -> Finding:
        return self._store.save_finding(finding, confirmed) if self._store else finding

    def _finish(self, stop_reason: str) -> Result:
        search = self._search
        seconds = search.budget.seconds if self._seconds is None else self._seconds
        findings, flaky = (
            tuple(self._saved(finding, confirmed) for finding in search.findings.listed(confirmed))
            for confirmed in (True, False)
        )
        self._reporting.send("on_progress", progress=self._progress(seconds))
        result = Result(
            findings=findings,
            flaky=flaky,
            stop_reason=stop_reason,
            executions=search.budget.executions,
            seconds=seconds,
            corpus_size=len(search.corpus),
            run_dir=self._run_dir,
            extra_executions=search.findings.extra_executions,
            dropped=search.dropped,
            approaches=search.approaches.listed(),
            notes=tuple(self._reporting.notes),
            allow_flaky=self._config.allow_flaky,
        )
        if self._store:
            self._store.save_summary(result)
            self._store.save_arrays("corpus.npz", search.corpus.arrays())
            if stop_reason != "error":
                self._store.save_arrays("state.npz", self._plugin_state())
        self._reporting.send("on_finish", result=result)
        return result

    def _plugin_state(self) -> dict[str, Any]:
        state = {}
        for component in self._components:
            try:
                for key, value in (component.call("save_state") or {}).items():
                    state[f"{component.kind}/{component.name}/{key}"] = as_column(value)
            except (AttributeError, TypeError, ValueError) as error:
                raise component.fault("must return named arrays from save_state().") from error
        return state

    def _progress(self, seconds: float) -> Progress:
        search = self._search
        return Progress(
            executions=search.budget.executions,
            seconds=seconds,
            corpus_size=len(search.corpus),
            findings=search.findings.count,
            flaky=search.findings.flaky_count,
            seconds_left=search.budget.seconds_left,
            executions_left=search.budget.executions_left,
        )

    def _make_plan(self) -> Plan:
        config, search = self._config, self._search
        reference = search.evaluator.reference
        in_use = [c for c in self._components if c.kind != "mutator"] + search.mutation.mutators
        return Plan(
            model=search.evaluator.model.summary,
            reference=reference.summary if reference else None,
            seed_count=search.corpus.seed_count,
            columns=dict(search.limits.columns),
            objectives={judge.name: judge.criterion for judge in search.judges},
            search=config.search,
            pipeline={
                kind: tuple(component.name for component in in_use if component.kind == kind)
                for kind in ("sampler", "mutator", "coverage", "index")
            },
            seconds=config.time_limit,
            executions=config.executions,
            max_findings=config.max_findings,
            random_seed=config.random_seed,
            run_dir=self._run_dir,
        )
