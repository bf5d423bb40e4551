"""Puts variables back, so that no row affects a later one, or the user's own work."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_WRITES = ("Assign", "ResourceScatter", "ResourceApply", "ResourceStridedSliceAssign", "Rng")
_RANDOMNESS = ("seed_generator_state", "StateVar")


def writes_variables(op_types: Iterable[str]) -> bool:
    return any(each.startswith(_WRITES) for each in op_types)


class State:
    def __init__(self, variables: Iterable[Any]) -> None:
        self._saved = [(each, each.numpy()) for each in variables]

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Random generators go on, or a chance failure would pass for one that always holds."""
        try:
            yield
        finally:
            for variable, value in self._saved:
                if not any(name in variable.name for name in _RANDOMNESS):
                    variable.assign(value)

    def restore(self) -> None:
        for variable, value in self._saved:
            variable.assign(value)


@contextmanager
def overridden(layer: Any, **attributes: Any) -> Iterator[None]:
    """Set them behind Keras's back, which would track them as the layer's state."""
    before = {name: vars(layer)[name] for name in attributes if name in vars(layer)}
    vars(layer).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(layer)[name]
        vars(layer).update(before)
