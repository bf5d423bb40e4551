"""The objective for a model that differs from its reference."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Array, Arrays, ConfigError, Context, Plugin, Verdict, hookimpl
from tensorfuzz._outputs import sides
from tensorfuzz.metrics import choosing
from tensorfuzz.metrics.agreement import Agreement, Choice, Difference, Text, Values
from tensorfuzz.metrics.classes import Scores
from tensorfuzz.metrics.detection_layout import find_layout
from tensorfuzz.objectives import stored
from tensorfuzz.objectives.detection_check import DetectionCheck

_KEY = "objectives.disagreement"
_Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Disagreement(Plugin):
    """Fails when the model's answer is not the reference's."""

    mode: Literal["auto", "labels", "values", "text"] = "auto"
    """What to compare. "auto" decides for each output from the seeds, and says so."""
    output: str | tuple[str, ...] | None = None
    """The outputs to compare. Default: all, and then both models must have the same ones."""
    rtol: _Tolerance | None = None
    """Values agree within atol + rtol * |reference|. Default: by the number format."""
    atol: _Tolerance | None = None
    """Default: for each element, rtol times its usual size on the seeds."""
    scores: Scores | None = None
    """What class scores hold. Default: decided for each model from the seeds, and stated."""

    _comparisons: dict[str, Agreement] = PrivateAttr()
    _widths: dict[str, int] = PrivateAttr()
    _detections: DetectionCheck | None = None
    _context: Context = PrivateAttr()
    _chosen_before: Arrays = PrivateAttr()
    """What "auto" is to choose, by output: atol and rtol, or nothing for labels."""

    @hookimpl
    def setup(self, context: Context) -> None:
        self._context, self._chosen_before = context, {}
        self._choose_all(takes_sets=True)
        for name, each in () if context.is_stored else self._comparisons.items():
            if isinstance(each, Choice) and not each.exact:
                context.note(
                    f"{name!r} holds class scores, so only its top class is compared, unless a "
                    f'score is far off. To compare more closely, set {_KEY}.mode = "values".'
                )
            elif self.mode == "auto" and _may_be_classes(each, context, name):
                context.note(
                    f"{name!r} differs on every seed. If it holds class scores and only the top "
                    f'class matters, set {_KEY}.mode = "labels".'
                )

    @hookimpl
    def save_state(self) -> Arrays:
        state = {
            "outputs": np.array(list(self._widths), "T"),
            "widths": np.array([*self._widths.values()]),
            "in_sets": np.array(self._detections is not None),
        }
        for name, each in self._comparisons.items():
            state |= stored.saved(each, f"by output/{name}")
        return state

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._chosen_before = {
            key.removeprefix("auto/"): each
            for key, each in state.items()
            if key.startswith("auto/")
        }
        self._choose_all(bool(state["in_sets"]))  # A stored run goes on as it began.
        before = dict(zip(state["outputs"].tolist(), state["widths"].tolist(), strict=True))
        is_lone = len(before) == len(self._widths) == 1  # Then it may go by any name.
        for old, width in before.items():
            if self._widths.get(name := next(iter(self._widths)) if is_lone else old) != width:
                raise ConfigError(
                    f"The run compared {width:,} values in {old!r}, and these models do not give "
                    "those. Start a new run."
                )
            self._comparisons[name] = stored.loaded(state, f"by output/{old}")

    @hookimpl
    def checked_outputs(self) -> list[str]:
        return [*self._comparisons, *(self._detections.names if self._detections else ())]

    @hookimpl
    def criterion(self) -> str:
        ways = [f"{name} {each.criterion}" for name, each in self._comparisons.items()]
        ways += [self._detections.criterion] if self._detections else []
        return f"the model differs from the reference in {', '.join(ways)}"

    @hookimpl
    def judge(self, inputs: Arrays, outputs: Arrays, reference: Arrays, seed_ids: Array) -> Verdict:
        parts = [_compare(each, outputs[n], reference[n]) for n, each in self._comparisons.items()]
        parts += [self._detections.compare(inputs, outputs, reference)] if self._detections else []
        signals = [part.closeness for part in parts if part.closeness is not None]
        return Verdict(
            failed=np.any([part.failed for part in parts], axis=0),
            closeness=np.column_stack(signals) if signals else None,
            severity=np.max([part.severity for part in parts], axis=0),
            group=np.strings.add("seed ", seed_ids.astype("T")),
        )

    @hookimpl
    def detail(self, outputs: Arrays, reference: Arrays) -> str:
        details = [
            f"{name}: {_detail(each, outputs[name], reference[name])}"
            for name, each in self._comparisons.items()
            if _compare(each, outputs[name], reference[name]).failed[0]
        ]
        in_sets = self._detections.detail(outputs, reference) if self._detections else None
        return "; ".join(filter(None, [in_sets, *details]))

    def _choose_all(self, takes_sets: bool) -> None:
        context = self._context
        names, reference = choosing.paired_outputs(self.output, context, _KEY)
        texts = [name for name in names if reference[name].dtype.kind == "T"]
        if self.output is None and self.mode == "text":
            names = texts or names
        layout = find_layout(context, names) if takes_sets and self.mode == "auto" else None
        self._detections = DetectionCheck(layout, context, self.atol, self.rtol) if layout else None
        names = [name for name in names if not (layout and name in layout.names)]
        with np.errstate(all="ignore"):
            self._comparisons = {name: self._choose(name, context) for name in names}
        self._widths = {name: reference[name][:1].size for name in names}

    def _choose(self, name: str, context: Context) -> Agreement:
        model, reference = context.seed_outputs[name], (context.seed_reference or {})[name]
        shapes = [sides(model), sides(reference)]
        is_text = model.dtype.kind == "T"
        differs = shapes[0] != shapes[1] and not any(c.axes for c in context.columns.values())
        if differs or is_text != (reference.dtype.kind == "T"):
            raise ConfigError(
                f"{name!r} cannot be compared: a row of the model's is {model.dtype} of shape "
                f"{model.shape[1:]}, and the reference's is {reference.dtype} of shape "
                f"{reference.shape[1:]}."
            )
        if shapes[0] != shapes[1]:  # Sizes vary, and at the seeds' the model has the wrong one.
            context = replace(context, seed_outputs={**context.seed_outputs, name: reference})
        has_tolerance = self.atol is not None or self.rtol is not None
        fits_mode = self.mode == "auto" or is_text == (self.mode == "text")
        if not fits_mode or (has_tolerance and self.mode in ("labels", "text")):
            problem = "atol and rtol" if fits_mode else f"the output {name!r}"
            raise ConfigError(f"{_KEY}.mode = {self.mode!r} does not go with {problem}.")
        if is_text:
            return Text()
        are_labels = not shapes[0] and all(each.dtype.kind in "biu" for each in (model, reference))
        if self.mode == "labels" and not are_labels:
            return choosing.by_label(name, context, self.scores)
        found: Agreement | None = None
        if self.mode == "auto" and not has_tolerance:
            before = self._chosen_before.get(name)
            if before is not None and model.dtype.kind == "f":
                labels = choosing.by_label(name, context, self.scores)
                found = Values(*before.tolist()) if len(before) else labels
            found = found or choosing.as_choice(name, context, self.scores)
        return found or choosing.by_value(name, context, self.atol, self.rtol)


def _compare(way: Agreement, model: Array, reference: Array) -> Difference:
    if reference.size and sides(model) == sides(reference):
        return way.compare(model, reference)
    # No element has a partner. Equal stand-ins give closeness in its usual form.
    blank = np.zeros((len(model), 2), reference.dtype)
    failed = np.full(len(model), sides(model) != sides(reference))
    return Difference(failed, way.compare(blank, blank).closeness, failed * 1.0)


def _detail(way: Agreement, model: Array, reference: Array) -> str:
    if sides(model) == sides(reference):
        return way.detail(model, reference)
    return f"the model gives the shape {model.shape[1:]} and the reference {reference.shape[1:]}"


def _may_be_classes(way: Agreement, context: Context, name: str) -> bool:
    model, reference = context.seed_outputs[name], (context.seed_reference or {})[name]
    if (
        not isinstance(way, Values)
        or reference.ndim != 2
        or reference.shape[1] < 2
        or reference.dtype.kind != "f"
        or model.size != reference.size
    ):
        return False
    with np.errstate(all="ignore"):
        differs = way.compare(model, reference).failed.all()
    return bool(
        differs
        and (model.reshape(reference.shape).argmax(axis=1) == reference.argmax(axis=1)).all()
    )
