"""The objective for a NaN or an infinity that is not the export's fault."""

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, Verdict, hookimpl
from tensorfuzz._outputs import take
from tensorfuzz.comparing.classifier import Causes
from tensorfuzz.comparing.comparison import Comparison, comparison_of
from tensorfuzz.objectives.nonfinite import NonFinite


class SharedNonFinite(NonFinite):
    """`nonfinite` under `compare`: fails on a NaN or an infinity that the source has too."""

    _comparison: Comparison = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        self._comparison = comparison_of(context)
        self._lenient = list(dict.fromkeys([*self._lenient, *self._comparison.masked]))

    @hookimpl
    def criterion(self) -> str:
        return f"{super().criterion()}, even if the source has it too"

    @hookimpl
    def classify(self) -> None:  # type: ignore[override]
        """In a comparison, a kind says why the two models differ, and here they do not."""

    @hookimpl
    def judge(  # type: ignore[override]
        self, inputs: Arrays, outputs: Arrays, reference: Arrays, seed_ids: Array
    ) -> Verdict:
        # A quantiser turns the source's NaN into some number, which is no better.
        bad = self._not_finite(outputs, len(seed_ids))
        bad |= self._not_finite({**outputs, **reference}, len(seed_ids))
        if len(at := np.flatnonzero(bad.any(axis=1))):
            rows = (take(each, at) for each in (inputs, outputs, reference))
            bad[at[Causes(self._comparison, *rows).is_fault]] = False  # Another objective has it.
        return Verdict(bad, group=self._names, by_cause=True)
