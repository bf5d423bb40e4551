"""What a run tells its reporters and its caller."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.descriptions import Column
from tensorfuzz_core.spec.errors import printable
from tensorfuzz_core.spec.experiments import LayerError

_MOST_LISTED, _MOST_NUMBERS = 10, 1000


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a run is about to do."""

    task: Literal["search", "resume", "replay", "shrink"]
    model: str
    """The model's name and how it is run."""
    reference: str | None
    seed_count: int
    columns: Mapping[str, Column]
    objectives: Mapping[str, str]
    """Each objective's name, and what it counts as failure."""
    search: str
    pipeline: Mapping[str, tuple[str, ...]]
    """The names of the sampler, mutators, coverage and index in use, by kind."""
    seconds: float | None
    executions: int | None
    max_findings: int | None
    random_seed: int
    run_dir: Path | None
    live: tuple[str, ...]
    """The settings that held Python objects, which `resume` and `replay` must be given again."""
    comparing: bool = False
    """The run is to say whether the model can ship in its reference's place."""
    traits: tuple[str, ...] = ()
    """The model's, and the reference's as `reference.TRAIT`. They chose the default plugins."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """Where a run stands."""

    executions: int
    seconds: float
    corpus_size: int
    findings: int
    flaky: int
    seconds_left: float | None
    executions_left: int | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Finding:
    """One group of failures, and its best example. The arrays are one row, with no batch axis."""

    id: str
    objective: str
    group: str
    execution: int
    """The count of executions when the group was first hit."""
    hits: int
    severity: float | None
    detail: str | None
    """What is wrong, in the objective's words."""
    cause: str | None
    """Where in the model it went wrong."""
    layers: tuple[LayerError, ...] = field(repr=False)
    """In the model's order, if the objective reads the reference and layers can be matched."""
    is_seed: bool
    """The seed failed as it was."""
    seed_id: int
    lineage: tuple[str, ...] = field(repr=False)
    """The mutators that led from the seed to the failure, in order: at most the last 32."""
    path: Path | None
    """The .npz file that holds the arrays, if there is a run directory."""
    inputs: Arrays = field(repr=False)
    seed: Arrays = field(repr=False)
    outputs: Arrays = field(repr=False)
    reference: Arrays | None = field(repr=False)
    mates: Arrays | None = field(default=None, repr=False)
    """If it takes other rows to fail: those that go before it in its batch, with a batch axis."""
    kind: str = ""
    """Such as "unstable" or "singular" for a NaN, and "defect" or "overflow" in a comparison."""
    culprits: tuple[str, ...] = ()
    """The layers or nodes that the error was shown to follow."""
    advice: str | None = field(default=None, repr=False)
    """The next step."""
    seeds_reached: int = field(default=0, repr=False)
    """How many seeds fail in this way, or have a mutant that does. 0 if it is not known."""
    accepted: bool = field(default=False, repr=False)
    """The run's `baseline` had it too, and it is no worse. It does not fail the run."""
    objection: str | None = field(default=None, repr=False)
    """Why it is not accepted, if the baseline had one like it."""

    def __getstate__(self) -> dict[str, Any]:
        """A read-only mapping cannot be pickled."""
        return {n: dict(v) if isinstance(v, MappingProxyType) else v for n, v in vars(self).items()}


@dataclass(frozen=True, kw_only=True)
class Approach:
    """How near a whole run took one risky operation to its edge."""

    operation: str
    measure: str
    seed_headroom: float
    """The least headroom among the seeds."""
    headroom: float
    reached: bool


@dataclass(frozen=True, kw_only=True)
class Reach:
    """How much of one decision a whole run tested."""

    decision: str
    kind: str
    """As in `Decision`."""
    ways: int
    """How many branches it has."""
    untested: tuple[str, ...]
    """The branches that no row took."""
    stretch: float | None = None
    """For an activation: its largest size in the run, over that on the seeds."""


@dataclass(frozen=True, kw_only=True)
class Yield:
    """What one mutator cost, and how many of its rows achieved something."""

    mutator: str
    executions: int
    novel: int
    closer: int
    failed: int


@dataclass(frozen=True, kw_only=True, eq=False)
class History:
    """A few hundred samples of a run's progress. Every array has one entry for each."""

    executions: Array
    seconds: Array
    corpus_size: Array
    coverage: Array
    """The novel rows so far."""
    closeness: Mapping[str, Array]
    """The best so far, for the few signals of each objective that rose the most."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """How a run ended."""

    findings: tuple[Finding, ...]
    """Failures that held when run again alone, one for each group."""
    flaky: tuple[Finding, ...]
    """Groups that failed in the search, and never did so reliably alone."""
    stop_reason: str
    """"executions", "seconds", "max_findings", "settled", "interrupted" or "error". Also
    "replayed" from `replay`, and "unfinished" from `load_run` if it is going on or was killed."""
    executions: int
    seconds: float
    """Time spent on the seeds, the search and the findings, but not on loading."""
    corpus_size: int
    run_dir: Path | None
    extra_executions: int
    """Rows run again: to confirm, explain and shrink findings, or by an objective.
    They are not part of `executions`."""
    dropped: int
    """Mutants that were never run because they broke a limit."""
    approaches: tuple[Approach, ...] = field(repr=False)
    yields: tuple[Yield, ...] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    allow_flaky: bool = field(repr=False)
    plan: Plan = field(repr=False)
    history: History = field(repr=False)
    unchecked: tuple[str, ...] = ()
    """What was to be checked and was not. A run with any is not clean."""
    measurements: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    """By objective: what it measured besides failures."""
    decisions: tuple[Reach, ...] = field(default=(), repr=False)
    last_new_way: int | None = field(default=None, repr=False)
    """The count of executions when some decision last took a new branch."""

    @property
    def clean(self) -> bool:
        """Whether the run searched until its budget, checked all, and has nothing to report."""
        finished = self.stop_reason in ("executions", "seconds", "replayed")
        return finished and not self._failures() and not self.unchecked

    def assert_no_findings(self) -> None:
        """Raise AssertionError, with a summary of the failures, unless the run was clean."""
        __tracebackhide__ = True  # pytest then points at the caller.
        if self.clean:
            return
        failures = self._failures()
        count = f"{len(failures)} failure{'s' * (len(failures) != 1)}"
        lines = [f"{count} in {self.executions:,} executions, stopped by {self.stop_reason}"]
        lines += [f"  {text}" for text in self.unchecked]
        for finding in failures[:_MOST_LISTED]:
            label = "flaky " if finding in self.flaky else ""
            when = f"first at execution {finding.execution:,}, hits: {finding.hits:,}"
            lines.append(f"  {label}{finding.id}: {finding.group or finding.objective}, {when}")
            facts = {
                "kind": finding.kind,
                "detail": finding.detail,
                "cause": finding.cause,
                "not accepted": finding.objection,
                "next": finding.advice,
                "file": finding.path,
            }
            lines += [f"    {name}: {fact}" for name, fact in facts.items() if fact]
            lines += [f"    {name} = {_brief(row)}" for name, row in finding.inputs.items()]
        if len(failures) > _MOST_LISTED:
            lines.append(f"  and {len(failures) - _MOST_LISTED:,} more")
        raise AssertionError("\n".join(map(printable, lines)))

    def _failures(self) -> tuple[Finding, ...]:
        findings = tuple(each for each in self.findings if not each.accepted)
        return findings if self.allow_flaky else findings + self.flaky


def _brief(row: Array) -> str:
    if row.size <= _MOST_NUMBERS:
        return literal(row)
    return f"{literal(row.ravel()[:8])[:-1]}, ...], shaped {row.shape}"


def literal(values: Array) -> str:
    """Return the shortest Python that gives these very values, once it is cast to their type."""
    if np.ndim(values):
        return f"[{', '.join(map(literal, values))}]"
    if not isinstance(value := np.asarray(values)[()], np.floating):
        return repr(np.asarray(value).item())
    text = str(value) if type(value)(float(str(value))) == value else repr(float(value))
    return text if np.isfinite(value) else f'float("{text}")'
