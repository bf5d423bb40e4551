"""Checks a low-precision copy against its source, on some seeds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from tensorfuzz import Arrays, Context
from tensorfuzz.metrics.gaps import percent
from tensorfuzz.models.numerics.precision import refusal

_ROUNDING, _FAR, _CHANCE = 1e-3, 0.25, 10


def verify_copy(
    copy: Any,
    batches: Sequence[Arrays],
    context: Context,
    twin: Callable[[Any], dict[str, Any]] | None = None,
    source_precision: str | None = None,
) -> None:
    """`copy` is a back end with `precision`. `twin` takes the source's back end, and gives options
    for a copy that is made the same way but stays wide. That must match the source, which tells
    state that copying loses from what the narrow format does."""
    quiet = replace(context, note=lambda text: None)
    with opened(copy, quiet, precision=source_precision) as source:
        if copy.precision == "float64" and _is_float64_throughout(source, batches[0]):
            raise refusal(
                copy.precision,
                "given these seeds it computes in float64 already, so it would be compared with "
                "itself. Give it float32 seeds, and float32 weights.",
            )
        expected = _outputs(source, batches)
        # A random model's copy may be about as far from it as it is from itself.
        allowed = max(_ROUNDING, _CHANCE * _error(_outputs(source, batches), expected)[0])
        options = twin and twin(source)
    if options:
        with opened(copy, quiet, precision=None, path=None, **options) as wide:
            error, name = _error(_outputs(wide, batches), expected)
        if error > allowed:
            raise refusal(
                copy.precision,
                f"even at full precision, a copy's output {name!r} is {percent(error)} off on the "
                "seeds. The model holds state that copying loses. Keep that in weights, or convert "
                "the model yourself and leave `precision` out.",
            )
    if allowed > _CHANCE * _ROUNDING:
        context.note(
            f"The model is random, so the error of its {copy.precision} copy is not known."
        )
        return
    error, name = _error(_outputs(copy, batches), expected)
    far = " That is more than rounding, and `compare` says where it comes from."
    context.note(
        f"On the first seeds, the {copy.precision} copy is {percent(error)} off its source"
        + f" in {name!r}" * bool(name)
        + "."
        + far * (_FAR < error < np.inf)
    )


@contextmanager
def opened(like: Any, context: Context, **options: Any) -> Iterator[Any]:
    back_end = type(like)(**{k: v for k, v in like if k != "keep_float32"} | options)
    try:
        back_end.setup(context)
        yield back_end
    finally:
        getattr(back_end, "close", lambda: None)()


def _is_float64_throughout(back_end: Any, batch: Arrays) -> bool:
    with np.errstate(all="ignore"):
        types = [each.dtype for each in (*batch.values(), *back_end.predict(batch, ()).values())]
    narrower = back_end.describe().precision not in (None, "float64")
    return not narrower and {each.name for each in types if each.kind in "fV"} == {"float64"}


def _outputs(back_end: Any, batches: Sequence[Arrays]) -> Arrays:
    with np.errstate(all="ignore"):
        results = [back_end.predict(batch, ()) for batch in batches]
    names = [
        n
        for n, each in results[0].items()
        if each.dtype.kind in "fV" and not n.startswith("gradient/")
    ]
    names = [name for name in names if name not in back_end.describe().diagnostics]
    return {n: np.concatenate([each[n].ravel() for each in results]).astype(float) for n in names}


def _error(given: Arrays, expected: Arrays) -> tuple[float, str]:
    """Return the largest relative error, and its output."""
    errors = [(0.0, "")]
    for name, theirs in expected.items():
        ours, finite = given.get(name, np.zeros(0)), np.isfinite(theirs)
        if ours.shape != theirs.shape or not np.isfinite(ours[finite]).all():
            return np.inf, name
        with np.errstate(all="ignore"):
            gap = np.linalg.norm(ours[finite] - theirs[finite])
            errors.append((float(gap / (np.linalg.norm(theirs[finite]) or 1)), name))
    return max(errors)
