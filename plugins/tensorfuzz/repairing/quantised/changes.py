"""The changes that can bring a quantised graph nearer to its source."""

from collections.abc import Collection, Iterable
from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    """The cheapest comes first."""

    UNSATURATED = 0
    """Signed weights get 7 bits, per channel, so that no CPU's integer kernels saturate."""
    FINER = 1
    """Weights get a scale for each channel, or smaller blocks with zero points."""
    UNROUNDED = 2
    """The quantiser of a result is taken out, or that of a vector, which has next to no size."""
    EIGHT_BITS = 3
    FLOAT32 = 4

    @property
    def widens(self) -> bool:
        return self >= Kind.EIGHT_BITS


class Change(NamedTuple):
    kind: Kind
    node: str
    tensors: tuple[str, ...]
    """The quantisers' results, or the stored levels."""
    why: str = ""


def tensors_of(changes: Iterable[Change], *kinds: Kind) -> set[str]:
    return {name for each in changes if each.kind in kinds for name in each.tensors}


def of_kind(changes: Collection[Change], kind: Kind) -> list[Change]:
    return [each for each in changes if each.kind is kind]
