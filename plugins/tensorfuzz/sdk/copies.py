"""Low-precision copies: the options `precision` and `keep_float32`, and the checks of a copy.

The policy is the same for every back end. Each float weight and each float operation takes the new
format. Whole and complex numbers stay as they are. The run's inputs keep their type, and are
rounded as they enter the copy, so a reference is given the same rows. A layer that stays in full
precision is an error, unless `keep_float32` names it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic import model_validator

from tensorfuzz import Arrays, ConfigError, Context, Visit
from tensorfuzz.metrics.formats import FORMATS
from tensorfuzz.metrics.gaps import percent

__all__ = [
    "KEPT_INPUTS",
    "Precision",
    "SourceOfCopy",
    "check_converted",
    "coarsest_format",
    "copy_refusal",
    "keeping_needs_precision",
    "opened_like",
    "unconverted_layers",
    "verify_copy",
]

Precision: TypeAlias = Literal["float16", "bfloat16", "float64"]
KEPT_INPUTS = "inputs"
"""In `keep_float32`: the inputs are not rounded as they enter."""

_ROUNDING = 1e-3
"""A copy in full precision is within this share of its source."""
_FAR = 0.25
"""Rounding alone does not take a sound copy this far."""
_CHANCE = 10
"""A random model's copy may be this many times as far off as two of its own results are."""


def keeping_needs_precision(allows_float64: bool = False) -> Any:
    """Return a validator for a back end that has both options."""
    refused = (None, "float32") if allows_float64 else (None, "float32", "float64")

    def check(options: Any) -> Any:
        if options.keep_float32 and options.precision in refused:
            raise ValueError("keep_float32 is for a low-precision copy, so set `precision` too")
        return options

    return model_validator(mode="after")(check)


def copy_refusal(precision: str, reason: object) -> ConfigError:
    reason = " ".join(str(reason).split())[:300]
    return ConfigError(f"Cannot make a {precision} copy of the model: {reason}")


def unconverted_layers(precision: str, layers: Mapping[str, str]) -> dict[str, str]:
    """Of layers and the types that they compute in, return those that the copy did not reach."""
    types = {name: dtype.removeprefix("torch.") for name, dtype in layers.items()}
    return {name: dtype for name, dtype in types.items() if dtype in FORMATS.keys() - {precision}}


def check_converted(precision: str, layers: Mapping[str, str]) -> None:
    for name, dtype in unconverted_layers(precision, layers).items():
        raise copy_refusal(precision, f"its layer {name!r} insists on {dtype}.")


def coarsest_format(dtypes: Iterable[str]) -> str | None:
    known = FORMATS.keys() & {dtype.removeprefix("torch.") for dtype in dtypes}
    return max(known, key=lambda name: FORMATS[name].eps, default=None)


class SourceOfCopy:
    """The model that a low-precision copy was made from. It is loaded when first walked."""

    def __init__(self, copy: Any, context: Context, options: Callable[[], dict[str, Any]]) -> None:
        self._copy, self._options = copy, options
        self._context = replace(context, note=lambda text: None)
        self._cleanup = ExitStack()
        self._source: Any = None

    def walk(self, inputs: Arrays, visit: Visit | None) -> Arrays:
        if self._source is None:
            source = opened_like(self._copy, self._context, **self._options())
            self._source = self._cleanup.enter_context(source)
            self._source.predict(inputs, ())
        outputs: Arrays = (
            self._source.walk(inputs, {}, visit) if visit else self._source.predict(inputs, ())
        )
        return outputs

    def close(self) -> None:
        self._cleanup.close()


def verify_copy(
    copy: Any,
    batches: Sequence[Arrays],
    context: Context,
    twin: Callable[[Any], dict[str, Any]] | None = None,
    source_precision: str | None = None,
) -> None:
    """`copy` is a back end with `precision`. `twin` takes the source's back end, and gives options
    for a copy that is made the same way but stays in full precision. If that does not match the
    source, the error comes from state that copying loses, and not from rounding."""
    quiet = replace(context, note=lambda text: None)
    with opened_like(copy, quiet, precision=source_precision) as source:
        if copy.precision == "float64" and _is_float64_throughout(source, batches[0]):
            raise copy_refusal(
                copy.precision,
                "given these seeds it computes in float64 already, so it would be compared with "
                "itself. Give it float32 seeds, and float32 weights.",
            )
        expected = _outputs(source, batches)
        # A random model's copy may be about as far from it as it is from itself.
        allowed = max(_ROUNDING, _CHANCE * _error(_outputs(source, batches), expected)[0])
        options = twin and twin(source)
    if options:
        with opened_like(copy, quiet, precision=None, path=None, **options) as full:
            error, name = _error(_outputs(full, batches), expected)
        if error > allowed:
            raise copy_refusal(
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
        + (f" in {name!r}" if name else "")
        + "."
        + (far if _FAR < error < np.inf else "")
    )


@contextmanager
def opened_like(like: Any, context: Context, **options: Any) -> Iterator[Any]:
    """Set up another back end with these options in place of its own, and no `keep_float32`."""
    back_end = type(like)(**{k: v for k, v in like if k != "keep_float32"} | options)
    try:
        back_end.setup(context)
        yield back_end
    finally:
        getattr(back_end, "close", lambda: None)()


def _is_float64_throughout(back_end: Any, batch: Arrays) -> bool:
    with np.errstate(all="ignore"):
        types = [each.dtype for each in (*batch.values(), *back_end.predict(batch, ()).values())]
    is_low_precision = back_end.describe().precision not in (None, "float64")
    return not is_low_precision and {each.name for each in types if each.kind in "fV"} == {
        "float64"
    }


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
