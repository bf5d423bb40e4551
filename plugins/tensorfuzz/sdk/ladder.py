"""What a back end stops watching when its taps or its gradients fail."""

from collections.abc import Callable

import numpy as np

from tensorfuzz import Arrays, Risk, Trace
from tensorfuzz.sdk.batching import row_count

_RISKS = frozenset({"risks"})
_LONGEST_REASON = 200


class Ladder:
    """Taps and gradients only steer the search, so a fault in them must neither stop a run nor
    pass for a crash of the model. Decisions are given up first, because their taps ask the most of
    a framework, and then risky operations. Gradients are given up when they fail themselves.
    The user is told of each loss.
    """

    def __init__(self, note: Callable[[str], None], enabled: bool = True) -> None:
        """Without `enabled` nothing is watched, but gradients are still taken."""
        self._note = note
        self.has_decisions = self.has_risks = enabled
        self.has_gradients: bool | None = None
        """None until they are first asked for."""
        self.watched = frozenset[str]()
        """All that has been watched so far, and has not been given up since."""
        self._measures: dict[str, str] = {}

    def allowed(self, watch: frozenset[str]) -> frozenset[str]:
        """Return the part of `watch` that has not been given up."""
        if self.has_decisions:
            return watch
        return watch & _RISKS if self.has_risks else frozenset()

    def trace(
        self,
        inputs: Arrays,
        watch: frozenset[str],
        tapped: Callable[[frozenset[str]], Trace],
        predict: Callable[[], Arrays],
    ) -> Trace:
        """Return what `tapped` gives for as much of `watch` as it can manage.

        `predict` runs the same rows with no taps. What that raises is the model's own error, and
        comes through.
        """
        trace = self._first_that_works(watch, tapped, predict)
        if "risks" not in watch:
            return trace
        if not self._measures:
            self._measures = {name: risk.measure for name, risk in trace.risks.items()}
        if list(self._measures) == list(trace.risks):
            return trace
        # The engine needs the same risks from every call, so a lost one is far from its edge.
        count = row_count(inputs)
        lost = {
            name: Risk(headroom=np.full(count, np.inf), reached=np.zeros(count, bool), measure=how)
            for name, how in self._measures.items()
        }
        risks = {name: trace.risks.get(name, far) for name, far in lost.items()}
        return Trace(trace.outputs, risks, trace.decisions)

    def gradient(self, differentiate: Callable[[], Arrays | None]) -> Arrays | None:
        """Return what `differentiate` gives. Once it raises or gives nothing, return None."""
        if self.has_gradients is False:
            return None
        try:
            slopes = differentiate()
        except Exception as error:
            self._note_loss("gradients", error)
            slopes = None
        self.has_gradients = bool(slopes)
        return slopes or None

    def give_up(self, watch: frozenset[str], error: Exception) -> None:
        """Go down one rung, because watching `watch` raised this error."""
        if self.has_decisions:
            self.has_decisions = False
            if watch - _RISKS:
                self._note_loss("decisions", error)
        else:
            self.has_risks = False
            self._note_loss("risky operations", error)
        self.watched = self.allowed(self.watched)

    def _first_that_works(
        self,
        watch: frozenset[str],
        tapped: Callable[[frozenset[str]], Trace],
        predict: Callable[[], Arrays],
    ) -> Trace:
        while watch := self.allowed(watch):
            try:
                trace = tapped(watch)
            except Exception as error:
                failure = error
            else:
                self.watched |= watch
                return trace
            outputs = predict()
            if watch == _RISKS and "risks" in self.watched:
                # These taps have worked on other rows, so they are tried again on the next batch.
                kind = type(failure).__name__
                self._note(f"On some rows, risky operations cannot be watched ({kind}).")
                return Trace(outputs, {})
            self.give_up(watch, failure)
        return Trace(predict(), {})

    def _note_loss(self, what: str, error: Exception) -> None:
        reason = " ".join(str(error).split())
        if len(reason) > _LONGEST_REASON:  # Some frameworks give the cause first, and some last.
            half = _LONGEST_REASON // 2
            reason = f"{reason[:half]} ... {reason[-half:]}"
        self._note(f"The search goes on without {what} ({type(error).__name__}: {reason}).")
