"""What a copy of a model in a narrower format must be.

The policy is the same for every back end. Each float weight and each float operation takes the new
format. Whole and complex numbers stay as they are. The run's inputs stay wide, and are rounded as
they enter the copy, so a reference is given the same rows. A layer that stays wide is an error,
unless `keep_float32` names it.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

from pydantic import model_validator

from tensorfuzz import ConfigError
from tensorfuzz.metrics.formats import FORMATS

Precision: TypeAlias = Literal["float16", "bfloat16", "float64"]
INPUTS = "inputs"
"""In `keep_float32`: the inputs are not rounded as they enter."""


def keeping_needs_precision(also_wide: bool = False) -> Any:
    """Return a validator for a back end that has both options."""
    refused = (None, "float32") if also_wide else (None, "float32", "float64")

    def check(options: Any) -> Any:
        if options.keep_float32 and options.precision in refused:
            raise ValueError("keep_float32 is for a narrow copy, so set `precision` too")
        return options

    return model_validator(mode="after")(check)


def refusal(precision: str, reason: object) -> ConfigError:
    reason = " ".join(str(reason).split())[:300]
    return ConfigError(f"Cannot make a {precision} copy of the model: {reason}")


def left_wide(precision: str, layers: Mapping[str, str]) -> dict[str, str]:
    """Of layers and the types that they compute in, return those that the copy did not reach."""
    types = {name: dtype.removeprefix("torch.") for name, dtype in layers.items()}
    return {name: dtype for name, dtype in types.items() if dtype in FORMATS.keys() - {precision}}


def check_copy(precision: str, layers: Mapping[str, str]) -> None:
    for name, dtype in left_wide(precision, layers).items():
        raise refusal(precision, f"its layer {name!r} insists on {dtype}.")


def coarsest(dtypes: Iterable[str]) -> str | None:
    known = FORMATS.keys() & {dtype.removeprefix("torch.") for dtype in dtypes}
    return max(known, key=lambda name: FORMATS[name].eps, default=None)
