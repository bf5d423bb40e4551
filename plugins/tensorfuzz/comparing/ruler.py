"""Measures how far one result is from another, in units of what the source usually gives."""

from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np

from tensorfuzz import Array, Arrays, Context
from tensorfuzz._outputs import flat, sides
from tensorfuzz.models.numerics.precision import FORMATS
from tensorfuzz.objectives import choosing, tolerances
from tensorfuzz.objectives.classes import Scores, as_logits, detect_scores

# A short output may hold quantities of different kinds. A long one is an embedding or an image.
_SHORT = 16
_Measure = Literal["harm", "peak", "fine", "absolute"]


class Ruler:
    """Each method takes two batches of outputs, and returns a number for each row."""

    def __init__(self, context: Context, names: Iterable[str]) -> None:
        self._seen = seen = {name: (context.seed_reference or {})[name] for name in names}
        self.floats = [name for name in seen if seen[name].dtype.kind in "fc"]
        self.discrete = [name for name in seen if name not in self.floats]
        self.scores: dict[str, Scores] = {
            name: detect_scores(seen[name])
            for name in self.floats
            if sides(seen[name]) == sides(context.seed_outputs[name])
            and choosing.as_choice(name, context, None)
        }
        """The outputs that are surely one choice among classes, and what they hold."""
        self._coarse = {name: self._coarse_unit(name) for name in self.floats}
        self._fine = {name: self._fine_unit(name) for name in self.floats}

    def harm(self, ours: Arrays, theirs: Arrays) -> Array:
        """The typical element's error. At 1 it is as large as the output itself."""
        return self.measure("harm", self.floats or self.discrete, ours, theirs)

    def peak(self, ours: Arrays, theirs: Arrays) -> Array:
        """The worst element's error, likewise."""
        return self.measure("peak", self.floats, ours, theirs)

    def fine(self, ours: Arrays, theirs: Arrays) -> Array:
        """The worst element's error by its own usual size, so that no large one hides it."""
        return self.measure("fine", self.floats, ours, theirs)

    def mismatch(self, ours: Arrays, theirs: Arrays) -> Array:
        """1 where a label or a text differs."""
        return self.measure("peak", self.discrete, ours, theirs)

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

    def measure(self, how: _Measure, names: Iterable[str], ours: Arrays, theirs: Arrays) -> Array:
        """An output that only one side has, as a walk may lack some, is passed over."""
        shared = (name for name in names if name in ours and name in theirs)
        errors = [self._error(how, name, ours[name], theirs[name]) for name in shared]
        return np.asarray(np.max([np.zeros(_count(theirs)), *errors], axis=0))

    def account(self, ours: Arrays, theirs: Arrays) -> str:
        """Describe the worst difference in a batch of one row."""
        shared = [name for name in self._seen if name in ours and name in theirs]
        name = max(shared, key=lambda each: self.measure("peak", [each], ours, theirs)[0])
        if sides(ours[name]) != sides(theirs[name]):
            return (
                f"{name!r} has the shape {ours[name].shape[1:]} instead of {theirs[name].shape[1:]}"
            )
        at = int(_gaps(ours[name], theirs[name]).argmax())
        said, right = (each[name].ravel().tolist()[at] for each in (ours, theirs))
        shown = [f"{v:.5g}" if isinstance(v, float) else f"{v!r:.80}" for v in (said, right)]
        text = (
            f"element {at} of " * (theirs[name].size > 1)
            + f"{name!r} is {shown[0]} instead of {shown[1]}"
        )
        if (
            name in self.scores
            and (tops := [each[name].argmax() for each in (ours, theirs)])[0] != tops[1]
        ):
            text += f", and the top class is {tops[0]} instead of {tops[1]}"
        return text

    def _error(self, how: _Measure, name: str, ours: Array, theirs: Array) -> Array:
        if ours.dtype == object or theirs.dtype == object:
            pairs = zip(ours, theirs, strict=True)
            return np.concatenate([self._error(how, name, a[None], b[None]) for a, b in pairs])
        if sides(ours) != sides(theirs) or not theirs.size:
            return np.full(len(theirs), 0 if sides(ours) == sides(theirs) else np.inf)
        gaps = _gaps(ours, theirs)
        if name in self.floats and how != "absolute":
            unit = (self._fine if how == "fine" else self._coarse)[name]
            unit = unit if unit.size == gaps.shape[1] else np.median(unit)
            sizes = np.nan_to_num(np.abs(flat(theirs)).astype(float), posinf=0)
            # Rounding grows with a row that outgrows the seeds, and with a lone large element.
            growth = np.maximum(np.median(sizes / unit, axis=1, keepdims=True) / 2, 1)
            gaps = gaps / np.maximum(unit * growth, sizes / (1 if how == "fine" else 10))
        peak = gaps.max(axis=1)
        return np.asarray(
            np.maximum(np.sqrt(np.mean(gaps**2, axis=1)), peak / 10) if how == "harm" else peak
        )

    def _coarse_unit(self, name: str) -> Array:
        values = _finite(self._seen[name])
        if not values.any():
            return np.ones(1)
        if self.scores.get(name) == "probabilities":  # Then harm is the distance between the two.
            return np.array([values.shape[1] ** -0.5])
        if name in self.scores:  # Adding one number to all logits changes nothing.
            return np.array([np.median(values.std(axis=1)) or 1.0])
        if values.min() >= 0 and 0.2 < values.max() <= 1:
            return np.array([0.5])
        own = np.sqrt(np.mean(values**2, axis=0))
        common = np.sqrt(np.mean(own**2))
        if len(own) > _SHORT:
            return np.array([common])
        # A temperature in kelvin tells something by how it varies, and not by its size.
        varying = np.clip(values.std(axis=0), own / 4, own) if len(values) > 3 else own
        return np.asarray(np.maximum(varying, common / 10))

    def _fine_unit(self, name: str) -> Array:
        if name in self.scores or not (values := _finite(self._seen[name])).size:
            return self._coarse[name]
        own = tolerances.usual_atol(values, values, 1, FORMATS["float32"])
        return np.asarray(own if len(own) <= _SHORT else np.maximum(own, np.median(own) / 3))


def _count(outputs: Mapping[str, Array]) -> int:
    return len(next(iter(outputs.values())))


def _finite(output: Array) -> Array:
    """The least float32 stands for a mask, and says nothing of an output's size."""
    values = flat(np.abs(output) if output.dtype.kind == "c" else output).astype(float)
    return np.where(np.abs(values) < 1e30, values, 0)


def _gaps(ours: Array, theirs: Array) -> Array:
    ours, theirs = flat(ours), flat(theirs)
    if theirs.dtype.kind not in "fc":
        return np.asarray(ours != theirs, float)
    gaps = np.abs(ours.astype(np.result_type(ours, float)) - theirs)
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    return np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))
