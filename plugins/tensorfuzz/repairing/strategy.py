"""What the loop asks of each strategy for changing a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensorfuzz import Arrays, Context, Finding
from tensorfuzz.comparing.comparison import Comparison


class StuckError(Exception):
    """The repair can go no further. `left` is what still fails."""

    def __init__(self, reason: str, left: Sequence[Finding] = ()) -> None:
        self.reason, self.left = reason, tuple(left)


class Product(NamedTuple):
    files: dict[Path, bytes]
    narrow_share: float
    bytes_before: int
    bytes_after: int
    code: str | None = None
    seconds_before: float | None = None
    seconds_after: float | None = None


class Strategy(ABC):
    """A part is a layer or a node. A kept part computes in float32."""

    def __init__(self, parts: Mapping[str, int]) -> None:
        self.parts = parts
        """The outermost parts, each with its count of weights."""
        self.kept: dict[str, str] = {}
        """Each with the reason."""
        self.needed: set[str] = set()
        """The kept parts that there is no point in trying without."""
        self.other_changes: dict[str, str] = {}
        self.on_trial: Callable[[], None] = lambda: None
        """For a strategy that runs versions of the model by itself."""

    @abstractmethod
    def patch(
        self, comparison: Comparison, findings: Sequence[Finding], rows: Sequence[Arrays]
    ) -> bool:
        """Change what fails or nearly fails on these rows. Return whether anything changed."""

    @abstractmethod
    def options(self, kept: Collection[str]) -> dict[str, Any]:
        """Return what to change in the model's table, so that these parts are kept."""

    @abstractmethod
    def product(self, context: Context, rows: Sequence[Arrays]) -> Product:
        """Return the result, once it has held on these rows in the plain runtime.

        `context` is that of the trial that was clean.
        """

    def has_headroom(self, comparison: Comparison, rows: Sequence[Arrays]) -> bool:
        return True

    def inside(self, part: str) -> list[str]:
        return []

    def weight(self, part: str) -> int:
        return self.parts.get(part, 0)


def rows_of(findings: Sequence[Finding]) -> list[Arrays]:
    """Return their inputs, each as a batch of one row."""
    return [{name: row[None] for name, row in each.inputs.items()} for each in findings]
