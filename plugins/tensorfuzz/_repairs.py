"""What a repair works with, and what comes of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tensorfuzz.engine import Arrays, Context, Finding, Result


@dataclass(frozen=True, kw_only=True)
class Narrowing:
    """A low-precision copy whose back end takes the option `keep_float32`."""

    layers: Mapping[str, int]
    """The names that it takes, each with its count of weights. "." or "/" leads to a part."""
    narrow: int
    """How many weights are narrow."""
    total: int
    code: str
    """Python that makes the same copy without TensorFuzz."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Repair:
    """How a repair ended."""

    clean: bool
    """A new search of the repaired model found nothing. Only then is anything written."""
    keep_float32: tuple[str, ...] = ()
    """The layers or nodes that are no longer narrow or quantised."""
    changes: Mapping[str, str] = field(default_factory=dict)
    """For each layer, node or quantiser that was changed: why."""
    reason: str | None = None
    """Why it is not clean."""
    left: tuple[Finding, ...] = ()
    """What still fails."""
    narrow_share: float | None = None
    """The share of the weights that are still narrow or quantised."""
    bytes_before: int | None = None
    """The size of an ONNX file, and of any other model's weights."""
    bytes_after: int | None = None
    error_before: float | None = None
    """On the median seed, as a share of the output's usual size."""
    error_after: float | None = None
    seconds_before: float | None = None
    """For an ONNX file: what one row takes in ONNX Runtime, on this machine."""
    seconds_after: float | None = None
    files: tuple[Path, ...] = ()
    searches: int = 0
    executions: int = 0
    """In those searches."""
    peaks: Mapping[str, tuple[float, float]] = field(default_factory=dict, repr=False)
    """For each float16 layer: its largest value on the seeds, and on all that was searched out."""
    code: str | None = field(default=None, repr=False)
    """Python that makes the repaired model without TensorFuzz."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One version of the model, loaded beside its reference. It is replayed or searched, once."""

    context: Context
    replay: Callable[[], Result]
    """Try the seeds and the given findings."""
    search: Callable[[], Result]
    """Search with the run's budget and a new random seed."""
    closest: Callable[[], list[Arrays]]
    """After a search: the rows that came nearest to failing, each as a batch of one."""
