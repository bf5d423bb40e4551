"""All that is known of the run directories of earlier releases.

Format 1 kept some figures by position, and what an objective had chosen only in its sentence.
Format 2 had the decisions in the engine's own state, and an objective's outputs in its sentence.
Each step looks at what is there, since a run may be half upgraded when it is killed.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, Finding, Plugin, Result, hookimpl
from tensorfuzz.engine import PASSED, Database, Example, equal_rows, under

_Records = dict[str, Any]
_Parts = dict[str, Arrays]

# In format 1: an array's rows, each with the name that it has now.
_ROWS = {
    "counts": ("hits", "next_check", "misses", "spent"),
    "recent": ("recent/rows", "recent/executions", "recent/reward"),
    "totals": ("executions", "novel", "closer", "failed"),
    "samples": ("executions", "seconds", "corpus_size", "coverage"),
}
_PLUGINS = "search/plugins/"
_DISAGREEMENT = "the model differs from the reference in "
_COMPARISON = r"(?: in|,) {} by (?:label \(read as \w+\)|value \(atol (\S+), rtol (\S+)\))(?:,|$)"
# Of the way back to the seed. Shrinking finds an edge to a thousandth of it.
_SHORT = 0.02


class Migrations(Plugin):
    """Reads the runs that earlier releases stored."""

    @hookimpl
    def upgrade(self, stored: Database) -> tuple[_Records, _Parts]:
        criteria = stored.record("plan")["objectives"]
        outputs = list(under("model", stored.part("behaviour")))
        records: _Records = {
            "checked_outputs": {name: _named(outputs, text) for name, text in criteria.items()}
        }
        parts = _objectives_states(stored, criteria, outputs)
        # Watched gradients were those of the outputs' plain sum, so they differ for the same model.
        sample = stored.part("behaviour")
        parts["behaviour"] = {n: each for n, each in sample.items() if "/gradient/" not in n}
        if stored.has_record("groups"):
            records["groups"] = _groups(stored)
        if search := stored.record("search"):
            if "names" not in search:
                search["names"] = _names_in_format_1(stored, outputs)
                parts |= _search_in_format_1(stored)
            search["names"].setdefault("decisions", [])
            records["search"] = search
            loop = parts.get("search/loop") or stored.part("search/loop")
            parts["search/loop"] = {"skipped": np.array(0), **loop}
            parts |= _decisions(stored, bool(search["names"]["decisions"]))
        return records, parts


def _named(outputs: Sequence[str], criterion: str) -> list[str]:
    return [o for o in outputs if re.search(rf"(?<![\w/]){re.escape(o)}(?![\w/])", criterion)]


def _objectives_states(
    stored: Database, criteria: Mapping[str, str], outputs: Sequence[str]
) -> _Parts:
    parts: _Parts = {}
    for name, criterion in criteria.items():
        part = f"{_PLUGINS}objectives.{name}"
        state = stored.part(part) if part in stored.names(part) else {}
        if state.keys() == {"is_random"}:  # That of `batch_dependence`.
            parts[part] = {"is_unsteady": np.array(False), **state}
        elif criterion.startswith(_DISAGREEMENT):
            in_sets = np.array("as a set of detections" in criterion)
            parts[part] = {"in_sets": in_sets, **(state or _comparisons(criterion, outputs))}
    return parts


def _comparisons(criterion: str, outputs: Sequence[str]) -> Arrays:
    """Return the state of `disagreement` in format 1: two tolerances, or none for labels."""
    state = {"outputs": np.zeros(0, "T"), "widths": np.zeros(0, int)}
    for name in outputs:
        if found := re.search(_COMPARISON.format(re.escape(name)), criterion):
            state[f"auto/{name}"] = np.array(found.groups() if found[1] else (), float)
    return state


def _groups(stored: Database) -> Any:
    record, result = stored.record("groups"), stored.record("result")
    for finding in (*result["findings"], *result["flaky"]):
        state = record["all"].get(finding["id"], {})
        state.setdefault("seed_ids", [finding["seed_id"]])
        if "failing_seeds" not in state:  # Only one is known, and how many there can have been.
            most = finding.get("seeds_reached") or finding["hits"]
            state["failing_seeds"] = [finding["seed_id"]] if finding["is_seed"] else []
            state["most_failing_seeds"] = most if finding["is_seed"] else 0
    return record


def _names_in_format_1(stored: Database, outputs: list[str]) -> dict[str, list[str]]:
    """Its signals have no names, so none is taken for one of today's."""
    return {
        "signals": [""] * stored.part("search/board")["top"].size,
        "risks": stored.part("behaviour")["risks"].tolist(),
        "outputs": outputs,
        "mutators": stored.part("search/mutation")["names"].tolist(),
    }


def _search_in_format_1(stored: Database) -> _Parts:
    names = stored.names(("search/triage/", "search/mutation", "search/chronicle"))
    return {name: _by_name(stored.part(name)) for name in names}


def _by_name(part: Mapping[str, Array]) -> Arrays:
    named = dict(part)
    if (samples := part.get("samples")) is not None:
        samples = samples if len(samples) else samples.reshape(0, 4)
        named |= {"samples": samples.T, "closeness": samples[:, 4:]}
    for name in _ROWS.keys() & part.keys():
        named |= zip(_ROWS[name], named.pop(name), strict=False)
    return named


def _decisions(stored: Database, has_decisions: bool) -> _Parts:
    own, plugins = "search/frontier", f"{_PLUGINS}decisions"
    if not stored.names(own):
        return {own: {"unindexed": np.zeros(0, np.int64)}}
    return {plugins: stored.part(own)} if has_decisions and not stored.names(plugins) else {}


# What follows stands in for what a baseline from an earlier release lacks.


def most_failing_seeds(group: Mapping[str, Any]) -> int:
    return int(group.get("most_failing_seeds", len(group["failing_seeds"])))


def highest_severity(finding: Finding, result: Result) -> float:
    """With no worst row stored, a seed's finding tells nothing of its mutants. The history does."""
    seen = result.history.closeness.get(f"{finding.objective}: severity", [-np.inf])
    return float(seen[-1]) if finding.is_seed else -np.inf


def lacks_kinds(findings: Sequence[Finding]) -> bool:
    """The first release did not say why two models differ."""
    return not any(each.kind for each in findings)


def rows_short_of_edges(result: Result) -> Iterator[tuple[Example, Mapping[str, float]]]:
    """With no sample stored, few rows are known to pass. But shrinking stopped at one that did."""
    counts = Counter(each.objective for each in (*result.findings, *result.flaky))
    for finding in result.findings:
        if finding.severity is not None or counts[finding.objective] > 1:
            continue
        row, seed = Example.of(finding), finding.seed
        nearer = {
            name: (column + _SHORT * (seed[name] - column)).astype(column.dtype)
            for name, column in row.inputs.items()
            if column.dtype.kind == "f" and column.shape[1:] == seed[name].shape
        }
        if not equal_rows(inputs := {**row.inputs, **nearer}, row.inputs)[0]:
            yield replace(row, inputs=inputs), {finding.objective: PASSED}
