"""What a run tells its reporters and its caller."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tensorfuzz_core.arrays import Arrays
from tensorfuzz_core.descriptions import Column


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a run is about to do."""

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
    is_seed: bool
    """The seed failed as it was."""
    seed_id: int
    lineage: tuple[str, ...] = field(repr=False)
    """The mutators that led from the seed to the failure, in order."""
    path: Path | None
    """The .npz file that holds the arrays, if there is a run directory."""
    inputs: Arrays = field(repr=False)
    seed: Arrays = field(repr=False)
    outputs: Arrays = field(repr=False)
    reference: Arrays | None = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Approach:
    """How near a whole run took one risky operation to its edge."""

    operation: str
    measure: str
    seed_headroom: float
    """The least headroom among the seeds."""
    headroom: float
    reached: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """How a run ended."""

    findings: tuple[Finding, ...]
    """Failures that held when run again alone, one for each group."""
    flaky: tuple[Finding, ...]
    """Groups that failed in the search, and never did so reliably alone."""
    stop_reason: str
    """"executions", "seconds", "max_findings", "interrupted" or "error"."""
    executions: int
    seconds: float
    """Time spent searching: without loading, the seeds' first run and work on findings."""
    corpus_size: int
    run_dir: Path | None
    extra_executions: int
    """Rows run to confirm and shrink findings. They are not part of `executions`."""
    dropped: int
    """Mutants that were never run because they broke a limit."""
    approaches: tuple[Approach, ...] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    allow_flaky: bool = field(repr=False)

    @property
    def clean(self) -> bool:
        """Whether the run reached its budget with nothing to report."""
        return not self._failures() and self.stop_reason in ("executions", "seconds")

    def assert_no_findings(self) -> None:
        """Raise AssertionError, with a line for each failure, unless the run was clean."""
        __tracebackhide__ = True  # pytest then points at the caller.
        if self.clean:
            return
        lines = [f"{self.executions:,} executions, stopped by {self.stop_reason}:"]
        for finding in self._failures():
            details = [finding.group, finding.detail, finding.cause, finding.path]
            label = "flaky " if finding in self.flaky else ""
            hit = f"{label}{finding.id} at execution {finding.execution:,}"
            lines.append("; ".join([hit, *(str(each) for each in details if each)]))
        raise AssertionError("\n  ".join(lines))

    def _failures(self) -> tuple[Finding, ...]:
        return self.findings if self.allow_flaky else self.findings + self.flaky
