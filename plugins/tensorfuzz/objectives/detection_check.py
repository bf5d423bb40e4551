"""The part of `disagreement` that compares detections."""

import numpy as np

from tensorfuzz import Array, Arrays, Context
from tensorfuzz._outputs import take
from tensorfuzz.metrics import thresholds, tolerances
from tensorfuzz.metrics.agreement import Difference
from tensorfuzz.metrics.detection_layout import DetectionLayout
from tensorfuzz.metrics.detections import Detections
from tensorfuzz.metrics.ties import are_ties


class DetectionCheck:
    def __init__(
        self, layout: DetectionLayout, context: Context, atol: float | None, rtol: float | None
    ) -> None:
        assert context.bench is not None
        self.names, self._bench, self._columns = layout.names, context.bench, context.columns
        ours, theirs = context.seed_outputs, context.seed_reference or {}
        floats = tolerances.coarsest_format(context, ours[layout.boxes], theirs[layout.boxes])
        self._nudge = max(thresholds.NUDGE, thresholds.RTOLS[floats.name])
        self._rtol = thresholds.RTOLS[floats.name] if rtol is None else rtol
        self._sets = Detections.by_usual_size(layout)
        self._stated = None
        """The user's own tolerance, as a measure by which an error above 1 is past it."""
        if atol is not None:
            floors = {name: np.full_like(size, atol) for name, size in layout.sizes.items()}
            self._stated = Detections(layout, floors, self._rtol)
        self.criterion = f"{' and '.join(self.names)} as a set of detections (rtol {self._rtol:.3g}"
        self.criterion += ")" if atol is None else f", atol {atol:.3g})"

    def compare(self, inputs: Arrays, outputs: Arrays, reference: Arrays) -> Difference:
        size = self._sets.worst(outputs, reference)
        failed = self._differ(outputs, reference, size)
        if len(at := np.flatnonzero(failed)):
            failed[at] = ~are_ties(take(inputs, at), self._columns, self._nudge, self._differ_on)
            size[at[~failed[at]]] = 0  # A tie leads no nearer to a fault.
        return Difference(failed, np.log(size), np.where(failed, size, 0))

    def detail(self, outputs: Arrays, reference: Arrays) -> str | None:
        differs = self._differ(outputs, reference, self._sets.worst(outputs, reference))[0]
        return self._sets.account(outputs, reference) if differs else None

    def _differ_on(self, rows: Arrays) -> Array:
        pair = self._bench.model.predict(rows), self._bench.reference.predict(rows)
        return self._differ(*pair, self._sets.worst(*pair))

    def _differ(self, outputs: Arrays, reference: Arrays, size: Array) -> Array:
        if self._stated is None:  # As for values, atol is rtol times the usual size.
            return size > 2 * self._rtol
        differ = size > 0
        for at in np.flatnonzero(differ).tolist():
            match = self._sets.match(outputs, reference, at)
            differ[at] = match is None or not self._stated.accepts(match)
        return differ
