"""Takes all that a search has learnt, and puts back as much of it as still fits.

A later release may watch more signals, or bring other mutators. So a checkpoint holds the names of
whatever its arrays count along, and those are matched by name.
"""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorfuzz_core.findings.group import Group
from tensorfuzz_core.findings.groups import Findings
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.run.prepared import Prepared, StoredObjective
from tensorfuzz_core.search.loop import Search
from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.errors import TensorFuzzError
from tensorfuzz_core.spec.example import Example
from tensorfuzz_core.spec.results import Plan, Result
from tensorfuzz_core.storage.database import Contents, Database, Part
from tensorfuzz_core.storage.reading import CORPUS, WORST, corpus_rows, worst_rows

_WORSE_EXAMPLES, _SAMPLE, _PLUGINS = "challengers", "sample", "search/plugins"
# The plugins that only steer, and so can start afresh: what each kind's state may count along.
_STEERING = {
    "sampler": "signals",
    "mutator": "signals",
    "coverage": "outputs",
    "index": "outputs",
    "decisions": "decisions",
    "scheduler": "risks",
}


def capture(search: Search, components: list[Component]) -> Contents:
    """Call this only between iterations."""
    parts = {name: Part(partial(_state_of, keeper)) for name, keeper in _keepers(search).items()}
    for chunk in search.corpus.chunks():
        parts[f"{CORPUS}/{chunk.first_id}"] = Part(chunk.arrays, chunk)
    parts |= {f"{_PLUGINS}/{c.key}": Part(c.state) for c in components if c.has("save_state")}
    budget = search.budget
    record = {"executions": budget.executions, "seconds": budget.seconds, "names": _names(search)}
    record["cut_seeds_short"] = budget.cut_seeds_short
    return Contents({"search": record}, parts, ("search/",)) | capture_groups(search.findings)


def capture_groups(findings: Findings) -> Contents:
    """These go with every result, even one from the middle of an iteration, so none is lost."""
    groups = findings.groups.values()
    record = {
        "all": {group.id: group.save_state() for group in groups},
        "found": [group.id for group in findings.found],
        "can_explain": findings.reproducer.can_explain,
    }
    parts = {
        f"{_WORSE_EXAMPLES}/{group.id}/{number}": Part(example.save_state, example)
        for group in groups
        for number, example in enumerate(group.worse_examples)
    }
    parts |= {WORST + g.id: Part(g.worst.save_state, g.worst) for g in groups if g.worst}
    if findings.found and (batches := findings.sample.batches):
        parts[_SAMPLE] = Part(findings.sample.save_state, batches[-1])
    losses = findings.reproducer.guard.save_state()
    return Contents({"groups": record, "losses": losses}, parts, (f"{_WORSE_EXAMPLES}/", WORST))


def restore(prepared: Prepared, database: Database, saved: Result, plan: Plan) -> None:
    search, record = prepared.search, database.record("search")
    search.budget.executions, search.budget.seconds_before = record["executions"], record["seconds"]
    changed = _restore_search(search, database, record["names"])
    _restore_groups(search.findings, database, saved)
    stale = {kind for kind, axis in _STEERING.items() if axis in changed}
    for kind, names in plan.pipeline.items():
        if kind != "mutator" and saved.plan.pipeline[kind] != names:
            stale.add(kind)
    if "coverage" in stale:
        stale.add("index")
    afresh = _restore_plugins(prepared, database, stale)
    if afresh or "signals" in changed:
        prepared.reporting.note(
            "The search has changed since this run was saved. Its corpus and findings are kept, "
            f"and these start afresh: {', '.join([*afresh, 'any signal that is new'])}."
        )


def stored_objectives(database: Database) -> dict[str, StoredObjective]:
    objectives = {}
    for name, outputs in database.record("checked_outputs").items():
        part = f"{_PLUGINS}/objectives.{name}"
        state = database.part(part) if part in database.names(part) else None
        objectives[name] = StoredObjective(outputs, state)
    return objectives


def _restore_search(
    search: Search, database: Database, before: Mapping[str, list[str]]
) -> set[str]:
    """Return the lists of names that are not as they were."""
    now = _names(search)
    places = {axis: _places(before[axis], now[axis]) for axis in now}
    changed = {axis for axis in now if not np.array_equal(places[axis], range(len(before[axis])))}
    axes = {"board": "signals", "approaches": "risks", "mutation": "mutators"}
    for name, keeper in _keepers(search).items():
        if name.startswith("search/triage/") and changed & {"risks", "signals", "outputs"}:
            continue
        state = database.part(name)
        if axis := axes.get(name.removeprefix("search/")):
            state = {n: _moved(state[n], places[axis], new) for n, new in _state_of(keeper).items()}
        elif keeper is search.stats.recorder:
            unknown = np.full((len(state["seconds"]), len(now["signals"])), -np.inf)
            state["closeness"] = _moved(state["closeness"], places["signals"], unknown)
        keeper.load_state(state)
    search.corpus.load_rows(corpus_rows(database))
    if "decisions" in changed:
        for signal in range(len(search.coverage.signal_names)):
            search.elites.restart({signal: (0, -np.inf)}, search.corpus.view, np.zeros(0))
    return changed


def _restore_plugins(prepared: Prepared, database: Database, stale: set[str]) -> list[str]:
    """Return those whose stored state no longer fits. One that has none is new."""
    afresh = []
    for component in prepared.lifecycle.components:
        name = f"{_PLUGINS}/{component.key}"
        if name not in database.names(name):
            continue
        if component.kind == "objective":  # It has had its state since before it judged the seeds.
            continue
        try:
            if component.kind not in stale:
                component.call("load_state", state=database.part(name))
                continue
        except TensorFuzzError:
            if component.kind not in _STEERING:
                raise
            component.call("setup", context=prepared.lifecycle.context_for(component))
        afresh.append(f"the {component.kind} {component.name!r}")
    return afresh


def _state_of(keeper: Any) -> Arrays:
    return {name: np.asarray(value) for name, value in keeper.save_state().items()}


def _keepers(search: Search) -> dict[str, Any]:
    triages = {f"search/triage/{j.name}": each for j, each in search.findings.triages.items()}
    return triages | {
        "search/loop": search.stats,
        CORPUS: search.corpus,
        "search/board": search.elites,
        "search/frontier": search.coverage,
        "search/mutation": search.scheduler,
        "search/approaches": search.stats.approaches,
        "search/chronicle": search.stats.recorder,
    }


def _names(search: Search) -> dict[str, list[str]]:
    return {
        "signals": search.elites.signal_names,
        "risks": list(search.evaluator.seed_run.model.risks),
        "decisions": list(search.evaluator.seed_run.model.decisions),
        "outputs": list(search.evaluator.seed_run.model.outputs),
        "mutators": [mutator.name for mutator in search.scheduler.mutators],
    }


def _unnumbered(names: list[str]) -> list[str]:
    return [re.sub(r"_\d+", "", name) for name in names]  # Each new model's layers count on.


def _places(before: list[str], now: list[str]) -> Array:
    """Return where each of today's names stood, or -1."""
    if _unnumbered(before) == _unnumbered(now):
        return np.arange(len(now))
    known = {name: at for at, name in enumerate(before)}
    return np.array([known.get(name, -1) for name in now], int)


def _moved(stored: Array, places: Array, fresh: Array) -> Array:
    moved = fresh.copy()
    if moved.size:
        moved[..., places >= 0] = stored[..., places[places >= 0]]
    return moved


def _restore_groups(findings: Findings, database: Database, saved: Result) -> None:
    record, groups = database.record("groups"), {}
    worst = worst_rows(database)
    objectives = {objective.name: objective for objective in findings.objectives}
    known = {finding.id: finding for finding in (*saved.findings, *saved.flaky)}
    for name, state in record["all"].items():
        group = groups[name] = Group.from_state(
            state, objectives[known[name].objective], known[name]
        )
        group.confirmed, group.worst = name in record["found"], worst.get(name)
        findings.groups[group.objective, group.name] = group
    for name in sorted(database.names(f"{_WORSE_EXAMPLES}/")):
        groups[name.split("/")[1]].worse_examples.append(Example.from_state(database.part(name)))
    for name in database.names(_SAMPLE):
        findings.sample.load_state(database.part(name))
    findings.found = [groups[name] for name in record["found"]]
    findings.reproducer.rows_run = saved.extra_executions
    findings.reproducer.can_explain &= record["can_explain"]
