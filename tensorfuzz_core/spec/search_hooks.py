"""The hooks of decision coverage, schedulers and launchers. hookspecs.py gives the rules."""

# mypy: disable-error-code="empty-body"

from collections.abc import Mapping, Sequence

from numpy.random import Generator
from numpy.typing import ArrayLike

from tensorfuzz_core.spec.arrays import Array
from tensorfuzz_core.spec.common_hooks import CommonSpec, hookspec
from tensorfuzz_core.spec.exchange import Decision, Exploration, Risk, Target
from tensorfuzz_core.spec.results import Reach


class DecisionsSpec(CommonSpec):
    """Decision coverage. It sits the run out if `Context.seed_decisions` is empty."""

    @hookspec
    def explore(
        self,
        decisions: Mapping[str, Decision],
        ids: Array,
        eligible: Array,
        indexed: Array,
        signals: Array,
        rng: Generator,
    ) -> ArrayLike | Exploration:
        """Given a batch of mutants, return `(n,)` booleans for those to keep, or an Exploration.

        - `eligible`: the rows that ran and did not fail. No others are kept, or lead a signal.
        - `indexed`: the rows that are kept already, since the index admitted them.
        - `signals`: which of this plugin's signals each row was made for, or -1.
        """

    @hookspec
    def signal_names(self) -> Sequence[str]:
        """Optional. Name the closeness signals that `explore` gives. Called once, after `setup`."""

    @hookspec
    def targets(self) -> Mapping[int, Sequence[Target]]:
        """Optional. Say which distances each signal is to lower now, so that gradients can."""

    @hookspec
    def report(self) -> tuple[Sequence[Reach], int | None]:
        """Optional. Return the result's `decisions` and `last_new_way`."""


class SchedulerSpec(CommonSpec):
    """Decides what an iteration spends its time on."""

    @hookspec
    def choose_mutators(self, mutators: Sequence[str], count: int, rng: Generator) -> ArrayLike:
        """Return a position in `mutators` for each of `count` parents."""

    @hookspec
    def charge(self, rows: Array, gradient_costs: Array) -> None:
        """Optional. For each mutator: the rows that it just made, and its gradients' executions."""

    @hookspec
    def should_watch(self, iteration: int) -> bool:
        """Optional. Say whether to read risks and decisions, which takes a second pass."""

    @hookspec
    def review_trace(
        self,
        iteration: int,
        executions: int,
        risks: Mapping[str, Risk] | None,
        took_new_branch: bool,
        is_needed: bool,
    ) -> None:
        """Optional. Learn what watching an iteration gave. `risks` is None if it was not watched.

        `is_needed` says that coverage has a target, or that NaNs are being grouped by their cause.
        """


class LauncherSpec(CommonSpec):
    """Starts the workers' processes, and carries calls to them. All but `clone` are needed."""

    @hookspec
    def connect(self, address: str | None, workers: int) -> bool:
        """Comes in place of `setup`. Return whether the workers will be on this machine."""

    @hookspec
    def pickled(self, value: object) -> bytes:
        """Pickle a value, with any functions and classes that a worker could not import."""

    @hookspec
    def spawn(self, actor: type) -> object:
        """Make an instance of a class in a new process, and return a handle on that."""

    @hookspec
    def clone(self, process: object) -> object | None:
        """Return a new process in the state of an idle one, or None if that cannot be copied."""

    @hookspec
    def submit(
        self, process: object, method: str, arguments: Sequence[object], results: int
    ) -> Sequence[object]:
        """Queue a call, and return a future for each of its results."""

    @hookspec
    def fetch(self, future: object, seconds: float) -> object:
        """Wait for a result. Raise TimeoutError, or ConnectionError if its process has died."""

    @hookspec
    def kill(self, process: object) -> None:
        """End a process at once."""
