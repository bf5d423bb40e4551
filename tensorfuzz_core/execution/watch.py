"""What is read inside a model, beside its outputs."""

from enum import Flag, auto


class Watch(Flag):
    NOTHING = 0
    RISKS = auto()
    DECISIONS = auto()
    ACTIVATIONS = auto()

    @property
    def names(self) -> frozenset[str]:
        """As the `trace` hook takes them."""
        return frozenset(str(each.name).lower() for each in self)
