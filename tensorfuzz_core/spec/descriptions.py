"""What hooks are told about a run before it starts."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.exchange import Decision, Risk
from tensorfuzz_core.spec.experiments import Bench, ModelHandle


class Range(NamedTuple):
    """Inclusive bounds: numbers, or arrays that broadcast against the column."""

    low: float | Array
    high: float | Array


_MANY_WEIGHTS = 2_000_000


@dataclass(frozen=True, kw_only=True)
class Axis:
    """An axis whose size varies: from `low` to `high`, inclusive, in steps from `low`."""

    name: str
    low: int
    high: int
    step: int = 1


@dataclass(frozen=True, kw_only=True)
class InputSpec:
    """One input of a model. None stands for what the model leaves open."""

    shape: tuple[int | None, ...] | None = None
    """The shape of one row, without the batch axis."""
    dtype: np.dtype[Any] | None = None
    required: bool = True
    axes: tuple[str | None, ...] = ()
    """The model's own names for the axes of a row that it leaves open."""
    is_resized: bool = False
    """Rows are brought to the model's own size first, so their sizes are not worth searching."""
    is_scalar: bool = False
    """The model takes one value for a whole call. Rows then run one at a time, and the back end
    takes the column's batch axis off."""


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What a back end says about its model."""

    inputs: Mapping[str, InputSpec] | None = None
    """None: the model takes every column."""
    layers: tuple[str, ...] = ()
    """Hidden layers that `predict` can add to its outputs."""
    batch_size: int | None = None
    """The only batch size that the model takes. The engine splits and pads to fit."""
    max_batch_size: int | None = None
    """The most rows that may run together. With `batch_size`, the rest are copies of them."""
    takes_one_row: bool = False
    """A call is for one example, as a detector's is. The first row's result may show this."""
    has_size_guards: bool = False
    """It raises by design on the sizes that it was not made for."""
    channels: Literal["first", "last"] | None = None
    """Where the model wants an image's channels, if its inputs' shapes do not say."""
    mode: str = ""
    """How the model is run, where that can change its results. It is shown and recorded."""
    precision: str | None = None
    """The coarsest float type that it computes in, if its outputs' own types may not show that."""
    diagnostics: tuple[str, ...] = ()
    """Outputs that the back end adds, to be checked for NaN and infinity and for nothing else."""
    summaries: tuple[str, ...] = ()
    """Outputs of one size that the back end works out from the model's own. They steer the search,
    and a pair is compared by its own outputs."""
    optional_outputs: tuple[str, ...] = ()
    """Names or patterns of the outputs that the other model of a pair need not have."""
    values: tuple[str, ...] = ()
    """Outputs that are not one choice among classes, whatever their names suggest."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """What exports call the outputs, each with this model's own name for it."""
    coupling: str | None = None
    """What the rows of a batch share by design, in a few words: "batch statistics", say."""
    walks_any_batch: bool = False
    """`max_batch_size` is there only because of its rounding, so it does not hold for `walk`."""
    max_length: int | None = None
    """About as many characters of text as the model reads."""
    sample_rate: int | None = None
    """Of the sound that the model takes, in samples a second."""
    narrowing: Any = None
    """A `Narrowing`, for `repair`. The engine only passes it on."""
    weight_count: int = 0
    """About how many weights it has."""
    vocabularies: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each of `layers` that holds a log-probability for every token: the tokens' texts."""
    unchecked: tuple[str, ...] = ()
    """What the user asked to test and this back end cannot. A run with any is not clean."""
    traits: tuple[str, ...] = ()
    """Words for its kind of model, such as "decoder". A preset's `rules` may bring other default
    objectives and coverage for them. Only those given right after `setup` count."""

    @property
    def is_large(self) -> bool:
        """Then it takes most of a run's time. No clock decides this, so that runs repeat."""
        return self.weight_count >= _MANY_WEIGHTS


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The texts that a model, or its tokeniser, knows."""

    words: Sequence[str] = ()
    special: Sequence[str] = ()
    """Those with a role of their own, such as "[SEP]"."""


@dataclass(frozen=True, kw_only=True)
class Processor:
    """Turns inputs in the user's terms, such as sentences or photos, into a model's own."""

    name: str
    takes: ModelInfo
    """The `inputs`, `channels`, `max_length` and `sample_rate` of what it is given."""
    suits: Callable[[Arrays], bool]
    """Whether these seeds are in those terms."""
    process: Callable[[Arrays], Arrays]
    vocabulary: Callable[[], Vocabulary | None] | None = None
    lengths: Callable[[Arrays], Array] | None = None
    """If it pads rows to the longest: their lengths. Only rows of one length then run together."""
    most_rows: Callable[[int], int] | None = None
    """With `lengths`: how many rows of a length one call may have."""
    mask: str | None = None
    """The input that it makes to mark the padding."""


@dataclass(frozen=True, kw_only=True)
class Column:
    """One column of the seeds, and the limits that the engine holds it to."""

    shape: tuple[int, ...]
    """The shape of one row, without the batch axis. Where that varies, the seeds' largest."""
    dtype: np.dtype[Any]
    mutated: bool = False
    range: Range | None = None
    """Set for every numeric column that is mutated."""
    range_from_seeds: bool = False
    domain: str | None = None
    drawn: bool = False
    max_change: float | None = None
    """From the original seed: the change of any one number, or the edits of a text."""
    levels: int | None = None
    fixed: tuple[int, ...] = ()
    """Positions along a row's last axis that keep the seed's value."""
    alphabet: str | None = None
    max_length: int | None = None
    """Set for every text column that is mutated."""
    projected: bool = False
    axes: tuple[Axis | None, ...] = ()
    """If the size of a row varies: for each of its axes, how. None stands for a fixed one."""
    choices: tuple[float | str, ...] | None = None
    missing: bool | tuple[int, ...] = False
    """Whether NaN is valid: everywhere, or at these positions along a row's last axis."""
    whole: bool | tuple[int, ...] = False
    """Likewise, where a column of floats holds only whole numbers."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """What `setup` is told. Seed sources and models come first, and get only what needs no
    seeds: `note`, `rng`, `progress` and `comparing`."""

    note: Callable[[str], None]
    """Tells the user something that they should know about this run, now or later."""
    rng: np.random.Generator
    progress: Callable[[str, float], None] = lambda task, share: None
    """Tells the user how much of a slow task in `setup` is done, from 0 to 1."""
    partner: ModelInfo | None = None
    """Only for a back end that is the reference: what the model under test says of itself."""
    columns: Mapping[str, Column] = field(default_factory=dict)
    stated_ranges: tuple[str, ...] = ()
    """The columns whose `range` the user set, as opposed to the seeds or their source."""
    seeds: Arrays = field(default_factory=dict)
    """Every seed, one row each. Smaller ones are repeated to the size of the largest."""
    seed_outputs: Arrays = field(default_factory=dict)
    """The model's outputs for the seeds on which nothing raised, and of the commonest shape.
    If they are too wide to judge together, these are an even sample."""
    seed_reference: Arrays | None = None
    """Likewise for the reference, if there is one."""
    seed_risks: Mapping[str, Risk] = field(default_factory=dict)
    seed_decisions: Mapping[str, Decision] = field(default_factory=dict)
    """What watching the models showed, with a row for every seed."""
    layers: tuple[str, ...] = ()
    """The outputs that are hidden layers, added because a plugin asked for them."""
    model: ModelInfo = ModelInfo()
    reference: ModelInfo | None = None
    reference_names: Mapping[str, str] = field(default_factory=dict)
    """What the reference itself calls an output that was renamed to match the model's."""
    is_stored: bool = False
    """For an objective: it is that of a stored run, which is being resumed or replayed."""
    steering: bool = False
    """Whether the sampler follows closeness. If not, an objective need not compute any."""
    is_timed: bool = False
    """The run has no budget of executions, so a costly row takes turns from the others."""
    on_the_clock: Callable[[], AbstractContextManager[Callable[[], bool]]] = lambda: nullcontext(
        lambda: True
    )
    """`setup` counts as loading, but for work on the seeds under `with on_the_clock() as has_time`.
    Once `has_time()` has said no, the run cannot be clean, and the rest may be left undone."""
    dictionary: tuple[str, ...] = ()
    """Words that the objectives suggest for text inputs. Objectives themselves are not told."""
    vocabulary: Vocabulary = Vocabulary()
    """That of both models, if any text is mutated."""
    thresholds: Arrays = field(default_factory=dict)
    """By column: the values at which the models say that their answer can jump."""
    differentiable: bool = False
    """Whether `mutate` can be given `gradient`. Found out only if a mutator takes it."""
    comparing: bool = False
    """The run is to say whether the model can ship in its reference's place."""
    objectives: tuple[object, ...] = ()
    """The run's objectives, for those that work together and read each other's options."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """The user's own `InputConfig` for each column that has one."""
    handle: ModelHandle | None = None
    """For experiments on the model under test."""
    bench: Bench | None = None
    """For experiments on the two models, if there is a reference."""
    enforce: Callable[[Arrays, Array], tuple[Arrays, Array]] | None = None
    """Given rows and their seeds' positions, returns them within the limits, and which are."""
    in_float64: Callable[[Arrays], Arrays] | None = None
    """Runs rows through the back end's hook of that name, if it has one. Errors come through."""
    decoders: Callable[[], list[Any]] = lambda: [None, None]
    """Returns what the hook `decoder` gives for the model and for the reference, or None."""
    baseline: Mapping[str, Mapping[str, Any]] | None = None
    """The `measurements` of an accepted run, if one is given."""
