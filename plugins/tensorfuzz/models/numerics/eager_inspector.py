"""Shows the whole-number arithmetic of a plain function."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from tensorfuzz import Arrays
from tensorfuzz.models.numerics.compilers import eagerly
from tensorfuzz.models.numerics.places import RunningPlaces
from tensorfuzz.models.numerics.watched_arrays import watched, watching_numpy
from tensorfuzz.sdk import as_array, name_outputs
from tensorfuzz.sdk.inspection import Inspector, See

_Watcher = Callable[[See, RunningPlaces], AbstractContextManager[Any]]


class EagerInspector(Inspector):
    """`others` watch the frameworks that the function may call, beside NumPy."""

    def __init__(self, invoke: Callable[[Arrays], Any], others: Sequence[_Watcher]) -> None:
        self._invoke, self._places = invoke, RunningPlaces()
        self._watchers: list[_Watcher] = [watching_numpy, *others]

    def watch_integers(self, inputs: Arrays, see: See) -> Arrays:
        columns = {name: watched(column.copy()) for name, column in inputs.items()}
        with eagerly(), ExitStack() as stack:
            for watcher in self._watchers:
                stack.enter_context(watcher(see, self._places))
            outputs = name_outputs(self._invoke(columns))
        for each in outputs.values():
            if type(each).__module__.startswith(("tensorflow", "jax")):
                raise NotImplementedError(
                    'it is a plain function. Put it under @tf.function, or set model.use = "jax"'
                )
        return {name: as_array(name, each) for name, each in outputs.items()}
