"""The first mutants of a search, and how each fared. A later model can be tried on just these."""

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.execution.objective import Judgement, Objective
from tensorfuzz_core.spec.arrays import Array, Arrays, concatenate, prefixed, take

PASSED, _MILDEST = -np.inf, -1e300
# So many rows show a fault that one in 500 has. The bytes keep a checkpoint quick.
_MOST_ROWS, _MOST_BYTES = 2048, 2**23


def grades(failed: Array, severity: Array | None) -> Array:
    """Put rows in one order: those that pass, those that fail by severity, and then NaN."""
    ordered = (
        0.0
        if severity is None
        else np.nan_to_num(severity, nan=np.inf, posinf=np.inf, neginf=_MILDEST)
    )
    return np.where(failed, ordered, PASSED)


class Sample:
    def __init__(self, row_bytes: int) -> None:
        self._room = min(_MOST_ROWS, _MOST_BYTES // row_bytes)
        self.batches: list[Arrays] = []

    def add(self, run: Execution, judged: dict[Objective, Judgement]) -> None:
        if self._room <= 0:
            return
        rows = np.arange(min(self._room, len(run)))  # Not a slice, which would keep the batch.
        graded = {o.name: grades(each.failed, each.severity)[rows] for o, each in judged.items()}
        inputs = prefixed("inputs", take(run.inputs, rows))
        self.load_state({"seed_ids": run.seed_ids[rows]} | inputs | prefixed("grades", graded))

    def save_state(self) -> Arrays:
        return concatenate(self.batches)

    def load_state(self, state: Arrays) -> None:
        self.batches.append(state)
        self._room -= len(state["seed_ids"])
