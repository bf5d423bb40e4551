"""Runs a plugin in a short search, and then makes the same calls again."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.conformance import stage
from tensorfuzz_core.conformance.recording import Call, Recorded, RecordingAssembler
from tensorfuzz_core.conformance.snapshots import same
from tensorfuzz_core.host.assembly import by_name
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.registry import Registry
from tensorfuzz_core.run.starting import start
from tensorfuzz_core.spec.arrays import take
from tensorfuzz_core.spec.errors import ConfigError, TensorFuzzError, suggest
from tensorfuzz_core.spec.exchange import Verdict
from tensorfuzz_core.spec.hookspecs import SPECS
from tensorfuzz_core.storage.database import packed, unpacked

_SEVERAL = ("objective", "mutator", "reporter")


def check_plugin(plugin: Any, kind: str | None = None, **settings: Any) -> None:
    """Raise AssertionError unless a plugin's results have the right shapes and repeat, it leaves
    its inputs alone, and it goes on from its saved state as if never stopped.

    Args:
        plugin: A name, a table, a class, an instance or a function.
        kind: Such as "objective". It is needed where the hooks or the name do not tell.
        settings: Keywords of `fuzz()` for the run to try it in. By default the column is `x`, of
            shape (12, 12, 1) in [0, 1], and the model gives `logits` and has the layer `hidden`.
    """
    __tracebackhide__ = True
    kind = _kind_of(plugin, kind)
    key, settings = _staged(plugin, kind, settings)
    assembler = RecordingAssembler(UserFiles([Path()]), key)
    with TemporaryDirectory() as folder:
        try:
            start(settings, Path(), Path(folder), assembler)
            if (recorded := assembler.recorded) is None:
                raise ConfigError(assembler.problems[0] if assembler.problems else f"{key} is off.")
            _check_repeatable(recorded)
            _check_resumable(recorded)
        except TensorFuzzError as error:
            raise AssertionError(str(error)) from error


def _kind_of(plugin: Any, given: str | None) -> str:
    if given is not None:
        if given not in SPECS:
            raise ConfigError(
                f"There is no kind of plugin called {given!r}. {suggest(given, SPECS)}"
            )
        return given
    use = plugin.get("use") if isinstance(plugin, Mapping) else plugin
    if isinstance(use, str):
        registry = Registry()
        kinds = [kind for kind in SPECS if use in registry.names(kind)]
    else:
        kinds = [kind for kind, (_, hook) in SPECS.items() if hasattr(use, hook)]
        kinds = kinds or ["reporter"] * any(name.startswith("on_") for name in dir(use))
    if len(kinds) != 1:
        raise ConfigError(
            f"Say which kind of plugin this is, with kind=: {', '.join(kinds or SPECS)}."
        )
    return kinds[0]


def _staged(plugin: Any, kind: str, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the plugin's key, and the settings of a run that holds it."""
    settings: dict[str, Any] = {"executions": 1500, "model": stage.Classifier()}
    if kind == "decisions":
        settings["model"] = stage.DecidingClassifier()
    if kind == "seeds" or "seeds" in given:
        settings["model"] = stage.takes_anything
    elif "model" not in given:
        settings |= {"seeds": stage.SEEDS, "inputs": {"*": {"range": (0, 1)}}}
        if kind in ("objective", "coverage"):
            settings["reference"] = stage.Classifier(rounded=True)
    elif "inputs" not in given:  # Seeds are then drawn to fit the model.
        settings["inputs"] = {"*": {"range": (0, 1)}}
    if kind == "reporter":
        settings["objectives"] = [stage.every_changed_row]
    settings |= {"reporters": {name: {"enabled": False} for name in ("console", "html")}} | dict(
        given
    )
    if kind not in _SEVERAL:
        return kind, settings | {kind: plugin}
    (name,) = by_name(kind, [plugin], {})
    others = by_name(kind, settings.get(f"{kind}s"), {})
    return f"{kind}s.{name}", settings | {f"{kind}s": others | {name: plugin}}


def _check_repeatable(recorded: Recorded) -> None:
    if recorded.kind != "reporter" and not _main_calls(recorded):
        raise recorded.fault("was never put to work. Give the check more executions.")
    component = recorded.fresh()
    _repeat(
        component, recorded.calls, "the same calls were made again. Draw all randomness from `rng`"
    )
    if recorded.kind == "objective" and not component.wants("judge", "rerun"):
        _check_rows_are_judged_alone(component, recorded.calls)
    component.call("close")
    _repeat(component, recorded.calls, "it was used for a second run. Reset all state in setup()")
    component.call("close")


def _check_resumable(recorded: Recorded) -> None:
    calls, starts = recorded.calls, _main_calls(recorded)
    if len(starts) < 2:
        return
    # The engine saves between steps, where the next call is the main hook.
    first, middle = starts[0], starts[len(starts) // 2]
    before, after = recorded.fresh(), recorded.fresh()
    for component, end in ((before, middle), (after, first)):
        for call in calls[:end]:
            call.repeat(component)
    if before.has("save_state"):
        after.call("load_state", state=unpacked(bytes(packed(before.state()))))
        if not same(before.state(), after.state()):
            raise recorded.fault("does not save the state that it has just loaded.")
    before.call("close")
    advice = "Keep all that it learns in save_state() and load_state()"
    _repeat(after, calls[middle:], f"the run was resumed. {advice}")
    after.call("close")


def _main_calls(recorded: Recorded) -> list[int]:
    main = (SPECS[recorded.kind][1], "trace")
    return [at for at, call in enumerate(recorded.calls) if call.hook in main]


def _repeat(component: Component, calls: Iterable[Call], when: str) -> None:
    for call in calls:
        if not same(call.result, call.repeat(component)):
            raise component.fault(f"gave another result from {call.hook}() when {when}.")


def _check_rows_are_judged_alone(component: Component, calls: list[Call]) -> None:
    """Failures are confirmed one row at a time, so a verdict must not depend on the batch."""
    for call in (each for each in calls if each.hook == "judge"):
        failed = _failed(call.result)
        for row in {0, int(failed.reshape(len(failed), -1).any(axis=1).argmax())}:
            alone = {name: _row(value, row) for name, value in call.arguments.items()}
            alone["risks"] = {}
            if not same(failed[row : row + 1], _failed(component.call("judge", **alone))):
                raise component.fault("judged a row otherwise when it was alone, without `risks`.")


def _failed(answer: Any) -> Any:
    return np.asarray(answer.failed if isinstance(answer, Verdict) else answer)


def _row(value: Any, row: int) -> Any:
    if isinstance(value, Mapping):
        arrays = {name: each for name, each in value.items() if isinstance(each, np.ndarray)}
        return take(arrays, slice(row, row + 1))
    return None if value is None else value[row : row + 1]
