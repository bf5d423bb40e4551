"""Decides in which iterations the insides of the models are watched.

Watching takes a second pass, which doubles the time of a large model. So there it backs off, but
only once it has stalled. Until then the search is just that of a small model.
"""

from collections.abc import Mapping

import numpy as np

from tensorfuzz import Array, Arrays, Risk

_LONGEST_PAUSE = 15  # Iterations. Some are always watched, since luck may yet open a branch.
_FIRST_MUTANTS = 128  # Enough for most mutators to have had a turn.
# A risk has come nearer when it gains this share of the distance behind it, or of that ahead.
# The first lets a climb start slowly, and the second lets it end slowly.
_GAIN = 0.1
_ROUNDING = 1e-5  # A smaller share of the headroom may be only float32's noise.


class TraceBackoff:
    def __init__(self, seed_risks: Mapping[str, Risk], may_pause: bool) -> None:
        self._longest_pause = _LONGEST_PAUSE if may_pause else 0
        self._pause = self._due = 0
        self._watch_until = float(_FIRST_MUTANTS)
        """A count of mutants."""
        self._start = self._marks = _least(seed_risks)
        """Each risk's headroom on the seeds, and when it last came nearer."""

    def is_due(self, iteration: int) -> bool:
        return iteration >= self._due

    def follow(self, mutants: int, risks: Mapping[str, Risk], took_new_branch: bool) -> None:
        """Take in what a watched iteration saw.

        A gain earns as many mutants again as there have been. It earns more the less headroom is
        left, since at the very edge it is rounding that decides, and that takes many tries.
        """
        least, marks = _least(risks), self._marks
        with np.errstate(all="ignore"):  # Headroom is infinite where no row has come.
            needed = np.fmax(_GAIN * np.fmin(self._start - marks, marks), _ROUNDING * marks)
            is_nearer = marks - least >= needed
            nearness = (self._start / least)[is_nearer].max(initial=1)
        self._marks = np.where(is_nearer, least, marks)
        if took_new_branch or is_nearer.any():
            earned = max(2 * mutants, _FIRST_MUTANTS) * float(nearness)
            self._watch_until = max(self._watch_until, earned)

    def schedule(self, iteration: int, mutants: int, is_needed: bool) -> None:
        """Choose the next iteration to watch after this one."""
        has_stalled = not is_needed and mutants >= self._watch_until
        self._pause = min(2 * self._pause + 1, self._longest_pause) if has_stalled else 0
        self._due = iteration + 1 + self._pause

    def save_state(self) -> Arrays:
        return {
            "pause": np.array(self._pause),
            "due": np.array(self._due),
            "watch_until": np.array(self._watch_until),
            "marks": self._marks,
        }

    def load_state(self, state: Arrays) -> None:
        self._pause, self._due = int(state["pause"]), int(state["due"])
        self._watch_until, self._marks = float(state["watch_until"]), state["marks"]


def _least(risks: Mapping[str, Risk]) -> Array:
    return np.array([risk.headroom.min() for risk in risks.values()], float)
