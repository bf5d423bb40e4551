"""Takes all that a search has learnt, and puts it back."""

from typing import Any

from tensorfuzz_core.findings.example import Example
from tensorfuzz_core.findings.groups import Findings, Group
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.search.loop import Search
from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.results import Result
from tensorfuzz_core.storage.database import Contents, Database, Part
from tensorfuzz_core.storage.reading import CORPUS, corpus_rows

_GROUP_FACTS = ("name", "is_cause", "random", "shrunk", "spent", "hits_at_last_try")
_CHALLENGERS = "challengers"


def capture(search: Search, components: list[Component]) -> Contents:
    """Call this only between steps."""
    parts = {name: Part(keeper.save_state) for name, keeper in _keepers(search).items()}
    for chunk in search.corpus.chunks():
        parts[f"{CORPUS}/{chunk.first_id}"] = Part(chunk.arrays, chunk)
    for component in components:
        if component.has("save_state"):
            parts[_name_of(component)] = Part(component.state)
    record = {"executions": search.budget.executions, "seconds": search.budget.seconds}
    return Contents({"search": record}, parts, ("search/",)) | capture_groups(search.findings)


def capture_groups(findings: Findings) -> Contents:
    """These go with every result, even one from the middle of a step, so no finding is lost."""
    groups = findings.groups.values()
    record = {
        "all": {g.id: {fact: getattr(g, fact) for fact in _GROUP_FACTS} for g in groups},
        "found": [group.id for group in findings.found],
        "can_explain": findings.examiner.can_explain,
    }
    parts = {
        f"{_CHALLENGERS}/{group.id}/{number}": Part(example.save_state, example)
        for group in groups
        for number, example in enumerate(group.challengers)
    }
    return Contents({"groups": record}, parts, (f"{_CHALLENGERS}/",))


def restore(search: Search, database: Database, saved: Result) -> None:
    record = database.record("search")
    search.budget.executions, search.budget.seconds_before = record["executions"], record["seconds"]
    for name, keeper in _keepers(search).items():
        keeper.load_state(database.part(name))
    search.corpus.load_rows(corpus_rows(database))
    _restore_groups(search.findings, database, saved)


def plugin_states(components: list[Component], database: Database) -> dict[Component, Arrays]:
    """A plugin with nothing stored, such as a reporter that has been added since, starts afresh."""
    stored = database.names("search/plugins/")
    return {c: database.part(_name_of(c)) for c in components if _name_of(c) in stored}


def _name_of(component: Component) -> str:
    return f"search/plugins/{component.key}"


def _keepers(search: Search) -> dict[str, Any]:
    triages = {f"search/triage/{j.name}": each for j, each in search.findings.triages.items()}
    return triages | {
        "search/loop": search,
        CORPUS: search.corpus,
        "search/board": search.board,
        "search/mutation": search.scheduler,
        "search/approaches": search.approaches,
        "search/chronicle": search.recorder,
    }


def _restore_groups(findings: Findings, database: Database, saved: Result) -> None:
    record, objectives = (
        database.record("groups"),
        {objective.name: objective for objective in findings.objectives},
    )
    known = {finding.id: finding for finding in (*saved.findings, *saved.flaky)}
    groups = {}
    for name, facts in record["all"].items():
        finding = known[name]
        group = groups[name] = Group(
            **facts,
            objective=objectives[finding.objective],
            finding=finding,
            execution=finding.execution,
            hits=finding.hits,
            confirmed=name in record["found"],
        )
        findings.groups[group.objective, group.name] = group
    for name in sorted(database.names(f"{_CHALLENGERS}/")):
        groups[name.split("/")[1]].challengers.append(Example.from_state(database.part(name)))
    findings.found = [groups[name] for name in record["found"]]
    findings.examiner.rows_run = saved.extra_executions
    findings.examiner.can_explain &= record["can_explain"]
