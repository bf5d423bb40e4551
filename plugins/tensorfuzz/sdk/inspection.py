"""What a back end offers to the objectives `gradient_check` and `integer_overflow`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from tensorfuzz import Array, Arrays

WEIGHT = "weights/"
"""An input whose name starts so stands in for that weight. Only its first row counts."""


class Place(NamedTuple):
    """Where an operation stands in the model."""

    name: str
    """Findings are grouped by it, so it is the same on every run."""
    account: str
    """The operation and the user's line, in words."""


@dataclass(frozen=True, kw_only=True)
class Recorded:
    """One result of a forward pass."""

    place: Callable[[], Place]
    key: object
    """The same for this operation on every pass, and quicker to find than its place."""
    role: Literal["operation", "custom", "stop", "escape"] = "operation"
    """A custom function has a backward pass that someone wrote for it. No gradient passes a stop,
    and at an escape the values leave the framework."""
    value: Array
    incoming: Array | None = None
    """The gradient that the backward pass brings to it, if any."""
    pull: Callable[[], Arrays] = dict
    """Returns what the backward pass makes of `incoming` alone, for each input that it reaches."""


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """An operation whose result is whole numbers."""

    place: Callable[[], Place]
    key: object
    arguments: Sequence[Array]
    result: Array
    exact: Array
    """The result as float64 gives it."""


See: TypeAlias = Callable[[Arithmetic], Array | None]


class Inspector:
    """Each method makes one call of the model, and gives its outputs in the shapes that they have.

    What the model raises comes through. NotImplementedError says why a method does not apply.
    """

    compiles = False
    """Each new batch size costs a compilation."""
    batched = True
    """If not, a call for one row has no batch axis, and one for several is mapped over them."""
    unseen: Sequence[str] = ()
    """The parts of the model whose arithmetic `watch_integers` cannot show."""

    def parameters(self) -> Arrays:
        """Return the weights that have gradients."""
        return {}

    def forward(self, inputs: Arrays) -> Arrays:
        raise NotImplementedError("it has no backward pass")

    def backward(self, inputs: Arrays, wanted: Sequence[str], incoming: Arrays) -> Arrays:
        """Return the gradients of the `wanted` inputs, by the model's own backward pass."""
        raise NotImplementedError("it has no backward pass")

    def record(self, inputs: Arrays, wanted: Sequence[str], incoming: Arrays) -> list[Recorded]:
        """Like `backward`, but return each float or boolean result on the way, first to last."""
        raise NotImplementedError("it has no backward pass")

    def watch_integers(self, inputs: Arrays, see: See) -> Arrays:
        """Run the model, and go on with whatever `see` returns in place of a result."""
        raise NotImplementedError("its operations cannot be watched")


def split_weights(inputs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the model's own inputs, and the weights by their own names, with no batch axis."""
    weights = {
        n.removeprefix(WEIGHT): each[0] for n, each in inputs.items() if n.startswith(WEIGHT)
    }
    return {name: each for name, each in inputs.items() if not name.startswith(WEIGHT)}, weights
