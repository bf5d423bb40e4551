"""Passes events to the reporters. A reporter's fault must not cost the run its findings."""

import warnings

from tensorfuzz_core.component import Component
from tensorfuzz_core.errors import TensorFuzzError
from tensorfuzz_core.results import Plan


class Reporting:
    def __init__(self, reporters: list[Component]) -> None:
        self._reporters = list(reporters)
        self._started = False
        self.notes: list[str] = []

    def start(self, plan: Plan) -> None:
        early, self._started = list(self.notes), True
        self.send("on_start", plan=plan)
        for text in early:
            self.send("on_note", text=text)

    def note(self, text: str) -> None:
        """Record a note and pass it on, once however often it is made."""
        if text not in self.notes:
            self.notes.append(text)
            if self._started:
                self.send("on_note", text=text)

    def send(self, hook: str, **arguments: object) -> None:
        for reporter in list(self._reporters):
            try:
                reporter.call(hook, **arguments)
            except TensorFuzzError as error:
                self._reporters.remove(reporter)
                text = f"{error} It is switched off for the rest of the run."
                self.notes.append(text)
                warnings.warn(text, RuntimeWarning, stacklevel=1)
