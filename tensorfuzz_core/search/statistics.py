"""What a search counts as it goes."""

from typing import Any

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.search.approaches import Approaches
from tensorfuzz_core.search.history import HistoryRecorder
from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.errors import TensorFuzzError

_MOST_DROPPED_IN_A_ROW = 20_000


class Statistics:
    def __init__(self, approaches: Approaches) -> None:
        self.approaches, self.recorder = approaches, HistoryRecorder()
        self.started = self.any_mutant_ran = False
        self.iterations = 0
        self.admitted = 0
        """Rows that were novel."""
        self.skipped = 0
        """Rows that some objective could not judge."""
        self.dropped = self._dropped_in_a_row = 0
        """Mutants that broke a limit, and were not run."""

    def count(self, mutants: int, run: Execution | None) -> None:
        """`run` holds those of the mutants that kept to the limits."""
        self.dropped += mutants - len(run or ())
        self._dropped_in_a_row = 0 if run else self._dropped_in_a_row + mutants
        if self._dropped_in_a_row >= _MOST_DROPPED_IN_A_ROW:
            raise self._nothing_tested()
        if run:
            self.any_mutant_ran |= bool(run.ran.any())
            self.approaches.record(run.model.risks)

    def check_something_was_tested(self) -> None:
        if self._dropped_in_a_row == self.dropped > 0 and not self.any_mutant_ran:
            raise self._nothing_tested()

    def save_state(self) -> dict[str, Any]:
        return {
            "started": self.started,
            "steps": self.iterations,
            "dropped": self.dropped,
            "admitted": self.admitted,
            "dropped_in_a_row": self._dropped_in_a_row,
            "any_mutant_ran": self.any_mutant_ran,
            "skipped": self.skipped,
        }

    def load_state(self, state: Arrays) -> None:
        self.started, self.any_mutant_ran = bool(state["started"]), bool(state["any_mutant_ran"])
        self.iterations, self.admitted = int(state["steps"]), int(state["admitted"])
        self.skipped = int(state["skipped"])
        self.dropped, self._dropped_in_a_row = int(state["dropped"]), int(state["dropped_in_a_row"])

    def _nothing_tested(self) -> TensorFuzzError:
        return TensorFuzzError(
            f"{self._dropped_in_a_row:,} mutants in a row broke the input limits, so nothing is "
            "being tested. Either `project` leaves the other limits, or a mutator gives NaN."
        )
