"""Tells whether a random model's result for one row has another mean in one batch than in another.

The element that moved most in a few draws is tested on fresh ones, so luck in picking it among
thousands counts for nothing.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.shifts import Result, Shifts


class MeanShift:
    def __init__(
        self, shifts: Shifts, tested: Callable[[], Result], control: Callable[[], Result]
    ) -> None:
        self._shifts, self._calls = shifts, (tested, control)
        self.never_repeats = False
        """No output has a mean, or a value that comes up more often than others."""

    def change(self) -> str | None:
        first, *later = thresholds.DRAWS
        if not (draws := self._draw(first)) or not (picked := self._pick(*draws)):
            return None
        for count, margin in zip(later, thresholds.STANDARD_ERRORS, strict=True):
            if not (draws := self._draw(count)):
                return None
            ours, usual = (np.array([*map(picked.read, each)], float) for each in draws)
            noise = np.sqrt((ours.var(ddof=1) + usual.var(ddof=1)) / count)
            least = self._shifts.least_large(picked.name)
            if not abs(ours.mean() - usual.mean()) > max(margin * noise, least):
                return None
        return picked.account(ours.mean(), usual.mean())

    def _draw(self, count: int) -> tuple[list[Arrays], list[Arrays]] | None:
        """A model that raises at random is the objective `crash`'s to report."""
        ours, usual = ([call() for _ in range(count)] for call in self._calls)
        ran = [[e for e in each if not isinstance(e, BaseException)] for each in (ours, usual)]
        return (ran[0], ran[1]) if len(ran[0]) == len(ran[1]) == count else None

    def _pick(self, ours: list[Arrays], usual: list[Arrays]) -> "_Element | None":
        best, most = None, 0.0
        names = [n for n in self._shifts.names if len({e[n].shape for e in (*ours, *usual)}) == 1]
        for name in (each for each in names if usual[0][each].size):
            one, other = (np.array([e[name].ravel() for e in side]) for side in (ours, usual))
            if one.dtype.kind == "f":
                # With two draws an element's own spread is mostly luck, so the usual one joins it.
                spread = np.nan_to_num(one.std(axis=0) + other.std(axis=0))
                shift = np.nan_to_num(np.abs(one.mean(axis=0) - other.mean(axis=0)), posinf=0)
                scores = np.nan_to_num(shift / (spread + spread.mean()))
            else:
                scores = (other == other[0]).all(axis=0) * (one != other[0]).mean(axis=0)
            if scores.max() > most:
                at, most = int(scores.argmax()), float(scores.max())
                best = _Element(name, at, None if one.dtype.kind == "f" else other[0, at])
        if best is None and not any(usual[0][name].dtype.kind == "f" for name in names):
            self.never_repeats = self._has_no_usual_value(usual)
        return best

    def _has_no_usual_value(self, usual: list[Arrays]) -> bool:
        def seen(draws: list[Arrays]) -> Counter[str]:
            return Counter(repr([each[n].tolist() for n in self._shifts.names]) for each in draws)

        if len(seen(usual)) == 1 or not (draws := self._draw(thresholds.DRAWS[-1] // 2)):
            return False
        return max(seen(draws[1]).values()) == 1


class _Element:
    """One element of an output. A label or a text is read as whether it is the usual one."""

    def __init__(self, name: str, at: int, usual: object) -> None:
        self.name, self._at, self._usual = name, at, usual

    def read(self, outputs: Arrays) -> float:
        values: Array = outputs[self.name].ravel()
        if self._at >= len(values):
            return np.nan
        return float(values[self._at] if self._usual is None else values[self._at] == self._usual)

    def account(self, ours: float, usual: float) -> str:
        place = f"element {self._at} of {self.name!r}"
        if self._usual is None:
            return f"{place} has a mean of {ours:.4g} instead of {usual:.4g}"
        return f"{place} has its usual value in {ours:.0%} of the calls instead of {usual:.0%}"
