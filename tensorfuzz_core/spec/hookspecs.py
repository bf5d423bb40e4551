"""The hooks of each kind of plugin. These docstrings, with those of common_hooks.py,
model_hooks.py and search_hooks.py, are the reference.

A plugin names only the arguments that it needs, and the engine computes only those. Arrays are
read-only, with the batch axis first; `n` is the number of rows. Draw all randomness from `rng`:
it derives from the run's seed, the iteration and the component's name. Where rows or outputs vary
in size, a hook is called once for each size.
"""
# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.random import Generator
from numpy.typing import ArrayLike

from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.common_hooks import CommonSpec, hookspec
from tensorfuzz_core.spec.descriptions import Context, ModelInfo, Range
from tensorfuzz_core.spec.exchange import (
    Corpus,
    Decision,
    Leaders,
    Parents,
    Rerun,
    Risk,
    Target,
    Verdict,
)
from tensorfuzz_core.spec.experiments import Diagnosis
from tensorfuzz_core.spec.input_hooks import AdapterSpec, DomainSpec
from tensorfuzz_core.spec.model_hooks import ModelSpec
from tensorfuzz_core.spec.policy_hooks import PolicySpec
from tensorfuzz_core.spec.results import Finding, Plan, Progress, Result
from tensorfuzz_core.spec.search_hooks import DecisionsSpec, LauncherSpec, SchedulerSpec


class WatcherSpec(CommonSpec):
    """An optional hook for the kinds that read a model's outputs."""

    @hookspec
    def wanted_layers(self, model: ModelInfo) -> Sequence[str]:
        """Name those of `model.layers` to add to the outputs. Called before `setup`."""


_Tables = Mapping[str, Any]


class SeedsSpec(CommonSpec):
    """Where the search starts."""

    @hookspec
    def load_seeds(
        self, model: ModelInfo, ranges: Mapping[str, Range], inputs: _Tables, axes: _Tables
    ) -> Mapping[str, ArrayLike] | ArrayLike:
        """Return columns of equal length. A bare array, or a column "*", takes the input's name.

        A column may be a list of rows that differ in size.

        - `model`: what to fit the seeds to. A source that takes it is called after models load.
        - `ranges`: those that the user has set, by the keys of `inputs`, which may include "*".
        - `inputs`, `axes`: the user's settings of those names.
        """

    @hookspec
    def limits(self) -> Mapping[str, Mapping[str, Any]]:
        """Optional. Return an `inputs` table for any column loaded. The user's own keys win."""


class SamplerSpec(CommonSpec):
    """Chooses which rows to mutate."""

    @hookspec
    def sample(
        self, corpus: Corpus, count: int, rng: Generator, leaders: Leaders
    ) -> ArrayLike | Parents:
        """Return `count` positions in the corpus, one for each child to be made.

        Taking `leaders` turns closeness on: the corpus then keeps the best rows for each signal,
        and models are traced for risky operations.
        """


class MutatorSpec(CommonSpec):
    """Makes children from parents."""

    @hookspec
    def mutate(
        self,
        inputs: Arrays,
        seeds: Arrays,
        ranges: Mapping[str, Range],
        rng: Generator,
        bounds: Mapping[str, Range],
        previous: Arrays,
        corpus: Corpus,
        seed_ids: Array,
        signals: Array,
        gradient: Callable[[Arrays, Array], Arrays] | None,
        goals: Sequence[Sequence[Target]],
        measure: Callable[[Arrays, Array], Mapping[str, Decision]],
    ) -> Arrays:
        """Return the changed columns, one child for each row of `inputs`.

        The engine enforces the limits and the dtype afterwards, and ignores columns that the run
        does not mutate. To change a size, return every column that has that axis.

        - `seeds`, `seed_ids`: each parent's original seed, and its position in `corpus`.
        - `ranges`: the range of each numeric column that this mutator is to change.
        - `bounds`: the same for each row and element, narrowed by `max_change`.
        - `previous`: the row that each parent was made from, or the parent if that is not kept.
        - `signals`: the closeness signal that each parent was chosen for, or -1.
        - `gradient(rows, parents)`: for a batch whose i-th row stands in for parent `parents[i]`,
          the gradient of that parent's signal by each float column. It costs three executions a
          row. It is zero for rows that fail already, and once the budget is spent.
        - `goals`: for each parent, the distances that decision coverage chose it to lower, if any.
        - `measure(rows, parents)`: the decisions of a batch like that of `gradient`, for one
          execution a row. They are not judged. There are none if a row breaks a limit, or once the
          budget is spent.
        """

    @hookspec
    def is_thread_safe(self) -> bool:
        """Optional. Return True if `mutate` may run in threads, beside other hooks and itself."""

    @hookspec
    def shrink(self, inputs: Arrays, seeds: Arrays, share: float) -> Arrays:
        """Optional. Return the changed columns of a row that is `share` of the way from its seed.

        A finding that this mutator had a part in is then shrunk along that way alone, and not by
        putting the seed's elements back. Both batches have one row.
        """

    @hookspec
    def targets(self, context: Context) -> Sequence[str]:
        """Optional. Name the mutated columns that this mutator can change; by default, all.

        Called after `setup`. A preset's mutator with no targets sits the run out.
        """


class CoverageSpec(WatcherSpec):
    """Measures what the model did with each row."""

    @hookspec
    def cover(self, inputs: Arrays, outputs: Arrays, reference: Arrays | None) -> ArrayLike:
        """Return `(n, d)` vectors. A row whose vector is not finite is never novel."""


class IndexSpec(CommonSpec):
    """Decides which coverage is new."""

    @hookspec
    def admit(self, vectors: Array, ids: Array, parent_ids: Array, rng: Generator) -> ArrayLike:
        """Return `(n,)` booleans for the new rows, compared within the batch too, and keep them.

        `vectors` is `(n, d)` and finite. `ids` are the ids that the rows will have in the corpus,
        and `parent_ids` those of the rows that they were made from.
        """

    @hookspec
    def forget(self, ids: Array) -> None:
        """Optional. Drop rows that have left the corpus to keep it within its memory limit."""


class ObjectiveSpec(WatcherSpec):
    """Decides which rows are failures."""

    @hookspec
    def judge(
        self,
        inputs: Arrays,
        outputs: Arrays,
        reference: Arrays | None,
        seeds: Arrays,
        seed_outputs: Arrays,
        seed_ids: Array,
        risks: Mapping[str, Risk],
        errors: Sequence[Exception | None],
        rerun: Rerun,
        may_sample: bool,
    ) -> ArrayLike | Verdict:
        """Return `(n,)` booleans for the failing rows, or a Verdict.

        Judge each row by itself, and keep no count of calls: the engine also calls this to confirm
        failures, and with nudged outputs to find the slope of closeness.

        - `seeds`, `seed_outputs`, `seed_ids`: each row's original seed, the model's outputs for
          it, and its position.
        - `risks`: the model's risky operations. Use them for closeness only: they are absent when
          closeness is off and when a failure is confirmed.
        - `errors`: what the model or the reference raised on each row, or None. Only an objective
          that takes this is shown rows that lack what it reads, with zeros in its place. If none
          takes it, an error stops the run.
        - `may_sample`: these are seeds or mutants, so a costly check may pass over some of them.
          Any other row, such as an earlier finding, must be checked in full.
        - `rerun`: for failures that take several rows. They are confirmed with the failing row last
          in its batch, and the finding keeps as few of the other rows as it needs.
        """

    @hookspec
    def criterion(self) -> str:
        """Optional. Say what counts as failure; by default, the first line of the docstring."""

    @hookspec
    def checked_outputs(self) -> Sequence[str]:
        """Optional. Name those that it reads; by default, all. A replay's model must have them."""

    @hookspec
    def detail(
        self,
        inputs: Arrays,
        outputs: Arrays,
        reference: Arrays | None,
        seeds: Arrays,
        seed_outputs: Arrays,
        group: str,
        rerun: Rerun,
        errors: Sequence[Exception | None],
    ) -> str | None:
        """Optional. Say in a line what is wrong with a finding, given as a batch of one row."""

    @hookspec
    def diagnose(self, inputs: Arrays, seeds: Arrays | None, group: str) -> Sequence[Diagnosis]:
        """Optional. Give the causes of a failure, which is a batch of one row.

        Under `by_cause` this is also called to group failing rows. Then `seeds` is None, and only
        each diagnosis's `group` is read. Otherwise the first diagnosis is the finding's.
        """

    @hookspec
    def classify(self, inputs: Arrays, outputs: Arrays, seed_ids: Array) -> tuple[str, str] | None:
        """Optional. Return a finding's `kind`, and more `detail`. `outputs` are its cause's own."""

    @hookspec
    def examples(self) -> Sequence[Arrays]:
        """Optional. Return rows to try after the seeds, each as a batch of one.

        They are held to the limits, and the first seed gives any column that they lack.
        """

    @hookspec
    def simplify(self, inputs: Arrays, group: str) -> Arrays | None:
        """Optional. Return a simpler row that fails in this group too, as a batch of one.

        If that keeps to the limits and holds, it takes the place of shrinking towards the seed.
        """

    @hookspec
    def measurements(self, closest: Sequence[Arrays], seeds: Sequence[Arrays]) -> Mapping[str, Any]:
        """Optional. Return what JSON can hold, for the result. Called when the search has ended.

        `closest` has the row that led each of this objective's signals, and `seeds` their seeds.
        """

    @hookspec
    def unchecked(self) -> Sequence[str]:
        """Optional. Say what this objective was to check and could not, and what would accept that.

        A run with any such sentence is not clean. Called whenever the run is saved.
        """

    @hookspec
    def signal_names(self, risks: Mapping[str, Risk]) -> Sequence[str]:
        """Optional. Name each column of `closeness`, for the report."""

    @hookspec
    def dictionary(self) -> Sequence[str]:
        """Optional. Suggest words for text mutators to put in the inputs. Called after `setup`."""


class ReporterSpec(CommonSpec):
    """Tells someone what happens. One that raises is switched off with a warning."""

    @hookspec
    def on_loading(self, task: str, run_dir: Path | None, error: str | None) -> None:
        """The run is about to load. If it then fails to start, this is called again with the error.

        It is for withdrawing an earlier run's verdict. It comes before `setup`, and perhaps to
        another instance, made of as many of the options as are valid.

        - `task`: "search", "resume" or "replay".
        - `run_dir`: the folder that the run is to be saved in, or is taken up from.
        """

    @hookspec
    def on_preparing(self, task: str, share: float) -> None:
        """A plugin has done this share of a slow part of its `setup`. This may precede yours."""

    @hookspec
    def on_start(self, plan: Plan) -> None:
        """The search is about to start."""

    @hookspec
    def on_note(self, text: str) -> None:
        """There is something that the user should know. Notes from set-up follow `on_start`."""

    @hookspec
    def on_progress(self, progress: Progress) -> None:
        """Called up to ten times a second, and once more before `on_finish`."""

    @hookspec
    def on_failure(self, plan: Plan) -> None:
        """The search can no longer end clean. Called once, as a rule before anything is blamed."""

    @hookspec
    def on_finding(self, finding: Finding) -> None:
        """A new group has been confirmed and saved. The result may hold a better example of it."""

    @hookspec
    def on_finish(self, result: Result) -> None:
        """The run has ended, for whatever reason."""


# For each kind: its hooks, and the one that it must implement, which a plain function stands for.
SPECS: dict[str, tuple[type, str]] = {
    "seeds": (SeedsSpec, "load_seeds"),
    "model": (ModelSpec, "predict"),
    "sampler": (SamplerSpec, "sample"),
    "mutator": (MutatorSpec, "mutate"),
    "coverage": (CoverageSpec, "cover"),
    "index": (IndexSpec, "admit"),
    "decisions": (DecisionsSpec, "explore"),
    "scheduler": (SchedulerSpec, "choose_mutators"),
    "launcher": (LauncherSpec, "spawn"),
    "objective": (ObjectiveSpec, "judge"),
    "reporter": (ReporterSpec, "on_finding"),
    "policy": (PolicySpec, "repair"),
    "domain": (DomainSpec, "constrain"),
    "adapter": (AdapterSpec, "feed"),
}
