"""Every hook that a plugin can implement. These docstrings are the reference.

A plugin names only the arguments that it needs, and the engine computes only those. Arrays are
read-only, with the batch axis first; `n` is the number of rows. Draw all randomness from `rng`:
it derives from the run's seed, the step and the component's name. Where rows or outputs vary in
size, a hook is called once for each size.
"""
# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pluggy
from numpy.random import Generator
from numpy.typing import ArrayLike

from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.descriptions import Context, ModelInfo, Processor, Range
from tensorfuzz_core.spec.exchange import (
    Corpus,
    Leaders,
    Outcome,
    Parents,
    Rerun,
    Risk,
    Trace,
    Verdict,
)
from tensorfuzz_core.spec.results import Finding, Plan, Progress, Result

PROJECT = "tensorfuzz"
hookspec = pluggy.HookspecMarker(PROJECT)(firstresult=True)


class CommonSpec:
    """Optional hooks for a plugin of any kind."""

    @hookspec
    def setup(self, context: Context) -> None:
        """Check the options against the run and reset all state. Raise ConfigError to refuse."""

    @hookspec
    def observe(self, outcome: Outcome) -> None:
        """Learn from a step. A mutator is told about its own rows, others about all of them."""

    @hookspec
    def save_state(self) -> Arrays:
        """Return what the plugin has learnt, as arrays. Called at every checkpoint."""

    @hookspec
    def load_state(self, state: Arrays) -> None:
        """Take back what `save_state` returned, after `setup`, and go on as if never stopped.

        An objective gets it for a replay too, so that what it chose from the seeds still holds.
        """

    @hookspec
    def close(self) -> None:
        """Release resources. Called once `setup` has been, however the run ends."""


class WatcherSpec(CommonSpec):
    """An optional hook for the kinds that read a model's outputs."""

    @hookspec
    def wanted_layers(self, model: ModelInfo) -> Sequence[str]:
        """Name those of `model.layers` to add to the outputs. Called before `setup`."""


class SeedsSpec(CommonSpec):
    """Where the search starts."""

    @hookspec
    def load_seeds(
        self, model: ModelInfo, ranges: Mapping[str, Range]
    ) -> Mapping[str, ArrayLike] | ArrayLike:
        """Return columns of equal length. A bare array, or a column "*", takes the input's name.

        A column may be a list of rows that differ in size.

        - `model`: what to fit the seeds to. A source that takes it is called after models load.
        - `ranges`: those that the user has set, by the keys of `inputs`, which may include "*".
        """

    @hookspec
    def limits(self) -> Mapping[str, Mapping[str, Any]]:
        """Optional. Return an `inputs` table for any column loaded. The user's own keys win."""


class ModelSpec(CommonSpec):
    """A back end that runs one kind of model."""

    @hookspec
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays | ArrayLike:
        """Run a batch as the user would. Return named outputs, or one array to be named `output`.

        `layers` are hidden layers to add to the outputs, in the order that they ran; leave out any
        that did not. Let the model's own exceptions through: the engine finds the rows that caused
        them. A TensorFuzzError stops the run.
        """

    @hookspec
    def describe(self) -> ModelInfo:
        """Optional. Say what the model takes. Called once, after `setup`."""

    @hookspec
    def trace(self, inputs: Arrays, layers: tuple[str, ...]) -> Trace:
        """Optional. Like `predict`, and also report the same risky operations on every call."""

    @hookspec
    def gradient(
        self, inputs: Arrays, layers: tuple[str, ...], output_weights: Arrays, risk_weights: Arrays
    ) -> Arrays | None:
        """Optional. Differentiate a weighted sum of outputs and headrooms, by each float input.

        Each weight has the shape of what it weighs, and a missing one is zero. Return None if
        this model has no gradients.
        """

    @hookspec
    def explain(
        self, inputs: Arrays, layers: tuple[str, ...], outputs: tuple[str, ...]
    ) -> Mapping[str, str] | None:
        """Optional. Name the operations that made the NaNs and infinities in these `outputs`.

        Return, first to last, a name for each and a line that says what went wrong there. Findings
        are grouped by the name, so keep it the same from run to run. The batch is a few rows that
        failed. Return None if this model cannot be explained, and it is not asked again.
        """

    @hookspec
    def verify(self, batches: Sequence[Arrays]) -> None:
        """Optional. Check on a few seeds that this is the model that was asked for.

        Called once, before the search. Raise ConfigError to refuse.
        """

    @hookspec
    def remark(self, inputs: Arrays) -> str | None:
        """Optional. Add a sentence to the detail of a finding, which is the batch's first row."""

    @hookspec
    def processor(self, model: ModelInfo) -> Processor | None:
        """Optional. Offer a tokeniser or the like to `model`: this one, or the other of a pair."""

    @hookspec
    def thresholds(self, inputs: Arrays) -> Arrays | None:
        """Optional. Given some seeds, return the input values at which the answer can jump.

        Each input has an array of rows. NaN fills those of an element that has fewer values.
        """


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
        - `rerun`: for failures that take several rows. They are confirmed with the failing row last
          in its batch, and the finding keeps as few of its batch mates as it needs.
        """

    @hookspec
    def criterion(self) -> str:
        """Optional. Say what counts as failure; by default, the first line of the docstring."""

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
    ) -> str | None:
        """Optional. Say in a line what is wrong with a finding, given as a batch of one row."""

    @hookspec
    def signal_names(self, risks: Mapping[str, Risk]) -> Sequence[str]:
        """Optional. Name each column of `closeness`, for the report."""

    @hookspec
    def dictionary(self) -> Sequence[str]:
        """Optional. Suggest words for text mutators to put in the inputs. Called after `setup`."""


class ReporterSpec(CommonSpec):
    """Tells someone what happens. One that raises is switched off with a warning."""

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
    "objective": (ObjectiveSpec, "judge"),
    "reporter": (ReporterSpec, "on_finding"),
}
