"""The hooks of a policy, which decides what the engine leaves open around a search. They are
provisional, and their types are in `tensorfuzz.engine`.

A preset's `policies` names a plugin for each of `pair`, `diagnose`, `is_settled`, `shrink`,
`objections`, `search_around`, `journal` and `upgrade`. Each gets the hooks that follow its own too.
"""
# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.common_hooks import hookspec
from tensorfuzz_core.spec.descriptions import Column, Context
from tensorfuzz_core.spec.example import Example
from tensorfuzz_core.spec.experiments import Diagnosis
from tensorfuzz_core.spec.results import Finding, Plan, Progress


class RowLimits(Protocol):
    """The run's limits on its inputs."""

    seeds: Arrays
    columns: dict[str, Column]
    mutated: tuple[str, ...]

    def seeds_like(self, rows: Arrays, seed_ids: Array) -> Arrays:
        """Return the seeds, cut or repeated to the rows' size."""

    def enforce(self, rows: Arrays, seed_ids: Array) -> tuple[Arrays, Array]:
        """Return the rows moved inside the limits, and a mask of those for which that worked."""


class PolicySpec:
    @hookspec
    def pair(self, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the `model` and the `reference` of a new run, where they are not as given."""

    @hookspec
    def find_reference(self, settings: Mapping[str, Any], ask_model: Callable[[str], Any]) -> Any:
        """Return a reference for a new run that has none. `ask_model` calls a back end's hook."""

    @hookspec
    def diagnose(self, context: Context, inputs: Arrays, seeds: Arrays) -> Diagnosis:
        """Explain a finding whose objective reads the reference, and has no such hook itself."""

    @hookspec
    def is_settled(self, plan: Plan, progress: Progress, findings: int) -> bool:
        """Whether a run with only a time budget, which so many findings fail, should stop now."""

    @hookspec
    def shrink(
        self,
        row: Example,
        limits: RowLimits,
        failing: Callable[[Example], Example | None],
        spent: Callable[[], float],
        own_way: Callable[[Arrays, Arrays, float], Arrays] | None,
    ) -> Example:
        """Return a row within the limits that is nearer its seed and still fails, or `row`.

        - `failing`: runs a row, and returns it with its severity if it fails in the same way.
        - `spent`: the share of the allowance that has been used.
        - `own_way`: the hook `shrink` of a mutator that had a part in the row.
        """

    @hookspec
    def beside(self, row: Example, limits: RowLimits) -> Iterable[Example]:
        """Return rows to try in place of one that fails in its batch, but not alone."""

    @hookspec
    def objections(self, retester: Any) -> Mapping[str, str | None]:
        """By id, for the findings that the baseline had too: None to accept one, or why not."""

    @hookspec
    def load_baseline(self, folder: Path, comparing: bool) -> Mapping[str, Mapping[str, Any]]:
        """Open the baseline, before the models load. Return its `measurements`."""

    @hookspec
    def check_baseline(self, retester: Any) -> None:
        """Raise ConfigError if the baseline does not suit the run, which is about to start."""

    @hookspec
    def expects(self, finding: Finding, is_cause: bool) -> bool:
        """Whether a finding may yet be accepted. Then it does not count towards `max_findings`."""

    @hookspec
    def search_around(self, retester: Any, folder: Path, chosen: Sequence[Finding]) -> None:
        """Look further in a replay, once the chosen failures' own inputs have been tried."""

    @hookspec
    def selected(self, retester: Any, others: Sequence[Finding]) -> Collection[str]:
        """Return the ids of the groups to report, in a replay that leaves the `others` out."""

    @hookspec
    def journal(self, folder: Path, guard: Any, note: Callable[[str], None], keeps: bool) -> Any:
        """Return a context that gives the `Guard` any batch which a dead process left in a run.

        If it `keeps`, it is the guard's `journal` meanwhile.
        """

    @hookspec
    def upgrade(self, stored: Any) -> tuple[Mapping[str, Any], Mapping[str, Arrays]]:
        """Return the records and parts that bring a run of an earlier format up to date."""

    @hookspec
    def repair(self, workshop: Any) -> Any:
        """Take a `Workshop` and return a `Repair`. A preset names the plugin as `repair`."""
