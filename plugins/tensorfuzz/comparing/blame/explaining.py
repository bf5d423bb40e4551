"""Says why the model differs from its reference on one row, whatever the reason."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tensorfuzz import Arrays, Context, Diagnosis
from tensorfuzz.comparing.blame.calibration import TOO_NARROW, TOO_WIDE, misfit
from tensorfuzz.comparing.blame.defects import defects
from tensorfuzz.comparing.blame.digits import lost_digits
from tensorfuzz.comparing.blame.layers import layer_errors
from tensorfuzz.comparing.blame.overflows import overflow
from tensorfuzz.comparing.blame.runtime import departure
from tensorfuzz.comparing.blame.steps import chiefly_to_blame, names_of, title_of
from tensorfuzz.comparing.classifier import Cause, Causes, classify_row
from tensorfuzz.comparing.comparison import Comparison, comparison_of
from tensorfuzz.comparing.modes import AgainstFloat64, BlackBox, Rounded
from tensorfuzz.metrics import thresholds

_ROUNDING = "Rounding explains the difference."
_NOT_FINITE = Diagnosis(
    cause="The source is not finite on this input either.",
    advice="Fix the source, or narrow the limits. For a deliberate -inf, set "
    "objectives.nonfinite.allow_negative_infinity.",
)


def diagnose(context: Context, row: Arrays, seed: Arrays) -> Diagnosis:
    """For a finding of `disagreement`, or of any other objective that reads the reference."""
    ours, theirs = context.seed_outputs, context.seed_reference or {}
    shared = [
        name
        for name in ours
        if name in theirs and (ours[name].dtype.kind == "T") == (theirs[name].dtype.kind == "T")
    ]
    if not shared:
        return Diagnosis()
    try:
        with np.errstate(all="ignore"):
            comparison = comparison_of(context, shared)
            found = explanation(comparison, row, classify_row(comparison, row))
            return replace(found, layers=layer_errors(comparison, row, seed))
    except Exception as error:  # The finding stands without a cause.
        context.note(
            f"The cause of a difference cannot be traced: {type(error).__name__}: {error!s:.300}"
        )
        return Diagnosis()


def explanation(comparison: Comparison, row: Arrays, causes: Causes) -> Diagnosis:
    mode, cause = comparison.mode, causes.chief()
    if cause is Cause.SOURCE_NOT_FINITE:
        return _NOT_FINITE
    if isinstance(mode, BlackBox) and mode.source_is_random:
        return Diagnosis(cause="The source is random: it gives another result on each call.")
    if not (comparison.twin or cause is Cause.RANDOMNESS):
        return Diagnosis()
    if isinstance(mode, AgainstFloat64) and (lost := lost_digits(comparison, row)).culprits:
        return lost
    match cause:
        case Cause.RANDOMNESS | Cause.DEFECT:
            return defects(comparison, row, causes)[0].diagnosis
        case Cause.RUNTIME:
            return departure(comparison, row)
        case Cause.OVERFLOW:
            return overflow(comparison, row)
        case Cause.CLIPPING:
            return misfit(comparison, row, TOO_NARROW)
        case Cause.COARSENESS:
            return misfit(comparison, row, TOO_WIDE)
    if isinstance(mode, Rounded):
        return _rounding(comparison, mode, row, causes.error[0])
    return Diagnosis(cause=_ROUNDING if causes.defect_size[0] else None)


def _rounding(comparison: Comparison, mode: Rounded, row: Arrays, error: float) -> Diagnosis:
    twin, plain = mode.twin, mode.twin.run(row, "stored")

    def error_of(names: Collection[str]) -> float:
        return float(comparison.metric.error(twin.run(row, "stored", rounded=names), plain)[0])

    name = chiefly_to_blame([*twin.quantisers, *twin.formats], error_of)
    if name is None or error_of({name}) < (1 - thresholds.MOSTLY_GONE) * error:
        return Diagnosis(cause=f"{_ROUNDING} It adds up over several layers.")
    step = twin.steps[name]
    cause = f"{_ROUNDING} Rounding the result of {title_of(step)} alone gives most of it."
    return Diagnosis(culprits=names_of(step), cause=cause, advice="Keep that layer in float32.")
