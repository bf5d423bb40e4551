"""What a stored run knows of single rows, besides its findings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tensorfuzz import Array, Arrays, Finding, Result
from tensorfuzz.engine import (
    PASSED,
    Database,
    Example,
    corpus_rows,
    grades,
    row_count,
    take,
    under,
)
from tensorfuzz.policies import migrations

CLOSE = "close to "
"""Before an objective's name: the row came close to one way of failing it, and passed that."""
_SAMPLE = "sample"
# They are held in memory together, and all run again.
_MOST_CORPUS_ROWS, _MOST_CORPUS_BYTES = 1024, 2**28

Witness: TypeAlias = tuple[Example, Mapping[str, float]]
"""A row, and its grade by each objective for which that is known."""


def examples_of(finding: Finding, worst: Mapping[str, Example]) -> list[Example]:
    """Return a finding's row and the most severe one, if that is stored. Both have a severity."""
    own = Example.of(finding)
    severity = np.array(np.nan if own.severity is None else own.severity)
    own = replace(own, severity=float(grades(np.array(True), severity)))
    return [own, worst[finding.id]] if finding.id in worst else [own]


def witnesses(database: Database, result: Result) -> Iterator[Witness]:
    """Yield the rows of the sample, and those of the corpus of which something is known."""
    for sample in map(database.part, database.names(_SAMPLE)):
        graded = under("grades", sample)
        for at, row in enumerate(_rows(under("inputs", sample), sample["seed_ids"])):
            yield row, {name: column[at] for name, column in graded.items()}
    if not database.names("worst/"):
        yield from migrations.rows_short_of_edges(result)
    facts, known = database.part("search/corpus"), _leaders(database)
    for at in np.flatnonzero(facts["novel"]).tolist():  # No failure counts as novel.
        known[at] = dict.fromkeys(result.plan.objectives, PASSED)
    places = np.array(sorted(at for at in known if at >= result.plan.seed_count), int)
    size = sum(row.nbytes for row in result.findings[0].inputs.values())
    most, start = min(_MOST_CORPUS_ROWS, 1 + _MOST_CORPUS_BYTES // size), 0
    places = places[:: 1 + len(places) // most]
    for chunk in corpus_rows(database):
        mine = places[(start <= places) & (places < start + row_count(chunk))]
        rows = _rows(take(chunk, mine - start), facts["seed_ids"][mine])
        yield from zip(rows, (known[at] for at in mine.tolist()), strict=True)
        start += row_count(chunk)


def _leaders(database: Database) -> dict[int, dict[str, float]]:
    """Return their grades by their place in the corpus."""
    board, known = database.part("search/board"), defaultdict[int, dict[str, float]](dict)
    for at, signal in enumerate(database.record("search")["names"]["signals"]):
        objective, _, name = signal.partition(": ")
        for place, closeness in zip(board["rows"][:, at], board["closeness"][:, at], strict=True):
            if signal and np.isfinite(closeness):
                grade = (
                    {objective: closeness} if name == "severity" else {CLOSE + objective: PASSED}
                )
                known[int(place)] |= grade
    return known


def _rows(inputs: Arrays, seed_ids: Array) -> Iterator[Example]:
    for at, seed_id in enumerate(seed_ids.tolist()):
        row = take(inputs, slice(at, at + 1))
        yield Example(inputs=row, seed_id=seed_id, severity=None, lineage=("regression",))
