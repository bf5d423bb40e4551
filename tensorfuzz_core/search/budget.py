"""Counts executions and seconds against a run's budgets."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.spec.arrays import Array

_LONGEST_BATCH_SECONDS = 3
_MOST_RESERVED_SHARE = 0.2


class RunBudget:
    def __init__(self, config: Config, times_seeds: bool) -> None:
        self._config = config
        self.times_seeds = times_seeds
        """Holds while a new run is prepared. A stored run's seeds were paid for the first time."""
        self.cut_seeds_short = False
        self.executions = 0
        self.seconds_before = 0.0
        """Time spent before the clock last started."""
        self.row_seconds = 0.0
        """What a row has taken lately."""
        self.reserved = 0.0
        """Seconds that the findings would need for shrinking."""
        self._started: float | None = None

    @contextmanager
    def clock_running(self) -> Iterator[None]:
        self._started = time.monotonic()
        try:
            yield
        finally:
            self.seconds_before, self._started = self.seconds, None

    @contextmanager
    def for_seeds(self, overtime: float = 0) -> Iterator[Callable[[], bool]]:
        """This is `Context.on_the_clock`. The work gets `overtime` even if no time is left."""
        ends = time.monotonic() + overtime

        def has_time() -> bool:
            is_out = self.times_seeds and not self.time_to_work() and time.monotonic() >= ends
            self.cut_seeds_short |= is_out
            return not is_out

        with self.clock_running() if self.times_seeds and self._started is None else nullcontext():
            yield has_time

    @property
    def seconds(self) -> float:
        return self.seconds_before + (
            0 if self._started is None else time.monotonic() - self._started
        )

    @property
    def seconds_left(self) -> float | None:
        limit = self._config.time_limit
        return None if limit is None else max(0.0, limit - self.seconds)

    def time_to_work(self) -> float:
        """Return the seconds left, which are endless for work that is off the clock."""
        left = self.seconds_left
        return math.inf if left is None or self._started is None else left

    @property
    def _time_to_search(self) -> float:
        most = _MOST_RESERVED_SHARE * (self._config.time_limit or 0)
        return self.time_to_work() - min(self.reserved, most)

    @property
    def executions_left(self) -> int | None:
        limit = self._config.executions
        return None if limit is None else max(0, limit - self.executions)

    def spend(self, count: int) -> Array:
        """Count rows that have run, and return their ids."""
        self.executions += count
        return np.arange(self.executions - count, self.executions) + 1

    def affordable(self, count: int) -> int:
        left = self.executions_left
        return count if left is None else max(0, min(count, left))

    def timely(self, count: int, may_shorten: bool) -> int:
        """Halve a batch until it fits the time left and, if it may, until it is short enough to
        save and stop on time. Not the latter under an execution budget, where runs must repeat."""
        seconds = self._time_to_search
        if may_shorten and self._config.executions is None:
            seconds = min(seconds, _LONGEST_BATCH_SECONDS)
        while count > 1 and count * self.row_seconds > seconds:
            count //= 2
        return count

    def spare(self, rows: int, iterations: int) -> int | None:
        """Return the executions that each of so many iterations of `rows` has for gradients."""
        left = math.inf if self.executions_left is None else self.executions_left
        if self.row_seconds:
            left = min(left, self._time_to_search / self.row_seconds)
        return None if left == math.inf else max(0, int(left) // iterations - rows)

    def stop_reason(self, findings: int) -> str | None:
        if findings == self._config.max_findings:
            return "max_findings"
        if self.executions_left == 0:
            return "executions"
        return "seconds" if self._time_to_search <= 0 else None
