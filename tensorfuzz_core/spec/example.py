"""One row that failed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tensorfuzz_core.spec.arrays import Array, Arrays, prefixed, under
from tensorfuzz_core.spec.results import Finding


@dataclass(frozen=True, kw_only=True, eq=False)
class Example:
    inputs: Arrays
    """A batch of one row."""
    seed_id: int
    severity: float | None
    lineage: tuple[str, ...]
    """Empty for a seed."""
    mates: Arrays | None = None
    """The other rows of its batch, which go before it."""

    @classmethod
    def of(cls, finding: Finding) -> Self:
        return cls(
            inputs={name: row[None] for name, row in finding.inputs.items()},
            seed_id=finding.seed_id,
            severity=finding.severity,
            lineage=finding.lineage,
            mates=finding.mates,
        )

    @property
    def seed_ids(self) -> Array:
        return np.array([self.seed_id])

    def is_worse_than(self, other: "Example") -> bool:
        if self.severity is None:
            return False
        return other.severity is None or self.severity > other.severity

    def save_state(self) -> Arrays:
        """Only examples that have a severity are saved."""
        facts = {"seed_id": self.seed_id, "severity": self.severity, "lineage": self.lineage}
        rows = prefixed("inputs", self.inputs) | prefixed("mates", self.mates or {})
        return {n: np.array(v) for n, v in facts.items()} | rows

    @classmethod
    def from_state(cls, state: Arrays) -> Self:
        return cls(
            inputs=under("inputs", state),
            seed_id=int(state["seed_id"]),
            severity=float(state["severity"]),
            lineage=tuple(state["lineage"].tolist()),
            mates=under("mates", state) or None,
        )
