"""What passes between the engine and plugins during an iteration. `n` is the number of rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike

from tensorfuzz_core.spec.arrays import Array, Arrays


@dataclass(frozen=True)
class Verdict:
    """An objective's judgement of a batch."""

    failed: ArrayLike
    """`(n,)` booleans; or `(n, k)`, where one row can fail in several ways at once."""
    closeness: ArrayLike | None = None
    """`(n,)` or `(n, k)`: higher is nearer to failing, and each column is its own signal."""
    severity: ArrayLike | None = None
    """`(n,)`: the most severe row of a group becomes its finding. Give it for every batch, and
    the search also works on raising it."""
    group: ArrayLike | None = None
    """`(n,)` strings or integers: failing rows of one group are one finding. For a row that
    passes, name the group that it would join, if known: the search then leaves its seed once
    that group is found.

    If `failed` is `(n, k)`, this is the `k` groups' names. If `closeness` is `(n, k)` too, each
    signal leads to its own group, and the search leaves it once that is found."""
    by_cause: bool = False
    """The failures are NaNs or infinities, and `group` names the outputs that hold them. They are
    then grouped by the operation that made them, wherever the model can tell. If the objective has
    the hook `diagnose`, they may be any failures, and are grouped by that instead."""
    provisional: ArrayLike | None = None
    """Booleans shaped like `failed`, in place of `severity`. Such a failure is its group's finding
    only until one comes that is not, and the search goes on for that. Its severity is 0, and the
    other's 1."""


@dataclass(frozen=True, kw_only=True)
class Rerun:
    """A batch that has run, and a way to run the model on others."""

    count: int
    inputs: Callable[[Array], Arrays]
    """Returns the rows at these positions."""
    outputs: Callable[[int], Arrays]
    """Returns what the row at this position gave, as a batch of one."""
    call: Callable[[Arrays], Arrays]
    """Runs rows in one call of the model, and returns the last one's outputs as a batch of one.
    What the model raises comes through."""
    is_busy: bool = False
    """Workers are running the next batch, and a call would hold them up. A spot check can wait:
    at least one batch in four is judged with them idle."""


@dataclass(frozen=True, kw_only=True)
class Risk:
    """How near each row took one operation to the edge of its domain or range."""

    headroom: Array
    """`(n,)`: the least distance from the edge among the elements short of it, or infinity.
    Elements that sit harmlessly on the edge, like a distance matrix's diagonal, hide nothing."""
    reached: Array
    """`(n,)` booleans: some element was on or past the edge."""
    measure: str
    """What `headroom` measures, in words."""


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A place where a model takes one of several branches, and how far each row was from each."""

    distances: Array
    """`(n, branches)`: 0 where the row took that branch, and infinity where it never came here. A
    column means the same on every call, but a call may give fewer columns or more."""
    names: Sequence[str] = ()
    """Of the first branches, for the report. Any others only guide the search."""
    kind: Literal["side", "choice", "leaf", "activation", "edge"] = "side"
    """What a branch is. An activation's two distances are 1 over its largest value, and 1 over
    the size of its most negative. An edge is any other point worth reaching."""


class Target(NamedTuple):
    """One term of a distance that decision coverage wants lowered."""

    decision: str
    branch: int
    weight: float = 1.0


@dataclass(frozen=True)
class Exploration:
    """What a batch did for decision coverage."""

    novel: Array
    """`(n,)` booleans: the rows to keep."""
    _: KW_ONLY
    closeness: Any = None
    """`(n, signals)`: higher is nearer to each signal's target."""
    restarts: Mapping[int, tuple[int, float]] = field(default_factory=dict)
    """The signals whose target has changed, which lose their leaders. Each has the id and the
    closeness of an earlier row to start from, or 0 and minus infinity."""
    took_new_branch: bool = False
    has_targets: bool = False
    """While one of these two holds, a large model goes on being watched."""


@dataclass(frozen=True)
class Trace:
    """A model's outputs, with the risky operations and the decisions that were met on the way."""

    outputs: Arrays
    risks: Mapping[str, Risk]
    decisions: Mapping[str, Decision] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """The rows kept so far, oldest first. The seeds come first, and stay.

    These arrays, and a row's position, hold for one iteration. Its id holds for the whole run.
    Where sizes vary, a sampler sees an array of rows. A mutator can only index such a column, and
    gets rows that are cut or repeated to the size of its parents.
    """

    inputs: Arrays
    ids: Array
    """`(n,)`, rising: the count of executions when each row was run."""
    parent_ids: Array
    """`(n,)`: the id of the row that each was made from. A seed is its own parent."""
    seed_ids: Array
    """`(n,)`: the position of the seed that each descends from."""
    novel: Array
    """`(n,)` booleans: a seed, or new in coverage. The rest are kept for their closeness."""

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, kw_only=True)
class Leaders:
    """The closest row to failing, for each seed and each closeness signal."""

    rows: Array
    """`(seeds, signals)` positions in the corpus."""
    closeness: Array
    """`(seeds, signals)`; minus infinity where no row has given a value."""
    settled: Array
    """`(seeds, signals)` booleans: the group that this leads to has been found or, for a
    severity, nothing has failed yet."""
    objectives: Array
    """`(signals,)`: a number for the objective that gives each signal."""
    is_severity: Array
    """`(signals,)` booleans: the signal is an objective's severity, and its leaders fail."""
    is_coverage: Array | bool = False
    """`(signals,)` booleans: the signal leads to a branch of the model that no row has taken.
    These share one number in `objectives`, and each is given a new goal from time to time."""


@dataclass(frozen=True)
class Parents:
    """A sampler's choice, when it also says what each parent was chosen for."""

    rows: ArrayLike
    """`(n,)` positions in the corpus."""
    _: KW_ONLY
    signals: ArrayLike
    """`(n,)`: the closeness signal that each child should raise, or -1 for none."""
    overlap: bool = False
    """Lets the search run ahead: the sampler may be asked again before it has observed these."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What became of an iteration's rows. Rows dropped for breaking a limit are left out."""

    inputs: Arrays
    """Read these before `observe` returns. With several workers they are fetched on demand."""
    parent_ids: Array
    """`(n,)`"""
    seed_ids: Array
    """`(n,)`"""
    mutator_ids: Array
    """`(n,)`: the position of each row's mutator in `Plan.pipeline`."""
    signals: Array
    """`(n,)`: the signal that each row was made for, or -1."""
    closeness: Array
    """`(n, signals)`; minus infinity where the row failed or, for a severity, passed."""
    gain: Array
    """`(n, signals)` from 0 to 1: how far the row beat its seed's leader, as a share of the
    ground that the signal has covered in this run."""
    novel: Array
    """`(n,)` booleans: the index admitted the row, or it took a new branch of the model."""
    failed: Array
    """`(n,)` booleans."""
    repeated: Array
    """`(n,)` booleans: the row failed, but only in groups that had been found before."""
