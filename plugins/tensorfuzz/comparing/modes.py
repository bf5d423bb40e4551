"""What a model is held to. Each mode but the last can earn a pass by itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorfuzz.comparing.ranges import Usage
from tensorfuzz.comparing.twin.twin import Twin


@dataclass(frozen=True, kw_only=True)
class Exact:
    """The model rounds no more than its source does, so it is held to the source's values."""

    tolerance: float
    twin: Twin | None
    """It tells the graph's faults from the runtime's, and finds the layer."""
    obstacle: str | None = None
    """Why there is no twin."""


@dataclass(frozen=True, kw_only=True)
class AgainstFloat64(Exact):
    """The reference is in float64, so float32's own rounding is what is under test."""


@dataclass(frozen=True, kw_only=True)
class Rounded:
    """The twin is held to the source's values, and the model to what its graph says."""

    tolerance: float
    twin: Twin
    source_rounds: bool
    """Then the source's own rounding is taken out too."""
    weight_noise: float
    """What a defect must stand out from, for the weights whose rounding cannot be undone."""
    sure_error: float
    """If the seeds as a whole are further off than that noise explains, a row with this error or
    another label shares their defect. Otherwise it is infinite."""
    rounding_noise: float
    """What all the rounding does to the median seed."""
    usage: Mapping[str, Usage]
    """What the seeds ask of each calibrated quantiser."""
    unchecked_ranges: Sequence[str]
    """Why an input's quantiser could not be set against the stated range."""
    uncovered: Mapping[str, Usage]
    """The input quantisers that miss a part of the stated range, and what that asks of them."""


@dataclass(frozen=True, kw_only=True)
class BlackBox:
    """Rounding cannot be told from a defect, so only a budget of the user's gives a verdict."""

    tolerance: float
    obstacle: str
    source_is_random: bool = False
    twin: None = None


Mode: TypeAlias = Exact | Rounded | BlackBox
