"""Passes events to the reporters. A reporter's fault must not cost the run its findings."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorfuzz_core.host.component import Component
from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.errors import ConfigError, TensorFuzzError, printable, summarize
from tensorfuzz_core.spec.results import Plan


def switched_off(error: Exception) -> str:
    text = f"{str(error).rstrip('.')}. It is switched off for the rest of the run."
    warnings.warn(printable(text), RuntimeWarning, stacklevel=1)
    return text


class Reporter(Component):
    """Its first fault, in any hook, switches it off. Only a refusal in `setup` stops the run."""

    problem: str | None = None

    def call(self, hook: str, **arguments: object) -> Any:
        try:
            return None if self.problem and hook != "close" else super().call(hook, **arguments)
        except TensorFuzzError as error:
            if hook == "setup" and isinstance(error, ConfigError):
                raise
            self.problem = self.problem or switched_off(error)
        return None

    def state(self) -> Arrays:
        try:
            return super().state()
        except TensorFuzzError as error:
            self.problem = self.problem or switched_off(error)
        return {}


@dataclass(frozen=True)
class Loading:
    """The time until a run starts. Reporters hear when it begins, and of an error that ends it."""

    reporters: list[Component]
    task: str
    run_dir: Path | None

    def __enter__(self) -> None:
        self._send(None)  # At once, since a model may take the process with it as it loads.

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.failed(error)

    def failed(self, error: BaseException) -> None:
        self._send(str(error) if isinstance(error, TensorFuzzError) else summarize(error))

    def _send(self, error: str | None) -> None:
        for reporter in self.reporters:
            reporter.call("on_loading", task=self.task, run_dir=self.run_dir, error=error)


class Reporting:
    def __init__(self, reporters: list[Component], problems: list[str]) -> None:
        """`problems` are those of reporters that could not even be loaded."""
        self._reporters, self._problems = reporters, problems
        self._started = False
        self._notes: list[str] = []

    @property
    def notes(self) -> list[str]:
        later = [r.problem for r in self._reporters if isinstance(r, Reporter) and r.problem]
        return list(dict.fromkeys([*self._notes, *self._problems, *later]))

    def start(self, plan: Plan) -> None:
        early, self._started = list(self._notes), True
        self.send("on_start", plan=plan)
        for text in early:
            self.send("on_note", text=text)

    def note(self, text: str) -> None:
        """Record a note and pass it on, once however often it is made."""
        if text not in self._notes:
            self._notes.append(text)
            if self._started:
                self.send("on_note", text=text)

    def progress(self, task: str, share: float) -> None:
        self.send("on_preparing", task=task, share=share)

    def send(self, hook: str, **arguments: object) -> None:
        for reporter in self._reporters:
            reporter.call(hook, **arguments)
