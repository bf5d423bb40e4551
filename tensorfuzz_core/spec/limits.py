"""A table under `inputs`, as the config holds it and as a domain is given it."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, StrictStr, field_validator

from tensorfuzz_core.spec.descriptions import Range

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(gt=0)]
_Positions = tuple[Annotated[int, Field(ge=0)], ...]
STRICT = ConfigDict(
    frozen=True,
    extra="forbid",
    arbitrary_types_allowed=True,
    defer_build=True,
    use_attribute_docstrings=True,
)


class InputConfig(BaseModel):
    """The limits on one column."""

    model_config = STRICT

    range: Any = None
    """[low, high], inclusive: numbers, or arrays that broadcast against a row."""
    domain: str | None = None
    """The set that each row is in: simplex, unit, one_hot, rotation, positive_definite or boxes."""
    drawn: bool | None = None
    """The seeds are arbitrary, so try corners first and shrink to round numbers."""
    max_change: Positive | None = None
    """How far any element may move from its seed. For text, the most edits."""
    levels: Annotated[int, Field(ge=2)] | None = None
    """This many evenly spaced values across the range."""
    fixed: _Positions | None = None
    """Positions along a row's last axis that keep the seed's value."""
    alphabet: Annotated[str, Field(min_length=1)] | None = None
    """The characters that text may hold."""
    max_length: Count | None = None
    """The most characters. Default: what the model reads, or twice the longest seed."""
    project: Callable[..., Any] | str | None = None
    """A function from a batch to valid inputs, run last."""
    shape: tuple[Count | str, ...] | None = None
    """The shape of one row, with a name for each axis whose size varies."""
    lengths: str | None = None
    """The column that says how much of the first named axis is real. The rest is padding."""
    choices: tuple[StrictStr | FiniteFloat, ...] | None = Field(default=None, min_length=1)
    """The only valid values: numbers, or text."""
    missing: bool | _Positions | None = None
    """NaN is a valid input: everywhere, or at these positions along a row's last axis."""
    whole: bool | _Positions | None = None
    """Floats hold only whole numbers: everywhere, or at these positions."""

    @field_validator("range")
    @classmethod
    def _parse_range(cls, value: Any) -> Range | None:
        if value is None:
            return None
        try:
            low, high = np.broadcast_arrays(*(np.asarray(end, np.float64) for end in value))
        except (TypeError, ValueError):
            raise ValueError("write it as [low, high]: two numbers, or two arrays") from None
        if not np.isfinite(high - low).all():
            raise ValueError("both ends, and the distance between them, must be finite")
        if (low > high).any() or (low == high).all():
            raise ValueError("the low end must come first, and be below the high end")
        return Range(low, high) if low.ndim else Range(float(low), float(high))
