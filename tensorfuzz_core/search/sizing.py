"""How many rows run together."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.execution.executor import Executor
from tensorfuzz_core.search.budget import RunBudget
from tensorfuzz_core.spec.arrays import Array

SMALLEST_BATCH, _LARGEST_BATCH, _LARGEST_SEED_BATCH = 32, 8192, 256
# Text is mutated and read a row at a time, so larger batches would only mean fewer generations.
_LARGEST_TEXT_BATCH = 64
_BATCH_BYTES, _LEAST_OUTPUT_BYTES = 2**25, 2**20
_COPIES_OF_OUTPUTS = 32  # Judging and covering a batch make up to so many, some of them wider.
_BATCHES_BEFORE_DOUBLING = 50
_SECONDS_TO_JUDGE = 2  # At least, so that what the seeds gave is seldom left unread.
_OVERLAPPED, _OVERLAPPED_BY_CLOCK, _BATCHES_BEFORE_OVERLAP = 4, 12, 8


@dataclass(frozen=True)
class Sizing:
    config: Config
    preset_size: int | None
    input_bytes: int
    executor: Executor
    growth: float
    """How many times as large as the first seed a row can be."""
    mutates_text: bool

    @property
    def is_fixed(self) -> bool:
        return bool(self.config.batch_size or self.preset_size)

    def batch_size(self, mutants_so_far: int = 10**12) -> int:
        """Small batches climb in fewer executions and large ones run faster, so the size doubles
        as the run goes on. No clock is involved, which keeps runs repeatable."""
        workers = self.config.workers
        periods = mutants_so_far // (2 * workers * SMALLEST_BATCH * _BATCHES_BEFORE_DOUBLING)
        size = min(
            SMALLEST_BATCH << periods.bit_length(),
            _LARGEST_TEXT_BATCH if self.mutates_text else _LARGEST_BATCH,
            _BATCH_BYTES // self.input_bytes,
        )
        most = max(workers, self.most_rows(self.growth))
        return self.config.batch_size or min(self.preset_size or workers * max(1, size), most)

    def most_rows(self, growth: float = 1) -> int:
        """Return how many rows' outputs there is the memory to judge together."""
        room = min(
            _BATCH_BYTES, max(self.config.corpus_memory // _COPIES_OF_OUTPUTS, _LEAST_OUTPUT_BYTES)
        )
        return max(1, room // max(1, int(self.executor.output_bytes * growth)))

    def pace(self, mutants_so_far: int, budget: RunBudget, overlap: bool) -> tuple[int, int]:
        """Return the rows in each of the next iterations, and how many of those overlap."""
        size, fewest = self.batch_size(mutants_so_far), self.config.workers * SMALLEST_BATCH
        # The first has nothing to overlap with, so more are better where the clock cuts them short.
        is_timed = not (self.config.executions or self.config.has_workers or self.is_fixed)
        most = _OVERLAPPED_BY_CLOCK if is_timed else _OVERLAPPED
        # Many faults take only a few batches, if each knows what the last one found.
        iterations = most if overlap and mutants_so_far >= _BATCHES_BEFORE_OVERLAP * size else 1
        count = budget.timely(budget.affordable(size * iterations), may_shorten=not self.is_fixed)
        iterations = max(
            1, min(iterations, count // (size if self.is_fixed else min(size, fewest)))
        )
        return min(size, count // iterations), iterations

    def for_seeds(self, count: int, budget: RunBudget) -> Iterator[int]:
        """Yield batch sizes until the seeds or the time run out. The first row runs alone, to show
        what a row takes. That is off the clock, since it is when most runtimes finish loading."""
        size = 1
        while size:
            is_first, started = not budget.executions, time.monotonic()
            with nullcontext() if is_first else budget.for_seeds():
                yield size
                budget.executions += size
                budget.row_seconds = (time.monotonic() - started) / size
            with budget.for_seeds():
                size = min(
                    self.config.batch_size or min(self.batch_size(), _LARGEST_SEED_BATCH),
                    count - budget.executions,
                )
                size = budget.timely(size, may_shorten=False) if budget.time_to_work() else 0

    def for_judging(self, count: int, budget: RunBudget) -> Iterator[Array]:
        """Yield masks of the seeds, in parts that fit the memory and the time."""
        done, most, places = 0, max(self.config.batch_size or 0, self.most_rows()), np.arange(count)
        size = min(most, SMALLEST_BATCH if budget.times_seeds and self.config.time_limit else count)
        with budget.for_seeds(_SECONDS_TO_JUDGE) as has_time:
            while done < count and (not done or has_time()):
                yield (done <= places) & (places < done + size)
                done, size = done + size, min(most, 2 * size, max(size, _LARGEST_SEED_BATCH))
