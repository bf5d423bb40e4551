"""Compares a detector's results as sets, in which order means nothing."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.detection_layout import DetectionLayout
from tensorfuzz.metrics.gaps import gaps


class Match(NamedTuple):
    """The two sides of one row. Each output is a table, with a line for each detection."""

    ours: Arrays
    theirs: Arrays
    pairs: tuple[Array, Array]
    """Positions in each, of the detections that are the same object."""
    extra: Array
    missing: Array


@dataclass(frozen=True, eq=False)
class Detections:
    """A float's error is its gap over `floor + share * |reference|`. Another label's is 1."""

    layout: DetectionLayout
    floors: Mapping[str, Array]
    share: float

    @classmethod
    def by_usual_size(cls, layout: DetectionLayout) -> "Detections":
        return cls(layout, {name: size / 2 for name, size in layout.sizes.items()}, 1 / 2)

    def errors(self, ours: Arrays, theirs: Arrays, by_score: bool = False) -> dict[str, Array]:
        """Return each output's worst error in each row. A detection without a partner counts as 1.

        `by_score` counts it by its score instead, as rounding takes weak ones over the threshold.
        """
        count = len(theirs[self.layout.boxes])
        found = {name: np.zeros(count) for name in self.layout.names}
        for at in self._out_of_step(ours, theirs, found, by_score):
            if (match := self.match(ours, theirs, at, by_score)) is None:
                errors = dict.fromkeys(found, np.inf)
            else:
                errors = self._errors_of(match, by_score)
            for name, error in errors.items():
                found[name][at] = error
        return found

    def worst(self, ours: Arrays, theirs: Arrays) -> Array:
        return np.asarray(np.max([*self.errors(ours, theirs).values()], axis=0))

    def largest_gaps(self, ours: Arrays, theirs: Arrays) -> dict[str, Array]:
        """Like `errors`, in the outputs' own units, and only for detections with a partner."""
        plain = Detections(self.layout, dict.fromkeys(self.floors, np.ones(1)), 0)
        rows = range(len(theirs[self.layout.boxes]))
        matches = (self.match(ours, theirs, at, by_score=True) for at in rows)
        errors = [plain._paired_errors(match) if match else {} for match in matches]
        return {n: np.array([np.max(e.get(n, 0)) for e in errors]) for n in self.layout.names}

    def accepts(self, match: Match) -> bool:
        """Tell whether every detection has a partner, with its label and with errors up to 1."""
        return not (len(match.extra) or len(match.missing)) and all(
            errors.max() <= (1 if match.theirs[name].dtype.kind == "f" else 0)
            for name, errors in self._paired_errors(match).items()
        )

    def beyond(self, fails: Callable[[Array, Array], Array], ours: Arrays, theirs: Arrays) -> Array:
        """Return a mask of the rows that lose a sure detection, or in which a pair fails a test."""

        def is_beyond(match: Match | None) -> bool:
            if match is None or self._lost(match, by_score=True) > thresholds.LARGE_ERROR:
                return True
            said, right = match.pairs
            floats = [n for n, each in match.theirs.items() if each.dtype.kind == "f" and len(said)]
            return any(fails(match.ours[n][said], match.theirs[n][right]).any() for n in floats)

        rows = range(len(theirs[self.layout.boxes]))
        return np.array([is_beyond(self.match(ours, theirs, at, by_score=True)) for at in rows])

    def match(self, ours: Arrays, theirs: Arrays, at: int, by_score: bool = False) -> Match | None:
        """Return None if the outputs do not hold one line for each detection."""
        said, right = (self.layout.tables({n: c[at] for n, c in e.items()}) for e in (ours, theirs))
        if said is None or right is None:
            return None
        counts = [len(each[self.layout.boxes]) for each in (said, right)]
        if all(counts) and any(said[n].shape[1] != right[n].shape[1] for n in said):
            return None
        costs = np.zeros(counts)
        for name in self.layout.identifying if all(counts) else ():
            costs = np.maximum(costs, self._error(name, said[name][:, None], right[name][None]))
        # Two detections are one object only if that is a smaller error than to have lost both.
        lost = [self._loss(each, by_score) for each in (said, right)]
        costs[costs > np.maximum(np.maximum.outer(*lost), thresholds.SAME_DETECTION)] = np.inf
        pairs = _nearest_first(costs)
        extra, missing = map(np.setdiff1d, map(np.arange, counts), pairs)
        match = Match(said, right, pairs, extra, missing)
        return self._without_ties(match)

    def account(self, ours: Arrays, theirs: Arrays) -> str:
        """Describe the worst difference in a batch of one row."""
        if (match := self.match(ours, theirs, 0)) is None:
            shapes = [{n: each[n].shape[1:] for n in self.layout.names} for each in (ours, theirs)]
            return f"the detections have the shapes {shapes[0]} instead of {shapes[1]}"
        counts = [len(each[self.layout.boxes]) for each in (match.ours, match.theirs)]
        for side, lone, verb in (
            (match.theirs, match.missing, "lacks"),
            (match.ours, match.extra, "adds"),
        ):
            if len(lone):
                best = lone[self.layout.scores(side)[lone].argmax()]
                return (
                    f"the model {verb} the detection {self._shown(side, best)}; it has "
                    f"{counts[0]:,} and the reference {counts[1]:,}"
                )
        if not len(match.pairs[0]):
            return "neither model has a detection"
        at = np.max([*self._paired_errors(match).values()], axis=0).argmax()
        said, right = map(self._shown, (match.ours, match.theirs), (p[at] for p in match.pairs))
        return f"a detection is {said} instead of {right}"

    def _out_of_step(
        self, ours: Arrays, theirs: Arrays, found: Arrays, by_score: bool
    ) -> Iterator[int]:
        """Yield the rows that need matching. Most agree as they stand, and are filled in."""
        count = len(theirs[self.layout.boxes])
        if any(ours[n].shape != theirs[n].shape or theirs[n].dtype == object for n in found) or any(
            ours[name].dtype == object for name in found
        ):
            yield from range(count)
            return
        for name in (each for each in found if theirs[each].size):
            width = self.floors[name].size
            said, right = (each[name].reshape(count, -1, width) for each in (ours, theirs))
            found[name][:] = self._error(name, said, right).max(axis=1)
        near = thresholds.SAME_DETECTION if by_score else thresholds.RTOLS["float32"]
        yield from np.flatnonzero(np.max([*found.values()], axis=0) > near).tolist()

    def _error(self, name: str, ours: Array, theirs: Array) -> Array:
        """The last axis holds one detection's values."""
        if theirs.dtype.kind not in "fc":
            return np.asarray((ours != theirs).any(axis=-1), float)
        unit = self.floors[name] + self.share * np.nan_to_num(np.abs(theirs), posinf=0)
        apart = gaps(ours, theirs)
        return np.asarray(np.where(apart > 0, apart / unit, 0).max(axis=-1, initial=0))

    def _paired_errors(self, match: Match) -> dict[str, Array]:
        said, right = match.pairs
        return {
            name: self._error(name, match.ours[name][said], match.theirs[name][right])
            for name in (self.layout.names if len(said) else ())
        }

    def _errors_of(self, match: Match, by_score: bool) -> dict[str, float]:
        errors = dict.fromkeys(self.layout.names, 0.0)
        errors |= {name: float(each.max()) for name, each in self._paired_errors(match).items()}
        errors[self.layout.boxes] = max(errors[self.layout.boxes], self._lost(match, by_score))
        return errors

    def _lost(self, match: Match, by_score: bool) -> float:
        sides = ((match.ours, match.extra), (match.theirs, match.missing))
        return float(max(self._loss(side, by_score)[lone].max(initial=0) for side, lone in sides))

    def _loss(self, side: Arrays, by_score: bool) -> Array:
        """Return what it costs to be without each detection."""
        if not (by_score and self.layout.score):
            return np.ones(len(side[self.layout.boxes]))
        above = (self.layout.scores(side) - self.layout.weak) / self.layout.score_range
        return np.asarray(np.nan_to_num(above, nan=1).clip(0, 1))

    def _without_ties(self, match: Match) -> Match:
        """Where several have the lowest score, a limit on their number may keep any of them."""
        said, right = map(self.layout.scores, (match.ours, match.theirs))
        if not (self.layout.score and len(said) == len(right) == self.layout.limit):
            return match
        slack = thresholds.TIED_SCORES * self.layout.score_range
        ours, theirs = (np.abs(each - right.min()) <= slack for each in (said, right))
        if not ours.sum() == theirs.sum() > 1:
            return match
        kept = ~(ours[match.pairs[0]] & theirs[match.pairs[1]])
        return match._replace(
            pairs=(match.pairs[0][kept], match.pairs[1][kept]),
            extra=match.extra[~ours[match.extra]],
            missing=match.missing[~theirs[match.missing]],
        )

    def _shown(self, side: Arrays, at: int) -> str:
        def text(values: Array) -> str:
            items = [f"{v:.5g}" if isinstance(v, float) else repr(v) for v in values.tolist()]
            return items[0] if len(items) == 1 else f"[{', '.join(items)}]"

        return f"({', '.join(f'{n} {text(side[n][at])}' for n in self.layout.identifying)})"


def _nearest_first(costs: Array) -> tuple[Array, Array]:
    """Pair rows with columns, each at most once, and never at an infinite cost."""
    rows, columns = list[int](), list[int]()
    costs = costs.copy()
    while np.isfinite(costs).any():
        nearest = costs.argmin(axis=1)
        every = np.arange(len(costs))
        is_mutual = (costs.argmin(axis=0)[nearest] == every) & np.isfinite(costs[every, nearest])
        rows += every[is_mutual].tolist()
        columns += nearest[is_mutual].tolist()
        costs[is_mutual], costs[:, nearest[is_mutual]] = np.inf, np.inf
    return np.array(rows, int), np.array(columns, int)
