"""The ways to compare one output of a model with the same output of its reference."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from rapidfuzz.distance import Prefix

from tensorfuzz import Array
from tensorfuzz._outputs import flat
from tensorfuzz.metrics.classes import Scores, as_classes, as_logits
from tensorfuzz.metrics.gaps import gaps


class Difference(NamedTuple):
    """Each is `(n,)`, but closeness may have several signals."""

    failed: Array
    closeness: Array | None
    severity: Array


class Agreement(Protocol):
    @property
    def criterion(self) -> str: ...

    def compare(self, model: Array, reference: Array) -> Difference: ...

    def detail(self, model: Array, reference: Array) -> str:
        """Describe a failing batch of one row."""


@dataclass(frozen=True)
class Labels:
    """The top class along the last axis, which is the first of any that tie."""

    scores: Scores
    reference_scores: Scores
    classes: int

    @property
    def criterion(self) -> str:
        return f"by label (read as {self.reference_scores})"

    def compare(self, model: Array, reference: Array) -> Difference:
        count, (ours, theirs) = len(model), self._by_place(model, reference)
        flipped = _top(ours) != _top(theirs)
        # Probabilities flatten out far from a flip, and their logarithms do not.
        gap = _margin(as_logits(_by_class(reference), self.reference_scores))
        return Difference(
            failed=np.asarray(flipped.reshape(count, -1).any(axis=1)),
            closeness=-np.arcsinh(gap.reshape(count, -1).min(axis=1) * 100),
            severity=np.where(flipped, _margin(theirs), 0).reshape(count, -1).max(axis=1),
        )

    def detail(self, model: Array, reference: Array) -> str:
        ours, theirs = self._by_place(model, reference)
        at = np.where(_top(ours) != _top(theirs), _margin(theirs), -1).argmax()
        said, right = (top if (top := _top(each)[at]) >= 0 else "NaN" for each in (ours, theirs))
        sides = {"model": ours, "reference": theirs}
        tied = " and the ".join(side for side, each in sides.items() if _margin(each)[at] == 0)
        return (
            (f"at position {at}, " if len(ours) > 1 else "")
            + f"the model says {said}; the reference says {right}, by {_margin(theirs)[at]:.3g}"
            + (f" (an exact tie in the {tied})" if tied else "")
        )

    def _by_place(self, model: Array, reference: Array) -> tuple[Array, Array]:
        return (
            as_classes(_by_class(model), self.scores),
            as_classes(_by_class(reference), self.reference_scores),
        )


def _by_class(scores: Array) -> Array:
    return scores.reshape(-1, next((side for side in scores.shape[:0:-1] if side != 1), 1))


def _top(scores: Array) -> Array:
    return np.where(np.isnan(scores).any(axis=1), -1, scores.argmax(axis=1))


def _margin(scores: Array) -> Array:
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    return np.asarray(first - second)


@dataclass(frozen=True, eq=False)
class Values:
    """Every element, within a tolerance. NaN agrees with NaN, and an infinity with itself."""

    atol: Array | float
    """One for all, or one for each element. The latter grow with a row that outgrows the seeds."""
    rtol: float
    whole: bool = False
    """Two whole numbers must be equal."""

    @property
    def criterion(self) -> str:
        low, high = (f"{end:.3g}" for end in (np.min(self.atol), np.max(self.atol)))
        atol = low if low == high else f"{low} to {high} by element"
        return "exactly" if self.whole else f"by value (atol {atol}, rtol {self.rtol:.3g})"

    def compare(self, model: Array, reference: Array) -> Difference:
        gap, allowed = self._gaps(model, reference)
        beyond = gap > allowed
        return Difference(
            failed=np.asarray(beyond.any(axis=1)),
            closeness=np.log(np.where(gap > 0, gap / allowed, 0).max(axis=1)),
            severity=np.where(beyond, gap, 0).max(axis=1),
        )

    def detail(self, model: Array, reference: Array) -> str:
        gap, allowed = (each[0] for each in self._gaps(model, reference))
        at = np.where(gap > allowed, gap, 0).argmax()
        return (
            f"{(gap > allowed).sum():,} of {gap.size:,} values differ; at element {at} the model "
            f"gives {model.flat[at].item():.7g} and the reference {reference.flat[at].item():.7g}"
        )

    def _atol_for(self, shape: tuple[int, ...]) -> Array | float:
        """Along an axis whose size is not the seeds', all elements share the median."""
        if not isinstance(atol := self.atol, np.ndarray) or (
            atol.ndim == 1 and atol.size == np.prod(shape)
        ):
            return atol
        if atol.ndim != len(shape):
            return np.full(int(np.prod(shape)), np.median(atol))
        resized = tuple(axis for axis, size in enumerate(shape) if size != atol.shape[axis])
        pooled = np.median(atol, resized, keepdims=True) if resized else atol
        return np.broadcast_to(pooled, shape).ravel()

    def _gaps(self, model: Array, reference: Array) -> tuple[Array, Array]:
        ours, theirs = (flat(x).astype(np.result_type(x, np.float64)) for x in (model, reference))
        gap = gaps(ours, theirs)
        allowed, atol = (
            self.rtol * np.nan_to_num(np.abs(theirs), copy=False, posinf=0),
            self._atol_for(reference.shape[1:]),
        )
        if np.ndim(atol) and self.rtol:
            # By the median element, which no single large one can move.
            middle = (allowed.shape[1] - 1) // 2
            growth = np.partition(allowed / atol, middle, axis=1)[:, middle : middle + 1]
            atol = atol * np.maximum(growth, 1)
        allowed += atol
        if self.whole:  # Past 2**53, different integers may be the same float.
            are_whole = (ours == np.rint(ours)) & (theirs == np.rint(theirs))
            differ = are_whole & (flat(model) != flat(reference))
            gap, allowed = np.where(differ, np.maximum(gap, 1), gap), allowed * ~are_whole
        return gap, allowed


@dataclass(frozen=True, eq=False)
class Choice:
    """The top class, and the scores too: halved logits have all the same labels."""

    labels: Labels
    values: Values
    exact: bool
    """The scores agreed on the seeds, so they are held to rounding, and the search pushes them."""
    shifted: bool
    """One side holds log-probabilities, which are logits less a constant for each row."""

    @property
    def criterion(self) -> str:
        return f"{self.labels.criterion} and {self.values.criterion}"

    def compare(self, model: Array, reference: Array) -> Difference:
        flips, values = (
            self.labels.compare(model, reference),
            self.values.compare(*self.alike(model, reference)),
        )
        closeness = np.column_stack([each.closeness for each in (flips, values)[: 1 + self.exact]])  # type: ignore[misc]
        return Difference(
            flips.failed | values.failed, closeness, np.maximum(flips.severity, values.severity)
        )

    def detail(self, model: Array, reference: Array) -> str:
        pairs = ((self.labels, (model, reference)), (self.values, self.alike(model, reference)))
        return ", and ".join(
            way.detail(*pair) for way, pair in pairs if way.compare(*pair).failed[0]
        )

    def alike(self, model: Array, reference: Array) -> tuple[Array, Array]:
        """Return both sides' scores in the same terms."""
        kinds = (self.labels.scores, self.labels.reference_scores)
        if kinds[0] == kinds[1] and not self.shifted:
            return model, reference
        logits = [
            as_logits(each, kind) for each, kind in zip((model, reference), kinds, strict=True)
        ]
        ours, theirs = (each - np.logaddexp.reduce(each, axis=1, keepdims=True) for each in logits)
        return (ours, theirs) if kinds[0] == kinds[1] else (np.exp(ours), np.exp(theirs))


@dataclass(frozen=True)
class Text:
    """Every character. A text that parts from the reference's sooner is more severe."""

    criterion = "as text"

    def compare(self, model: Array, reference: Array) -> Difference:
        pairs = zip(model.ravel().tolist(), reference.ravel().tolist(), strict=True)
        lost = [Prefix.normalized_distance(*pair) for pair in pairs]
        differs = flat(model) != flat(reference)
        severity = np.where(differs, np.reshape(lost, differs.shape), 0).max(axis=1)
        return Difference(differs.any(axis=1), None, severity)

    def detail(self, model: Array, reference: Array) -> str:
        at = (model.ravel() != reference.ravel()).argmax()
        ours, theirs = str(model.flat[at]), str(reference.flat[at])
        shared = Prefix.similarity(ours, theirs)
        return (
            f"after {shared} characters the model says {ours[shared:][:40]!r} "
            f"and the reference {theirs[shared:][:40]!r}"
        )
