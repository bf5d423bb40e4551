"""What a repair works with, and what comes of it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.descriptions import Context
from tensorfuzz_core.spec.results import Finding, Result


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


class Workshop(Protocol):
    """A stored run, and the means to try other versions of its model."""

    run: Result
    model: Mapping[str, Any]
    """The model's table. `use` is its back end, and paths are absolute."""
    output: Path | None
    rounds: int
    """The most searches."""
    quiet: bool

    def trial(
        self, changes: Mapping[str, Any], findings: Sequence[Finding] = (), reporter: object = None
    ) -> AbstractContextManager[Trial]:
        """`changes` go over the model's table."""

    def config(self) -> bytes:
        """Return the latest trial that was searched, as TOML that `run` and `compare` take."""

    def write(self, files: Mapping[Path, bytes]) -> None:
        """Write all of them or none, and replace nothing."""
