"""What an objective needs in order to experiment on the models, and to say what it has learnt."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from tensorfuzz_core.spec.arrays import Array, Arrays

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Weight:
    """A stored tensor, as the numbers that it stands for."""

    values: Array
    spacing: Array | None = None
    """If it is quantised: the distance between two levels. It broadcasts against the values."""
    format: str | None = None
    """The low-precision float type that it is stored in, if any."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """One tensor that a model computes, and how the model itself would round it."""

    name: str
    """No other step of the walk has it, and it is the same on the next walk."""
    node: str
    """What the user knows the operation by."""
    operation: str
    layer: str | None = None
    """The layer that it is part of, if `node` does not say."""
    reads: tuple[str, ...] = ()
    """The earlier steps and the weights that it is made from."""
    format: str | None = None
    """The low-precision float type that it is held in, if any."""
    spacing: Array | None = None
    """If it is quantised: the distance between two levels."""
    range: tuple[Array, Array] | None = None
    """The lowest and highest level, if those were fixed by calibration."""


Visit: TypeAlias = Callable[[Step, Array], Array]


class ModelHandle(Protocol):
    """A model as the run feeds it. It takes the run's columns, and names outputs as the run does.

    The methods are the hooks of a back end. What the model raises comes through.
    """

    def predict(self, rows: Arrays) -> Arrays: ...

    def unoptimised(self, rows: Arrays) -> Arrays | None: ...

    def predict_with(self, predict: Callable[[Arrays], Arrays], rows: Arrays) -> Arrays:
        """Feed and read another version of the model, in the back end's place."""

    def weights(self) -> Mapping[str, Weight]: ...

    def walk(
        self, rows: Arrays, weights: Arrays | None, visit: Visit | None, together: bool = False
    ) -> Arrays:
        """`together` is as for `Rerun.call`. A back end with no `walk` is NotImplementedError."""

    def layers(self, row: Arrays) -> Arrays:
        """Return one row's hidden layers and then its outputs, with no batch axis."""

    def feed(self, rows: Arrays) -> Arrays:
        """Return the rows as the back end takes them."""

    def ask(self, hook: str, **arguments: object) -> Any:
        """Call a hook of the back end itself, in this process. Return None if it has none such."""


class Bench(Protocol):
    """The model, its reference, and the seeds that both have run."""

    @property
    def model(self) -> ModelHandle: ...

    @property
    def reference(self) -> ModelHandle: ...

    @property
    def seeds(self) -> Mapping[int, tuple[Arrays, Arrays, Arrays]]:
        """By position: the inputs, the outputs and the reference's, each as a batch of one row."""

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Return what `make` gives. It is called once in a run, however many objectives ask."""


@dataclass(frozen=True, kw_only=True)
class LayerError:
    """How far one of the model's layers is from its match in the reference."""

    layer: str
    reference_layer: str
    error: float
    """The norm of the difference over that of the reference's; infinite if one alone is NaN."""
    seed_error: float


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """One cause of a failure. Its fields become those of the finding."""

    group: str = ""
    kind: str = ""
    culprits: tuple[str, ...] = ()
    cause: str | None = None
    advice: str | None = None
    layers: tuple[LayerError, ...] = ()
