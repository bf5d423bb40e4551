"""Says why a model's watched gradients differ from its reference's, where the outputs do not."""

import numpy as np

from tensorfuzz import Arrays, ConfigError, Context, Diagnosis
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import relative_error
from tensorfuzz.objectives.gradients.objective import GradientCheck

_NOT_THE_MODELS = (
    "The outputs agree, and only the gradients differ. The model's own differences show no fault "
    "in its gradient, so this may be a kink, rounding, or a fault of the reference."
)


def diagnose_gradients(context: Context, row: Arrays) -> Diagnosis | None:
    """Return None unless the backward passes alone differ."""
    if not (context.bench and any(name.startswith("gradient/") for name in context.seed_outputs)):
        return None
    ours, theirs = context.bench.model.predict(row), context.bench.reference.predict(row)
    differing = [
        name
        for name in ours.keys() & theirs.keys()
        if ours[name].dtype.kind == "f"
        and (
            ours[name].shape != theirs[name].shape
            or relative_error(ours[name], theirs[name]) > thresholds.RTOLS["float32"]
        )
    ]
    if not differing or not all(name.startswith("gradient/") for name in differing):
        return None
    check = GradientCheck()
    try:
        with np.errstate(all="ignore"):
            check.setup(context)
            found = check.diagnose(row)
    except ConfigError:  # Such as for a low-precision model, whose rounding has its own account.
        return None
    return found[0] if found else Diagnosis(cause=_NOT_THE_MODELS)
