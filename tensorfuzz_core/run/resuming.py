"""Takes up a stored run: to go on with it, to shrink its findings further, or to replay them."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorfuzz_core.config.settings import IN_PROCESS, Config, validate
from tensorfuzz_core.findings.regressions import Regressions, equal_rows
from tensorfuzz_core.host.assembly import Assembler
from tensorfuzz_core.host.reporting import Loading
from tensorfuzz_core.inputs.seeding import StoredSeeds
from tensorfuzz_core.run import checkpoint, sameness
from tensorfuzz_core.run.campaign import Campaign
from tensorfuzz_core.run.preparation import Preparation
from tensorfuzz_core.search.gradients import COST
from tensorfuzz_core.spec.arrays import Arrays, row_count
from tensorfuzz_core.spec.errors import ConfigError, TensorFuzzError, suggest
from tensorfuzz_core.spec.example import Example
from tensorfuzz_core.spec.results import Finding, Plan, Result
from tensorfuzz_core.storage.database import Database
from tensorfuzz_core.storage.files import read_errors
from tensorfuzz_core.storage.reading import opened, read_header, read_result
from tensorfuzz_core.storage.settings import files_of, taken_up
from tensorfuzz_core.storage.store import reopen


def resume_run(folder: Path, given: Mapping[str, Any]) -> Result:
    with ExitStack() as cleanup:
        with _loading("resume", folder, given):
            campaign = _Reopened(folder, given, cleanup).campaign("resume")
        return campaign.search()


def shrink_run(folder: Path, given: Mapping[str, Any], ids: Collection[str], rows: int) -> Result:
    with ExitStack() as cleanup:
        run = _Reopened(folder, {**given, **IN_PROCESS}, cleanup)
        chosen = {each.id for each in _chosen(run.saved.findings, ids)}
        campaign = run.campaign("shrink")
        groups = [group for group in run.prepared.search.findings.found if group.id in chosen]
        return campaign.shrink(groups, rows, run.saved.stop_reason)


def replay_run(folder: Path, given: Mapping[str, Any], ids: Collection[str] = ()) -> Result:
    with ExitStack() as cleanup:
        with _loading("replay", folder, given):
            campaign, chosen, others = _to_replay(folder, given, ids, cleanup)
        return campaign.replay(folder, chosen, others if ids else None)


def _loading(task: str, folder: Path, given: Mapping[str, Any]) -> Loading:
    try:
        header = read_header(folder)
    except TensorFuzzError:  # It is raised again when the run is opened.
        header = {"settings": {}, "folders": []}
    stored = header["settings"].get("reporters") if task == "resume" else None
    assembler = Assembler(files_of(header, folder, given))
    return Loading(assembler.usable_reporters(given.get("reporters", stored)), task, folder)


def _to_replay(
    folder: Path, given: Mapping[str, Any], ids: Collection[str], cleanup: ExitStack
) -> tuple[Campaign, list[Finding], list[Finding]]:
    """Also return the failures that are chosen, and the others."""
    with opened(folder) as database:
        saved, seeds = read_result(folder, database), stored_seeds(database)
        checks = checkpoint.stored_objectives(database)
        before = database.part("behaviour")
    unused = ("sampler", "mutators", "coverage", "index", "decisions", "scheduler")
    settings, files = taken_up(header := read_header(folder), folder, given, optional=unused)
    checks = {
        n: c for n, c in checks.items() if sameness.keeps_objective(header["settings"], given, n)
    }
    failures = _chosen((*saved.findings, *saved.flaky), ids)
    # Every seed is run, whatever the budget was, and every failure is looked at.
    settings = {"seeds": seeds, **settings} | dict.fromkeys(sameness.BUDGETS) | IN_PROCESS
    config = validate(Config, settings, files)
    preparation = Preparation(
        config, files, cleanup, stored=saved.plan, console_only="reporters" not in given
    )
    prepared = preparation.prepare(Regressions.of(failures), earlier=checks)
    plan = replace(prepared.plan("replay", None, saved.plan.live), seconds=None)
    sameness.check_comparable(failures, checks, before, prepared.search)
    if not failures:
        prepared.reporting.note("The run has no failures to replay.")
    others = [each for each in (*saved.findings, *saved.flaky) if each not in failures]
    return Campaign(prepared, plan), failures, others


class _Reopened:
    def __init__(self, folder: Path, given: Mapping[str, Any], cleanup: ExitStack) -> None:
        self._store = store = reopen(folder, cleanup)
        database = store.database
        with read_errors(folder):
            self.saved = saved = read_result(folder, database)
            seeds, state = stored_seeds(database), database.record("search")
            regressions = Regressions.from_arrays(database.part("regressions"))
            sources, before = database.record("sources"), database.part("behaviour")
            # A budget that ended among the seeds left some of them out, or unchecked, for good.
            has_all = bool(state) and state["executions"] >= row_count(seeds.columns) + COST
            self._goes_on = has_all and not state.get("cut_seeds_short")
            checks = checkpoint.stored_objectives(database) if self._goes_on else None
        settings, files = taken_up(store.header, folder, given)
        sameness.check_settings(store.header["settings"], given)
        settings |= {"seeds": settings.get("seeds", seeds), **_budgets(saved, given)}
        config = validate(Config, settings, files)
        _check_budgets(config, saved)
        for key, digest in sameness.source_digests(settings, files).items():
            if sources.get(key, digest) != digest:
                raise sameness.changed(key, "its file or its name is not the same")
        self.prepared = Preparation(config, files, cleanup, stored=saved.plan).prepare(
            regressions, earlier=checks
        )
        _check_seeds(seeds.columns, self.prepared.search.evaluator.limits.seeds)
        sameness.check_behaviour(before, self.prepared.search)

    def campaign(self, task: Any) -> Campaign:
        prepared, store = self.prepared, self._store
        plan = prepared.plan(task, store.folder, self.saved.plan.live)
        if store.database.has_record("losses"):
            with read_errors(store.folder):
                prepared.search.evaluator.executor.guard.load_state(store.database.record("losses"))
        if self._goes_on:
            self._restore(plan)
        elif task == "shrink":
            prepared.regression_check.start_search()
        campaign = Campaign(prepared, plan)
        campaign.store = store
        store.go_on(plan, self.saved)
        return campaign

    def _restore(self, plan: Plan) -> None:
        prepared, store = self.prepared, self._store
        sameness.check_plan(self.saved.plan, plan)
        with read_errors(store.folder):
            checkpoint.restore(prepared, store.database, self.saved, plan)
        findings = prepared.search.findings
        spent = findings.reproducer.rows_run
        for group in (each for each in findings.found if not each.random):
            if not findings.reproducer.fails(group, Example.of(group.finding), explain=False):
                raise sameness.changed("model or objective", f"{group.id} no longer fails")
        findings.reproducer.rows_run, prepared.search.evaluator.executor.rows_rerun = spent, 0
        for text in self.saved.notes:
            prepared.reporting.note(text)


def stored_seeds(database: Database) -> StoredSeeds:
    return StoredSeeds(columns=database.part("seeds"), suggested=database.record("seed_limits"))


def _chosen(findings: Sequence[Finding], ids: Collection[str]) -> list[Finding]:
    known = [each.id for each in findings]
    if (unknown := min(set(ids) - set(known), default=None)) is not None:
        raise ConfigError(f"The run has no finding {unknown!r}. {suggest(unknown, known)}")
    return [each for each in findings if each.id in ids or not ids]


def _used(saved: Result) -> dict[str, float]:
    return {
        "seconds": saved.seconds,
        "executions": saved.executions,
        "max_findings": len(saved.findings),
    }


def _budgets(saved: Result, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the run's own budgets and the given ones. A new budget lifts any that is spent."""
    new = {key: given[key] for key in sameness.BUDGETS if key in given}
    own = {key: getattr(saved.plan, key) for key in sameness.BUDGETS}
    spent = {key: None for key, used in _used(saved).items() if new and used >= (own[key] or 0)}
    if new and saved.stop_reason == "seconds":  # Shrinking may have left a little of its share.
        spent["seconds"] = None
    budgets = own | spent | new
    if new and not (budgets["seconds"] or budgets["executions"]):
        raise ConfigError(
            f"The run has used up its {saved.stop_reason}. Give it more seconds or executions too."
        )
    return budgets


def _check_budgets(config: Config, saved: Result) -> None:
    for key, used in _used(saved).items():
        if (limit := getattr(config, key)) not in (None, getattr(saved.plan, key)) and limit < used:
            raise ConfigError(
                f"{key} is a total for the whole run, which has reached {used:,.0f} already."
            )


def _check_seeds(stored: Arrays, now: Arrays) -> None:
    shapes = [{name: column.shape for name, column in each.items()} for each in (stored, now)]
    if shapes[0] != shapes[1] or not equal_rows(stored, now).all():
        raise sameness.changed("set of seeds", "leave `seeds` out, since the run holds its own")
