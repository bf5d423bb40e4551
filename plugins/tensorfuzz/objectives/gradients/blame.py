"""Finds the operation whose gradient is wrong.

Each result on the way is checked as the outputs were, with the gradient that really comes back to
it. The error then first shows at the operation that makes it.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from tensorfuzz import Diagnosis
from tensorfuzz.objectives.gradients.differences import Points
from tensorfuzz.objectives.gradients.proof import Mismatch
from tensorfuzz.sdk.inspection import Recorded

STOPPED, JUMP = "stopped", "jump"
_LEAST_SHARE = 0.1
_IF_MEANT = "If that is meant, set objectives.gradient_check.allow_stops = true."
_WORDS = {
    "custom": (
        "The backward pass that was written for this function is not the derivative of its "
        "forward pass: {}.",
        "Check it for incoming gradients that differ by element and by row, and at this input.",
    ),
    "stop": ("The gradient is stopped by {}. The result still depends on that value.", _IF_MEANT),
    "escape": (
        "The gradient is stopped by {}. The values leave the framework there, and the result "
        "still depends on them.",
        _IF_MEANT,
    ),
    "branch": (
        "A branch is taken at exactly this value and at none beside it, by {}. That branch has "
        "the right value and the wrong gradient.",
        "Treat the special value with a formula that has the right slope too, or write a custom "
        "gradient.",
    ),
    "kink": (
        "The function is smooth here, but it is made of pieces whose kinks cancel. Their "
        "gradients at the kink do not add up, starting with {}.",
        "Use a formula with no kink, or pieces that agree on which side the point belongs to.",
    ),
    "nonfinite": (
        "The function is smooth here, but its gradient stops being finite in {}.",
        "Keep that operation's argument away from its edge, even in a branch that is not taken.",
    ),
    "operation": ("The gradient first goes wrong in {}.", None),
}


def blame(point: Points, found: Mismatch) -> Diagnosis:
    passes = _Passes(point, found)
    culprit = passes.culprit() if np.isfinite(found.gradient) else passes.first_not_finite()
    if not culprit:
        return Diagnosis(kind="defect", cause="No one operation was found to be at fault.")
    why, result = culprit
    if why == "operation" and passes.rounds(result):
        return Diagnosis(kind=JUMP)
    place, (cause, advice) = result.place(), _WORDS[why]
    return Diagnosis(
        group=place.name,
        kind=STOPPED if why in ("stop", "escape") else "defect",
        culprits=(place.name,),
        cause=cause.format(place.account),
        advice=advice,
    )


class _Passes:
    """The model at the point, and a step to either side."""

    def __init__(self, point: Points, found: Mismatch) -> None:
        self._point, self._found, only = point, found, np.zeros(1, int)
        passes, self._width = [], 0.0
        for step in (0, -found.step, found.step):
            row, taken = point.stepped(found.name, only, only + found.element, np.array([step]))
            record = point.function.record(row, point.rows, point.layout, point.incoming)
            passes.append(_by_key(record))
            self._width += abs(taken[0])
        here, left, right = passes
        self._all = list(here.values())
        self._results = [
            (each, left[key].value, right[key].value)
            for key, each in here.items()
            if all(key in side and side[key].value.shape == each.value.shape for side in passes)
        ]

    def culprit(self) -> tuple[str, Recorded] | None:
        special = [each for each in self._results if each[0].role in ("custom", "stop")]
        shares = [abs(self._share(*each)) for each in special]
        for (result, _, _), share in zip(special, shares, strict=True):
            if share >= max(_LEAST_SHARE, max(shares) / 2):
                return result.role, result
        for result, left, right in self._results:
            is_test = self._found.is_isolated and result.value.dtype == bool
            if is_test and ((left == right) & (left != result.value)).any():
                return "branch", result
        for result, left, right in self._results:
            if result.role == "escape" and not np.array_equal(left, right):
                return "escape", result
        why, partly = "kink" if self._found.is_isolated else "operation", None
        for each in self._results:
            if abs((share := self._share(*each)) - 1) < _LEAST_SHARE:
                return why, each[0]
            if share > _LEAST_SHARE:  # A later operation may yet cancel such a share.
                partly = partly or (why, each[0])
        return partly

    def rounds(self, result: Recorded) -> bool:
        """The stairs of `floor` look like a slope where they are as fine as the inputs' digits."""
        return not (result.value % 1).any() and self._pulled(result) == 0

    def first_not_finite(self) -> tuple[str, Recorded] | None:
        for result in self._all:
            is_sound = result.incoming is not None and np.isfinite(result.incoming).all()
            if is_sound and not np.isfinite(self._pulled(result)):
                return "custom" if result.role == "custom" else "nonfinite", result
        return None

    def _share(self, result: Recorded, left: np.ndarray, right: np.ndarray) -> float:
        """Return how much of the whole error has been made when this result is reached."""
        if result.incoming is None or result.value.dtype.kind != "f":
            return 0
        changes = np.where(left == right, 0, right.astype(float) - left)
        slope = np.where(result.incoming == 0, 0, result.incoming * changes).sum() / self._width
        share = (slope - self._pulled(result)) / (self._found.slope - self._found.gradient)
        return float(np.nan_to_num(share, posinf=0, neginf=0))

    def _pulled(self, result: Recorded) -> float:
        if (slopes := result.pull().get(self._found.name)) is None:
            return 0
        return float(self._point.function.own_slopes(slopes, 1)[0, self._found.element])


def _by_key(results: Iterable[Recorded]) -> dict[tuple[object, int], Recorded]:
    visits, keyed = Counter[object](), {}
    for each in results:
        visits[each.key] += 1
        keyed[each.key, visits[each.key]] = each
    return keyed
