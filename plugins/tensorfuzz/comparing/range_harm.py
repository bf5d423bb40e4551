"""Measures the harm that a narrow float's range does, apart from its rounding."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz._outputs import flat, take
from tensorfuzz.comparing.study import Study
from tensorfuzz.models.numerics.precision import FORMATS

HARMFUL = 0.02
"""Twenty times what float16's rounding does."""


def harm_by_range(study: Study, rows: Arrays, outputs: Arrays, reference: Arrays) -> Array:
    """Return the harm in each row where the format's range does it, and otherwise 0."""
    twin, diagnostics = study.twin, study.context.model.diagnostics
    harm = harm_between(study, outputs, reference)
    harm[~is_finite(outputs, diagnostics, len(harm))] = np.inf
    found = np.zeros(len(harm))
    is_short = twin is not None and any(FORMATS[f].overflows_early for f in twin.narrow.values())
    is_suspect = harm > HARMFUL if is_short else harm == np.inf
    if study.is_exact or not len(at := np.flatnonzero(is_suspect)):
        return found
    rows, outputs = take(rows, at), take(outputs, at)
    sound = study.remembered("sound", rows, twin.run) if twin else take(reference, at)
    names = [*study.ruler.floats, *(name for name in diagnostics if name in sound)]
    is_broken = ~is_finite(outputs, names, len(at), but=sound)
    found[at[is_broken]] = np.inf
    if is_short and not is_broken.all():
        rows, at = take(rows, ~is_broken), at[~is_broken]
        pair = (
            study.remembered("range", rows, partial(with_range, study, None)),
            study.remembered("no range", rows, partial(with_range, study, ())),
        )
        found[at] = np.where(
            harm_between(study, *pair) > np.clip(harm[at] / 4, HARMFUL, 0.25), harm[at], 0
        )
    return found


class _Every:
    def __contains__(self, name: object) -> bool:
        return True


def with_range(study: Study, names: Collection[str] | None, rows: Arrays) -> Arrays:
    """Hold these steps and constants, or all, to the range of their format."""
    assert study.twin is not None
    restoration = study.twin.restoration
    kept = (
        {}
        if names is None
        else {n: restoration.values[n] for n in restoration.lost if n not in names}
    )
    treatment: Any = {"limited": _Every()} if names is None else {"limited": names} if names else {}
    return study.twin.run(rows, kept or "stored", **treatment)


def harm_between(study: Study, ours: Arrays, theirs: Arrays) -> Array:
    return np.maximum(study.ruler.harm(ours, theirs), study.ruler.mismatch(ours, theirs))


def is_finite(
    outputs: Arrays, names: Collection[str], count: int, but: Arrays | None = None
) -> Array:
    """An element does not count if it is not finite in `but` either."""
    finite = np.ones(count, bool)
    for name in (each for each in names if each in outputs and outputs[each].dtype.kind in "fc"):
        good = np.isfinite(flat(outputs[name]))
        if but and name in but and but[name].size == good.size and but[name].dtype.kind in "fc":
            good |= ~np.isfinite(flat(but[name]))
        finite &= good.all(axis=1)
    return finite
