"""Normalised errors: how far one result is from another, as a share of the source's usual size."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Literal

import numpy as np

from tensorfuzz import Array, Arrays, Context
from tensorfuzz._outputs import flat, sides
from tensorfuzz.metrics import choosing, thresholds, tolerances
from tensorfuzz.metrics.classes import Scores, as_logits, detect_scores
from tensorfuzz.metrics.detection_layout import find_layout
from tensorfuzz.metrics.detections import Detections
from tensorfuzz.metrics.formats import FORMATS
from tensorfuzz.metrics.gaps import changed_element, gaps

_Measure = Literal["typical", "peak", "elementwise", "absolute"]


class Metric:
    """Each method takes two batches of outputs, and returns a number for each row."""

    def __init__(self, context: Context, names: Iterable[str], has_classes: bool = False) -> None:
        """`has_classes`: the user has asked about labels, so some vector holds class scores."""
        self._seen = seen = {name: (context.seed_reference or {})[name] for name in names}
        self.names = tuple(seen)
        self.floats = tuple(name for name in seen if seen[name].dtype.kind in "fc")
        self.discrete = tuple(name for name in seen if name not in self.floats)
        layout = find_layout(context, self.names)
        self.detections = Detections.by_usual_size(layout) if layout else None
        self.in_sets = layout.names if layout else ()
        """The outputs that hold detections."""
        vectors = [name for name in self.floats if name not in self.in_sets]
        choices = [
            name
            for name in vectors
            if sides(seen[name]) == sides(context.seed_outputs[name])
            and choosing.as_choice(name, context, None)
        ]
        if has_classes and not choices:
            choices = [name for name in vectors if len(sides(seen[name])) == 1]
        self.scores: Mapping[str, Scores] = {name: detect_scores(seen[name]) for name in choices}
        """The outputs that are one choice among classes, and what they hold."""
        self._sizes = {name: self._usual_size(name) for name in self.floats}
        self._element_sizes = {name: self._usual_element_sizes(name) for name in self.floats}

    def error(self, ours: Arrays, theirs: Arrays) -> Array:
        """The typical element's error. At 1 it is as large as the output itself."""
        return self.measure("typical", self.floats or self.discrete, ours, theirs)

    def peak(self, ours: Arrays, theirs: Arrays) -> Array:
        """The worst element's error, likewise."""
        return self.measure("peak", self.floats, ours, theirs)

    def elementwise(self, ours: Arrays, theirs: Arrays) -> Array:
        """The worst element's error by its own usual size, so that no large one hides it."""
        return self.measure("elementwise", self.floats, ours, theirs)

    def mismatch(self, ours: Arrays, theirs: Arrays) -> Array:
        """1 where a label or a text differs."""
        return self.measure("peak", self.discrete, ours, theirs)

    def error_or_mismatch(self, ours: Arrays, theirs: Arrays) -> Array:
        return np.maximum(self.error(ours, theirs), self.mismatch(ours, theirs))

    def elementwise_or_mismatch(self, ours: Arrays, theirs: Arrays) -> Array:
        return np.maximum(self.elementwise(ours, theirs), self.mismatch(ours, theirs))

    def exceeds(self, ours: Arrays, theirs: Arrays, limit: float, leeway: float = 1) -> Array:
        """Return a mask of the rows past a limit. `leeway` is for values: scores have their own."""
        values = [name for name in self.floats or self.discrete if name not in self.scores]
        by_scores = self.measure("typical", self.scores, ours, theirs) / thresholds.SCORES_LEEWAY
        return np.maximum(self.measure("typical", values, ours, theirs) / leeway, by_scores) > limit

    def overturned(self, ours: Arrays, theirs: Arrays, confidence: float) -> Array:
        """Return a mask of the rows whose top class differs, where theirs is at least so sure."""
        flipped = np.zeros(_count(theirs), bool)
        for name, scores in self.scores.items():
            if name in ours and name in theirs and sides(ours[name]) == sides(theirs[name]):
                said, right = flat(ours[name]), as_logits(theirs[name], scores)
                sureness = np.exp(right.max(axis=1) - np.logaddexp.reduce(right, axis=1))
                differs = (said.argmax(axis=1) != right.argmax(axis=1)) | np.isnan(said).any(axis=1)
                flipped |= differs & (sureness >= confidence)
        return flipped

    def relabelled(self, ours: Arrays, theirs: Arrays) -> Array:
        return np.asarray(self.overturned(ours, theirs, 0) | (self.mismatch(ours, theirs) > 0))

    def measure(self, how: _Measure, names: Iterable[str], ours: Arrays, theirs: Arrays) -> Array:
        """An output that only one side has, as a walk may lack some, is passed over."""
        shared = [name for name in names if name in ours and name in theirs]
        in_sets: Arrays = {}
        if (sets := self._sets_in(ours, theirs)) and any(name in self.in_sets for name in shared):
            if how == "absolute":
                in_sets = sets.largest_gaps(ours, theirs)
            else:
                in_sets = sets.errors(ours, theirs, by_score=how == "typical")
        errors = [
            in_sets[name] if name in in_sets else self._error(how, name, ours[name], theirs[name])
            for name in shared
        ]
        return np.asarray(reduce(np.maximum, errors, np.zeros(_count(theirs))))

    def account(self, ours: Arrays, theirs: Arrays) -> str:
        """Describe the worst difference in a batch of one row."""
        shared = [name for name in self.names if name in ours and name in theirs]
        name = max(shared, key=lambda each: self.measure("peak", [each], ours, theirs)[0])
        if (sets := self._sets_in(ours, theirs)) and name in self.in_sets:
            return sets.account(ours, theirs)
        said, right = ours[name], theirs[name]
        if sides(said) != sides(right):
            return f"{name!r} has the shape {said.shape[1:]} instead of {right.shape[1:]}"
        text = changed_element(name, said, right, int(_gaps(said, right).argmax()))
        if name in self.scores and said.argmax() != right.argmax():
            text += f", and the top class is {said.argmax()} instead of {right.argmax()}"
        return text

    def _sets_in(self, ours: Arrays, theirs: Arrays) -> Detections | None:
        return self.detections if all(n in ours and n in theirs for n in self.in_sets) else None

    def _error(self, how: _Measure, name: str, ours: Array, theirs: Array) -> Array:
        if ours.dtype == object or theirs.dtype == object:
            pairs = zip(ours, theirs, strict=True)
            return np.concatenate([self._error(how, name, a[None], b[None]) for a, b in pairs])
        if sides(ours) != sides(theirs) or not theirs.size:
            return np.full(len(theirs), 0 if sides(ours) == sides(theirs) else np.inf)
        errors = _gaps(ours, theirs)
        if name in self.floats and how != "absolute":
            errors = errors / self._units(how, name, flat(theirs))
        peak = errors.max(axis=1)
        if how != "typical":
            return np.asarray(peak)
        typical = np.sqrt((errors**2).sum(axis=1) / errors.shape[1])
        return np.asarray(np.maximum(typical, peak / thresholds.LONE_ELEMENT))

    def _units(self, how: _Measure, name: str, theirs: Array) -> Array:
        """Rounding grows with a row that outgrows the seeds, and with a lone large element."""
        usual = (self._element_sizes if how == "elementwise" else self._sizes)[name]
        unit = usual if usual.size in (1, theirs.shape[1]) else np.median(usual)
        sizes = np.abs(theirs).astype(float)
        sizes[~np.isfinite(sizes)] = 0
        shares = sizes / unit
        # A median is slow, and changes nothing unless half of some row has outgrown the seeds.
        if (2 * (shares <= thresholds.OUTGROWN).sum(axis=1) <= shares.shape[1]).any():
            growth = np.median(shares, axis=1, keepdims=True) / thresholds.OUTGROWN
            unit = unit * np.maximum(growth, 1)
        own = sizes if how == "elementwise" else sizes / thresholds.LONE_ELEMENT
        return np.asarray(np.maximum(unit, own))

    def _usual_size(self, name: str) -> Array:
        values = _unmasked(self._seen[name])
        if not values.any():
            return np.ones(1)
        if self.scores.get(name) == "probabilities":  # Then the error is the distance between two.
            return np.array([values.shape[1] ** -0.5])
        if name in self.scores:  # Adding one number to all logits changes nothing.
            return np.array([np.median(values.std(axis=1)) or 1.0])
        if values.min() >= 0 and thresholds.LEAST_TOP_OF_SHARES < values.max() <= 1:
            return np.array([0.5])
        own = np.sqrt(np.mean(values**2, axis=0))
        common = np.sqrt(np.mean(own**2))
        if len(own) > thresholds.SHORT_OUTPUT:
            return np.array([common])
        if len(values) >= thresholds.FEW_SEEDS:
            # A temperature in kelvin tells something by how it varies, and not by its size.
            own = np.clip(values.std(axis=0), own * thresholds.LEAST_VARIATION, own)
        return np.asarray(np.maximum(own, common / thresholds.LONE_ELEMENT))

    def _usual_element_sizes(self, name: str) -> Array:
        if name in self.scores or not (values := _unmasked(self._seen[name])).size:
            return self._sizes[name]
        own = tolerances.usual_atol(values, values, 1, FORMATS["float32"])
        if len(own) <= thresholds.SHORT_OUTPUT:
            return own
        return np.asarray(np.maximum(own, np.median(own) / thresholds.SMALL_ELEMENT))


def _count(outputs: Arrays) -> int:
    return len(next(iter(outputs.values())))


def _unmasked(output: Array) -> Array:
    values = flat(np.abs(output) if output.dtype.kind == "c" else output).astype(float)
    return np.where(np.abs(values) < thresholds.MASK, values, 0)


def _gaps(ours: Array, theirs: Array) -> Array:
    if theirs.dtype.kind not in "fc":
        return np.asarray(flat(ours) != flat(theirs), float)
    return gaps(flat(ours), flat(theirs))
