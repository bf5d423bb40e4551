"""Runs a plugin in a short search, and then makes the same calls again."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tensorfuzz import ConfigError, TensorFuzzError, Verdict
from tensorfuzz.testing import stage
from tensorfuzz.testing.intercepting import Intercepted, kind_of, run_intercepted
from tensorfuzz.testing.recording import Call, Recording
from tensorfuzz.testing.snapshots import same
from tensorfuzz.testing.walks import check_walk_and_weights


def check(plugin: Any, kind: str | None, settings: Mapping[str, Any]) -> None:
    __tracebackhide__ = True
    kind, recording = kind_of(plugin, kind), Recording()
    if kind in ("domain", "adapter"):
        raise ConfigError(f"check_plugin takes no {kind}. List it in a preset, and run fuzz().")
    try:
        run_intercepted(plugin, kind, _staged(kind, settings), recording.attach)
        _check_repeatable(recording)
        _check_resumable(recording)
        if kind == "model":
            check_walk_and_weights(recording)
    except TensorFuzzError as error:
        raise AssertionError(str(error)) from error


def _staged(kind: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a run to try a plugin of this kind in."""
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
    settings["reporters"] = {name: {"enabled": False} for name in ("console", "html")}
    return settings | dict(given)


def _check_repeatable(recording: Recording) -> None:
    if recording.component.kind != "reporter" and not recording.main_calls():
        raise recording.component.fault("was never put to work. Give the check more executions.")
    component = recording.fresh()
    _repeat(
        component, recording.calls, "the same calls were made again. Draw all randomness from `rng`"
    )
    if recording.component.kind == "objective" and not component.wants("judge", "rerun"):
        _check_rows_are_judged_alone(component, recording.calls)
    component.call("close")
    _repeat(component, recording.calls, "it was used for a second run. Reset all state in setup()")
    component.call("close")


def _check_resumable(recording: Recording) -> None:
    calls, starts = recording.calls, recording.main_calls()
    if len(starts) < 2:
        return
    # The engine saves between steps, where the next call is the main hook.
    first, middle = starts[0], starts[len(starts) // 2]
    before, after = recording.fresh(), recording.fresh()
    for component, end in ((before, middle), (after, first)):
        for call in calls[:end]:
            call.repeat(component)
    if before.has("save_state"):
        after.call("load_state", state=before.stored_state())
        if not same(before.state(), after.state()):
            raise recording.component.fault("does not save the state that it has just loaded.")
    before.call("close")
    advice = "Keep all that it learns in save_state() and load_state()"
    _repeat(after, calls[middle:], f"the run was resumed. {advice}")
    after.call("close")


def _repeat(component: Intercepted, calls: Iterable[Call], when: str) -> None:
    for call in calls:
        if not same(call.result, call.repeat(component)):
            raise component.fault(f"gave another result from {call.hook}() when {when}.")


def _check_rows_are_judged_alone(component: Intercepted, calls: list[Call]) -> None:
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
    if isinstance(value, bool):
        return value
    if isinstance(value, Mapping):
        return {n: each[row : row + 1] for n, each in value.items() if isinstance(each, np.ndarray)}
    return None if value is None else value[row : row + 1]
