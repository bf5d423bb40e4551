"""One plugin in one run: checked against its kind's hooks, and called through them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from traceback import walk_tb
from types import SimpleNamespace
from typing import Any

import numpy as np
import pluggy
from pydantic import BaseModel

from tensorfuzz_core.spec.arrays import Array, Arrays, Deferred, as_column, as_rows
from tensorfuzz_core.spec.common_hooks import PROJECT
from tensorfuzz_core.spec.errors import ConfigError, TensorFuzzError, suggest, summarize
from tensorfuzz_core.spec.hookspecs import SPECS

_PYDANTICS = frozenset(dir(BaseModel))
_NEED_NO_MAIN_HOOK = ("reporter", "policy", "domain", "adapter")


@dataclass(frozen=True)
class Lazy:
    """A hook argument that is computed only for a plugin that takes it."""

    compute: Callable[[], object]


@dataclass(frozen=True)
class _Hook:
    call: Callable[..., Any]
    wanted: frozenset[str]


class _OnlyHooks(SimpleNamespace):
    """Lists nothing but the hooks, since pluggy is slow to inspect every name that it is shown."""

    def __dir__(self) -> list[str]:
        return list(vars(self))


class Component:
    def __init__(
        self,
        kind: str,
        name: str,
        plugin: object,
        source: str | None = None,
        chosen: bool = True,
        key: str = "",
    ) -> None:
        self.kind, self.name, self.plugin = kind, name, plugin
        self.key = key or kind  # Where it stands in the config.
        self.chosen = chosen  # Named by the user, as opposed to brought in by a preset.
        origin = f" from {source}" if source not in (None, PROJECT) else ""
        self.title = f"The {kind} {name!r}{origin}"
        self._is_third_party = bool(origin)
        self._spec, self._main_hook = SPECS[kind]
        self._hooks = self._register()

    @property
    def hooks(self) -> list[str]:
        return list(self._hooks)

    def has(self, hook: str) -> bool:
        return hook in self._hooks

    def wants(self, hook: str, argument: str) -> bool:
        return hook in self._hooks and argument in self._hooks[hook].wanted

    def call(self, hook: str, **arguments: object) -> Any:
        """Call a hook if the plugin has it. Whatever it raises stops the run, under its name."""
        try:
            return self.call_unguarded(hook, **arguments)
        except TensorFuzzError as error:
            if not self._is_third_party or self.title in str(error):
                raise
            kind = ConfigError if isinstance(error, ConfigError) else TensorFuzzError
            raise kind(f"{self.title} stopped the run: {error}") from error
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise self.fault(f"failed in {hook}(): {summarize(error)}") from error

    def state(self) -> Arrays:
        state = self.call("save_state")
        if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in state):
            raise self.fault("must return a mapping from names to arrays from save_state().")
        try:
            return {name: as_column(value) for name, value in state.items()}
        except (TypeError, ValueError) as error:
            raise self.fault(f"returned unusable state from save_state(): {error}") from error

    def call_unguarded(self, hook: str, **arguments: object) -> Any:
        found = self._hooks.get(hook)
        if found is None:
            return None
        for name, value in arguments.items():
            if isinstance(value, Lazy):
                arguments[name] = value.compute() if name in found.wanted else None
            elif isinstance(value, Deferred) and name in found.wanted:
                arguments[name] = value.whole()
        try:
            return found.call(**arguments)
        except BaseException as error:
            if self.kind in ("model", "adapter"):  # The run goes on, and keeps the error.
                _drop_variables(error)
            raise

    def fault(self, problem: str) -> TensorFuzzError:
        return TensorFuzzError(f"{self.title} {problem}")

    def rows(
        self, value: object, count: int, what: str, axes: int | None = None, may_vary: bool = False
    ) -> Array:
        """Check that a hook's result is an array with `count` rows and at most `axes` axes."""
        if value is None:
            raise self.fault(f"returned nothing for {what}. Is a return statement missing?")
        try:
            array = as_rows(value) if may_vary else as_column(value)
        except (TypeError, ValueError) as error:
            raise self.fault(f"returned unusable {what}: {error}") from error
        if array.shape[:1] != (count,) or array.ndim > (axes or array.ndim):
            each = "one value" if axes == 1 else "one row"
            raise self.fault(
                f"returned {what} of shape {array.shape} for a batch of length {count}. "
                f"It must return {each} for each row of the batch."
            )
        return array

    def mask(self, value: object, count: int, what: str, axes: int = 1) -> Array:
        mask = self.rows(value, count, what, axes)
        if mask.dtype != np.bool_:
            raise self.fault(f"returned {what} of type {mask.dtype}. It must return booleans.")
        return mask

    def _register(self) -> dict[str, _Hook]:
        # A manager each, since pluggy refuses two plugins that compare equal.
        manager = pluggy.PluginManager(PROJECT)
        marked = {
            options.get("specname") or name: getattr(self.plugin, name)
            for name in dir(self.plugin)
            if not name.startswith(("_", "model_")) and name not in _PYDANTICS
            if (options := manager.parse_hookimpl_opts(self.plugin, name)) is not None
        }
        if not marked and callable(self.plugin):
            wanted = self._check_arguments(self._main_hook, self.plugin)
            return {self._main_hook: _Hook(partial(_call_with, self.plugin, wanted), wanted)}
        self._check_hook_names(set(marked))
        wants = {hook: self._check_arguments(hook, method) for hook, method in marked.items()}
        specs: Any = _OnlyHooks(**{hook: getattr(self._spec, hook) for hook in marked})
        manager.add_hookspecs(specs)
        manager.register(_OnlyHooks(**marked), self.name)
        return {hook: _Hook(getattr(manager.hook, hook), wanted) for hook, wanted in wants.items()}

    def _check_hook_names(self, marked: set[str]) -> None:
        known = {name for name in dir(self._spec) if not name.startswith("_")}
        for hook in sorted(marked - known):
            raise ConfigError(f"{self.title} has an unknown hook {hook!r}. {suggest(hook, known)}")
        for hook in sorted(known - marked):
            if inspect.isfunction(getattr(type(self.plugin), hook, None)):
                raise ConfigError(f"{self.title} defines {hook}() without the @hookimpl decorator.")
        if self._main_hook not in marked and not (self.kind in _NEED_NO_MAIN_HOOK and marked):
            raise ConfigError(f"{self.title} does not implement the hook {self._main_hook}().")
        if len(marked & {"save_state", "load_state"}) == 1:
            raise ConfigError(f"{self.title} needs both save_state() and load_state(), or neither.")

    def _check_arguments(self, hook: str, function: Callable[..., Any]) -> frozenset[str]:
        offered = set(inspect.signature(getattr(self._spec, hook)).parameters) - {"self"}
        parameters = inspect.signature(function).parameters
        for name, parameter in parameters.items():
            variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if name not in offered and parameter.default is parameter.empty and not variadic:
                raise ConfigError(
                    f"{self.title} takes {name!r}, which is not an argument of {hook}(). "
                    + suggest(name, offered)
                )
            if name in offered and parameter.kind is parameter.KEYWORD_ONLY:
                raise ConfigError(f"{self.title} must not make {name!r} keyword-only in {hook}().")
        return frozenset(offered & set(parameters))


def first_answer(components: Sequence[Component], hook: str, **arguments: object) -> Any:
    """Ask each, from the last as pluggy does, until one returns something other than None."""
    answers = (each.call(hook, **arguments) for each in reversed(components))
    return next((answer for answer in answers if answer is not None), None)


def _drop_variables(error: BaseException | None) -> None:
    """A traceback keeps each frame's variables alive, and so all the memory that a call took."""
    while error is not None:
        for frame, _ in walk_tb(error.__traceback__):
            with suppress(RuntimeError):  # It is still running.
                frame.clear()
                _ = frame.f_locals  # Before Python 3.13, this is what empties an earlier copy.
        error = error.__context__


def _call_with(function: Callable[..., Any], wanted: frozenset[str], **arguments: object) -> Any:
    return function(**{name: arguments[name] for name in wanted})
