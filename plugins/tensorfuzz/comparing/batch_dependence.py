"""`batch_dependence` under `compare`, where a quantised model is checked through its twin."""

from dataclasses import replace

import numpy as np

from tensorfuzz import Arrays, Context, Diagnosis, Rerun, hookimpl
from tensorfuzz.comparing.comparison import comparison_of
from tensorfuzz.comparing.twin.twin import Twin
from tensorfuzz.objectives.batch_dependence import MOST_COUPLED_ROWS, BatchDependence


class TwinBatchDependence(BatchDependence):
    """`batch_dependence` under `compare`: checks a quantised model with its rounding taken out."""

    _twin: Twin | None = None

    @hookimpl
    def setup(self, context: Context) -> None:
        twin = comparison_of(context).twin
        # The twin rounds nothing and shares no scales, so a far smaller change shows in it.
        self._twin = twin if twin and twin.quantisers else None
        if self._twin:
            context = replace(context, model=replace(context.model, coupling=None, precision=None))
        super().setup(context)

    @hookimpl
    def diagnose(self, inputs: Arrays, group: str) -> list[Diagnosis]:
        if found := super().diagnose(inputs, group):
            return found
        cause = "A row's result depends on the rest of its batch. The layer at fault is not known."
        advice = "Check that the model reads its mask, and that no operation mixes the batch axis."
        return [Diagnosis(kind="defect", cause=cause, advice=advice)]

    def _change(self, rerun: Rerun, at: int, seed: Arrays) -> str | None:
        if twin := self._twin:
            # Each text in a batch costs as much as its longest, so one other row must do.
            rows, most = rerun.inputs, 2 if self._texts else MOST_COUPLED_ROWS
            rerun = replace(
                rerun,
                call=twin.together,
                outputs=lambda at: twin.together(rows(np.arange(at + 1)[-most:])),
            )
        return super()._change(rerun, at, seed)
