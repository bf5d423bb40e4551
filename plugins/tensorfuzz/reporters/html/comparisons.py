"""Sets a finding's input beside its seed, and its outputs beside the reference's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorfuzz import Array, Column, Finding, Plan
from tensorfuzz._edits import edits_between
from tensorfuzz.reporters import wording
from tensorfuzz.reporters.html import charts, pictures

_MOST_ROWS = 12
_LONGEST_TEXT = 4000


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One column of a finding."""

    name: str
    summary: str
    pictures: Mapping[str, str] = field(default_factory=dict)
    """Data URLs, by caption."""
    chart: charts.Chart | None = None
    elements: Sequence[tuple[str, str, str]] = ()
    """The position, the seed's value and the input's."""
    edits: Sequence[tuple[str, str]] = ()
    """For text: stretches that both share, or the seed's and then the input's."""


def inputs(finding: Finding, plan: Plan) -> Iterator[Comparison]:
    for name, row in finding.inputs.items():
        seed, column = finding.seed[name], plan.columns[name]
        if not column.mutated:
            yield Comparison(name=name, summary=f"never changed: {wording.values(row)}")
        elif row.dtype.kind == "T":
            yield _texts(name, str(seed), str(row))
        else:
            yield _numbers(name, seed, row, column)


def outputs(finding: Finding) -> Iterator[tuple[str, str, str]]:
    theirs = finding.reference or {}
    for name in {**finding.outputs, **theirs}:
        ours, other = (
            _output(each[name]) if name in each else "" for each in (finding.outputs, theirs)
        )
        yield name, ours, other


def _output(row: Array) -> str:
    if row.dtype.kind == "T":
        return str(row.tolist())[:_LONGEST_TEXT]
    return wording.values(row, most=16)


def _texts(name: str, seed: str, text: str) -> Comparison:
    steps = edits_between(seed, text)
    edits = [
        (seed[step.src_start : step.src_end], text[step.dest_start : step.dest_end])
        for step in steps.as_opcodes()
    ]
    summary = f"{wording.plural(len(steps), 'edit')} from the seed"
    return Comparison(name=name, summary=summary, edits=edits)


def _numbers(name: str, seed: Array, row: Array, column: Column) -> Comparison:
    summary, whole_seed, seed = wording.change(seed, row), seed, wording.in_size(seed, row)
    # Halved, so that it stays finite.
    change = np.nan_to_num(row.astype(float) / 2 - seed.astype(float) / 2)
    changed = np.flatnonzero(wording.differs(seed, row))
    listed = np.sort(changed[np.argsort(-np.abs(change.flat[changed]), kind="stable")[:_MOST_ROWS]])
    drawn, chart = {}, None
    if (image := pictures.as_image(row)) is not None and column.range:
        low, high = float(np.min(column.range.low)), float(np.max(column.range.high))
        before, moved = pictures.as_image(whole_seed), pictures.as_image(change)
        before = pictures.as_image(seed) if before is None else before
        assert before is not None
        assert moved is not None
        drawn = {
            "Seed": pictures.picture(np.nan_to_num(before.astype(float), nan=low), low, high),
            "Input": pictures.picture(np.nan_to_num(image.astype(float), nan=low), low, high),
            "Difference: red is up, blue down": pictures.difference(moved),
        }
        listed = listed[: _MOST_ROWS * (len(changed) <= _MOST_ROWS)]
    elif row.size > _MOST_ROWS:
        lines = {"seed": seed.ravel(), "input": row.ravel()}
        chart = charts.chart("Seed (grey) and input, by element", np.arange(row.size), lines)
    else:
        listed = np.arange(row.size)
    elements = [
        (str([*map(int, np.unravel_index(at, row.shape))]), str(seed.flat[at]), str(row.flat[at]))
        for at in listed
    ]
    return Comparison(name=name, summary=summary, pictures=drawn, chart=chart, elements=elements)
