"""The objective for a model that differs from its reference."""

import re
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Array, Arrays, ConfigError, Context, Plugin, Verdict, hookimpl
from tensorfuzz._outputs import choose_outputs, flat
from tensorfuzz.objectives.classes import Scores, detect_scores
from tensorfuzz.objectives.comparisons import Comparison, Labels, Text, Values

_KEY = "objectives.disagreement"
_CLASS_NAME = re.compile(r"logit|prob|class|softmax", re.IGNORECASE)
_VECTOR_NAME = re.compile(r"embed|hidden|state|feature|pool|gradient", re.IGNORECASE)
_RTOL, _HALF_RTOL = 1e-4, 1e-2

_Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Disagreement(Plugin):
    """Fails when the model's answer is not the reference's."""

    mode: Literal["auto", "labels", "values", "text"] = "auto"
    """What to compare. "auto" decides for each output from the seeds, and says so."""
    output: str | tuple[str, ...] | None = None
    """The outputs to compare. Default: all, and then both models must have the same ones."""
    rtol: _Tolerance | None = None
    """Values agree within atol + rtol * |reference|. Default: 1e-4, or 1e-2 for float16."""
    atol: _Tolerance | None = None
    """Default: rtol times the median size of the reference's values on the seeds."""
    scores: Scores | None = None
    """What class scores hold. Default: decided for each model from the seeds, and stated."""

    _comparisons: dict[str, Comparison] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        if (reference := context.seed_reference) is None:
            raise ConfigError(f"{_KEY} needs a `reference` to compare the model with.")
        names = choose_outputs(self.output, context, f"{_KEY}.output", "biufcT")
        theirs = [name for name in reference if reference[name].size]
        if not set(names) <= set(theirs) or (self.output is None and set(names) != set(theirs)):
            raise ConfigError(
                f"The model's outputs {names} cannot be matched with the reference's {theirs}. "
                f"Give them the same names, or list the ones to compare in {_KEY}.output."
            )
        texts = [name for name in names if reference[name].dtype.kind == "T"]
        if self.output is None and self.mode == "text":
            names = texts or names
        self._comparisons = {
            name: self._choose(name, context.seed_outputs[name], reference[name]) for name in names
        }
        if self.output is None and texts and self.atol is None and self.rtol is None:
            self._drop_inexact_states(context.seed_outputs, reference, context.note)
        if self.mode == "auto":
            for name in (n for n, each in self._comparisons.items() if isinstance(each, Labels)):
                context.note(
                    f"{name!r} looks like class scores, so only its top class is compared. "
                    f'If it is not, set {_KEY}.mode = "values".'
                )

    @hookimpl
    def criterion(self) -> str:
        ways = ", ".join(f"{name} {each.criterion}" for name, each in self._comparisons.items())
        return f"the model differs from the reference in {ways}"

    @hookimpl
    def judge(self, outputs: Arrays, reference: Arrays, seed_ids: Array) -> Verdict:
        parts = [each.compare(outputs[n], reference[n]) for n, each in self._comparisons.items()]
        signals = [part.closeness for part in parts if part.closeness is not None]
        return Verdict(
            failed=np.any([part.failed for part in parts], axis=0),
            closeness=np.stack(signals, axis=1) if signals else None,
            severity=np.max([part.severity for part in parts], axis=0),
            group=np.strings.add("seed ", seed_ids.astype("T")),
        )

    @hookimpl
    def detail(self, outputs: Arrays, reference: Arrays) -> str:
        return "; ".join(
            f"{name}: {each.detail(outputs[name], reference[name])}"
            for name, each in self._comparisons.items()
            if each.compare(outputs[name], reference[name]).failed[0]
        )

    def _drop_inexact_states(
        self, outputs: Arrays, reference: Arrays, note: Callable[[str], None]
    ) -> None:
        """A copy's hidden state is off on every row, which would bury the changes to its text."""
        for name, each in list(self._comparisons.items()):
            comparable = isinstance(each, Values) and len(outputs[name]) == len(reference[name])
            if comparable and each.compare(outputs[name], reference[name]).failed.all():
                del self._comparisons[name]
                note(
                    f"{name!r} differs on every seed, so it is left out and the text is compared. "
                    f"To compare it too, set {_KEY}.rtol."
                )

    def _choose(self, name: str, model: Array, reference: Array) -> Comparison:
        shapes = [[side for side in each.shape[1:] if side != 1] for each in (model, reference)]
        is_text = model.dtype.kind == "T"
        if shapes[0] != shapes[1] or is_text != (reference.dtype.kind == "T"):
            raise ConfigError(
                f"{name!r} cannot be compared: a row of the model's is {model.dtype} of shape "
                f"{model.shape[1:]}, and the reference's is {reference.dtype} of shape "
                f"{reference.shape[1:]}."
            )
        mode = self.mode
        has_tolerance = self.atol is not None or self.rtol is not None
        if mode == "auto":
            by_label = not (is_text or has_tolerance) and _are_class_scores(name, model, reference)
            mode = "text" if is_text else "labels" if by_label else "values"
        if is_text != (mode == "text") or (has_tolerance and self.mode in ("labels", "text")):
            problem = "atol and rtol" if is_text == (mode == "text") else f"the output {name!r}"
            raise ConfigError(f"{_KEY}.mode = {mode!r} does not go with {problem}.")
        if mode == "text":
            return Text()
        are_whole = all(each.dtype.kind in "biu" for each in (model, reference))
        if mode == "values" or (are_whole and not shapes[0]):  # The latter are labels already.
            return self._values(model, reference, are_whole)
        classes = shapes[0][-1] if shapes[0] else 1
        kinds = (self.scores or detect_scores(x.reshape(-1, classes)) for x in (model, reference))
        return Labels(next(kinds), next(kinds), classes)

    def _values(self, model: Array, reference: Array, are_whole: bool) -> Values:
        rtol = _HALF_RTOL if np.float16 in (model.dtype, reference.dtype) else _RTOL
        rtol = (0 if are_whole else rtol) if self.rtol is None else self.rtol
        sizes = np.abs(reference[np.isfinite(reference) & (reference != 0)].astype(complex))
        typical = float(np.median(sizes)) if sizes.size else 1
        return Values(rtol * typical if self.atol is None else self.atol, rtol)


def _are_class_scores(name: str, model: Array, reference: Array) -> bool:
    """In doubt it says no, because comparing values misses nothing that labels would show."""
    if sum(side > 1 for side in reference.shape[1:]) != 1 or reference.dtype.kind != "f":
        return False
    if _CLASS_NAME.search(name) or detect_scores(reference) == "probabilities":
        return True
    ours, theirs = flat(model).astype(float), flat(reference).astype(float)
    if _VECTOR_NAME.search(name) or np.allclose(ours, theirs, _RTOL, _RTOL, equal_nan=True):
        return False
    # An inexact copy, which any tolerance would fail at once. A trained classifier is confident.
    with np.errstate(all="ignore"):
        confidence = np.exp(theirs.max(axis=1) - np.logaddexp.reduce(theirs, axis=1))
    return bool(np.median(confidence) > 0.5)
