"""How far a value may be from the reference's before that is more than rounding."""

import numpy as np

from tensorfuzz import Array, Context
from tensorfuzz._outputs import flat
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.formats import FORMATS, Format


def coarsest_format(
    context: Context, model: Array, reference: Array, with_reference: bool = True
) -> Format:
    """Return the coarsest among the inputs, the two outputs, and what the back ends compute in."""
    inputs = [column.dtype.name for column in context.columns.values() if column.mutated]
    declared = [
        info.precision for info in (context.model, context.reference)[: 1 + with_reference] if info
    ]
    names = [model.real.dtype.name, reference.real.dtype.name, *declared]
    # Python's floats are float64 whatever made them, so that format has to show in the inputs too.
    names += [] if "float64" in inputs and "float32" not in inputs else ["float32"]
    return max(
        (FORMATS[name] for name in names if name in FORMATS),
        key=lambda f: f.eps,
        default=FORMATS["float64"],
    )


def usual_atol(model: Array, reference: Array, rtol: float, floats: Format) -> Array:
    """Return rtol times each element's own size on the seeds, so that no large one hides it."""
    sizes = _finite(np.abs(flat(reference)))
    counts = np.count_nonzero(sizes, axis=0)
    if not counts.any():
        return np.full(sizes.shape[1], rtol)
    # The median of those that are not 0, which sorting has put last.
    own = np.sort(sizes, axis=0)[len(sizes) - 1 - counts // 2, np.arange(len(counts))].astype(float)
    common = float(np.median(own[counts > 0]))
    gaps = _finite(
        np.abs(flat(model).astype(np.result_type(model, np.float32)) - flat(reference))
    ).max(axis=0)
    # Rounding follows the terms of a sum and not its result, and so mostly the common size.
    scale = np.clip(common, own, own * thresholds.SMALL_BY_CHANCE ** (1 / np.maximum(counts, 1)))
    scale[counts == 0] = common if gaps.any() else min(common, 1)
    # An element that holds nothing but rounding is allowed a few times what the seeds show.
    unit = min(common, 1)
    is_rounding = gaps <= thresholds.LAST_PLACES * floats.eps * unit
    noise = np.where(is_rounding, np.minimum(2 * thresholds.LAST_PLACES * gaps, rtol * unit), 0)
    underflow = max(
        thresholds.LAST_PLACES * floats.tiny * floats.eps,
        0 if floats.name == "float64" else FORMATS["float32"].tiny,
    )
    return np.asarray(np.maximum(np.maximum(rtol * scale, noise), underflow if rtol else 0))


def gradient_atol(name: str, context: Context, rtol: float, floats: Format) -> float:
    """A gradient that is truly 0, like that of a softmax's sum, is all rounding. Its own size says
    nothing then, so it is measured against what the outputs' and the input's sizes suggest."""
    reference, column = (
        context.seed_reference or {},
        context.seeds.get(name.removeprefix("gradient/")),
    )
    if not name.startswith("gradient/"):
        return 0
    forward = [
        each
        for n, each in reference.items()
        if not n.startswith("gradient/") and each.dtype.kind == "f"
    ]
    rise = min(1, max((_finite(np.abs(each)).max(initial=0) for each in forward), default=1))
    run = 1 if column is None else max(1, float(np.abs(column).mean()))
    roundings = thresholds.ROUNDINGS_IN_A_GRADIENT
    is_noise = _finite(np.abs(reference[name])).max() <= roundings * floats.eps * rise / run
    return float(is_noise * max(rtol, roundings**2 * min(floats.eps, 1e-6)) * rise / run)


def _finite(sizes: Array) -> Array:
    return np.where(np.isfinite(sizes), sizes, 0)
