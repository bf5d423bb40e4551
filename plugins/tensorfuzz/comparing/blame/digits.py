"""Finds the operation at which a model loses digits that its float64 copy keeps."""

import math
from bisect import bisect_left

import numpy as np

from tensorfuzz import Arrays, Diagnosis
from tensorfuzz.comparing.blame.steps import names_of, title_of
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.twin.intervention import Intervention, putting
from tensorfuzz.comparing.twin.source import source_values
from tensorfuzz.metrics import thresholds

_ADVICE = (
    "Large terms that nearly cancel are the usual cause. Subtract before you square or sum, or "
    "do this step in float64."
)


def lost_digits(comparison: Comparison, row: Arrays) -> Diagnosis:
    """Patch ever more of the steps with the copy's values, until the error goes."""
    if (twin := comparison.twin) is None:
        return Diagnosis()
    right, true = comparison.bench.reference.predict(row), source_values(comparison.bench, row)
    twin.walk(row, seen := Intervention(keeps_values=True))
    # Not the steps that only round: patching those can make two errors cancel by luck.
    names = [
        name
        for name, value in seen.values.items()
        if name in true
        and true[name].shape == value.shape
        and not np.allclose(value, true[name], thresholds.DIGITS_KEPT, 0)
    ]

    def error(patched: int, record: Intervention | None = None) -> float:
        intervention = record or Intervention()
        intervention.patch = putting({name: true[name] for name in names[:patched]})
        outputs = twin.walk(row, intervention)
        return float(comparison.metric.elementwise_or_mismatch(outputs, right)[0])

    enough = thresholds.GONE * min(error(0), 1)
    at = bisect_left(range(len(names)), True, key=lambda at: error(at + 1) <= enough)
    if not enough or at == len(names):
        return Diagnosis()
    error(at, alone := Intervention(keeps_values=True))
    step, ours, theirs = (
        seen.steps[names[at]],
        alone.values[names[at]].ravel(),
        true[names[at]].ravel(),
    )
    # Not by its own size alone, which would pick an element that happens to be near 0.
    gaps = np.nan_to_num(np.abs(ours - theirs), nan=np.inf) / np.sqrt(np.abs(theirs) + 1e-300)
    worst = int(gaps.argmax())
    share = abs(float(ours[worst]) - theirs[worst]) / (abs(theirs[worst]) or 1e-300)
    kept = max(0, int(-math.log10(share))) if 0 < share < 1 else 0
    cause = (
        f"{title_of(step)} loses the digits. From sound arguments it "
        f"gives {ours[worst]:.7g} where float64 gives {theirs[worst]:.7g}, so {kept} of 7 digits "
        "are left. The error goes when float64's result is put in its place."
    )
    return Diagnosis(
        group=title_of(step), kind="defect", culprits=names_of(step), cause=cause, advice=_ADVICE
    )
