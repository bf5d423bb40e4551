"""Notes every call that a real run makes to one plugin, so that they can be made again."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import BaseModel

from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.conformance.snapshots import same, snapshot
from tensorfuzz_core.host.assembly import Assembler
from tensorfuzz_core.host.component import Component, Lazy


@dataclass
class Call:
    hook: str
    arguments: dict[str, Any]
    result: Any = None
    gradients: list[Any] = field(default_factory=list)
    """What a mutator's `gradient` gave, since the model has been closed by the second time."""

    def repeat(self, component: Component) -> Any:
        arguments = dict(snapshot(self.arguments))
        if arguments.get("gradient"):
            answers = iter(self.gradients)
            arguments["gradient"] = lambda rows, parents: copy.deepcopy(next(answers))
        with np.errstate(all="ignore"):  # As in the run.
            return component.call(self.hook, **arguments)


class Recorded(Component):
    def __init__(self, kind: str, name: str, plugin: object, *others: Any) -> None:
        super().__init__(kind, name, plugin, *others)
        self.calls: list[Call] = []
        self._pristine = _unused_copy(plugin)

    def fresh(self) -> Component:
        return Component(self.kind, self.name, _unused_copy(self._pristine))

    def call_unguarded(self, hook: str, **arguments: Any) -> Any:
        if not self.has(hook) or hook in ("save_state", "close"):
            return super().call_unguarded(hook, **arguments)
        for name, value in arguments.items():
            wanted = value if self.wants(hook, name) else None
            arguments[name] = wanted.compute() if isinstance(wanted, Lazy) else wanted
        call = Call(hook, dict(snapshot(arguments)))
        if gradient := arguments.get("gradient"):
            arguments["gradient"] = _noting(gradient, call.gradients)
        touched = "changed what it was handed in {}(). Copy an array before you write to it."
        try:
            result = super().call_unguarded(hook, **arguments)
        except ValueError as error:
            if "read-only" in str(error):
                raise self.fault(touched.format(hook)) from error
            raise
        if not same(call.arguments, arguments):
            raise self.fault(touched.format(hook))
        call.result = snapshot(result)
        self.calls.append(call)
        return result


class RecordingAssembler(Assembler):
    def __init__(self, files: UserFiles, key: str) -> None:
        super().__init__(files)
        self._key = key
        self.recorded: Recorded | None = None

    def _component(
        self, kind: str, name: str, plugin: object, source: str | None, chosen: bool, key: str
    ) -> Component:
        if key != self._key:
            return super()._component(kind, name, plugin, source, chosen, key)
        self.recorded = Recorded(kind, name, plugin, source, chosen, key)
        return self.recorded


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
