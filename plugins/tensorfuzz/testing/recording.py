"""Notes every call that a real run makes to one plugin, so that they can be made again."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import BaseModel

from tensorfuzz.testing.intercepting import Intercepted, Interceptor
from tensorfuzz.testing.snapshots import same, snapshot

_CALLS_ON_THE_MODEL = ("gradient", "measure")


@dataclass
class Call:
    hook: str
    arguments: dict[str, Any]
    result: Any = None
    answers: list[Any] = field(default_factory=list)
    """What a mutator's calls on the model gave, since that is closed by the second time."""

    def repeat(self, component: Intercepted) -> Any:
        arguments = dict(snapshot(self.arguments))
        answers = iter(self.answers)
        for name in filter(arguments.get, _CALLS_ON_THE_MODEL):
            arguments[name] = lambda rows, parents: copy.deepcopy(next(answers))
        with np.errstate(all="ignore"):  # As in the run.
            return component.call(self.hook, **arguments)


class Recording:
    component: Intercepted

    def attach(self, component: Intercepted) -> Interceptor:
        self.component, self.calls = component, list[Call]()
        self._pristine = _unused_copy(component.plugin)
        return self._record

    def fresh(self) -> Intercepted:
        """Return a copy of the plugin that no hook has been called on."""
        return Intercepted(self.component.kind, self.component.name, _unused_copy(self._pristine))

    def main_calls(self) -> list[int]:
        """Return the positions of the calls that put the plugin to its main work."""
        main = (self.component.main_hook, "trace")
        return [at for at, call in enumerate(self.calls) if call.hook in main]

    def _record(self, hook: str, arguments: dict[str, Any], proceed: Callable[..., Any]) -> Any:
        # A walk's `visit` belongs to the run's own experiments, so walks are checked apart.
        # A decoder is a live runtime, which is no result to compare. `predict` shows what it does.
        if hook in ("save_state", "close", "walk", "decoder"):
            return proceed(**arguments)
        call = Call(hook, dict(snapshot(arguments)))
        for name in filter(arguments.get, _CALLS_ON_THE_MODEL):
            arguments[name] = _noting(arguments[name], call.answers)
        touched = "changed what it was handed in {}(). Copy an array before you write to it."
        try:
            result = proceed(**arguments)
        except ValueError as error:
            if "read-only" in str(error):
                raise self.component.fault(touched.format(hook)) from error
            raise
        if not same(call.arguments, arguments):
            raise self.component.fault(touched.format(hook))
        call.result = snapshot(result)
        self.calls.append(call)
        return result


def _noting(function: Callable[..., Any], results: list[Any]) -> Callable[..., Any]:
    def noted(*arguments: Any) -> Any:
        result = function(*arguments)
        results.append(copy.deepcopy(result))
        return result

    return noted


def _unused_copy(plugin: object) -> object:
    if isinstance(plugin, BaseModel):  # The options are shared: one may be a whole model.
        return type(plugin).model_construct(plugin.model_fields_set, **dict(plugin))
    return copy.deepcopy(plugin)
