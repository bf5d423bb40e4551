"""Counts executions and seconds against a run's budgets."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.spec.arrays import Array

_LONGEST_STEP_SECONDS = 3


class Budget:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.executions = 0
        self.seconds_before = 0.0
        """Time spent searching before the clock last started."""
        self._started: float | None = None

    @contextmanager
    def clock_running(self, running: bool = True) -> Iterator[None]:
        before = self._started is not None
        self._set_clock(running)
        try:
            yield
        finally:
            self._set_clock(before)

    def _set_clock(self, running: bool) -> None:
        self.seconds_before, self._started = self.seconds, time.monotonic() if running else None

    @property
    def seconds(self) -> float:
        return self.seconds_before + (time.monotonic() - self._started if self._started else 0)

    @property
    def seconds_left(self) -> float | None:
        limit = self._config.time_limit
        return None if limit is None else max(0.0, limit - self.seconds)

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

    def brief(self, count: int) -> int:
        """Halve a step until it is short enough to save and stop on time.

        Not under an execution budget, where the clock must have no say, so that runs repeat.
        """
        if self._config.executions is None and self.seconds > _LONGEST_STEP_SECONDS:
            while count > 1 and count * self.seconds / self.executions > _LONGEST_STEP_SECONDS:
                count //= 2
        return count

    def stop_reason(self, findings: int) -> str | None:
        if findings == self._config.max_findings:
            return "max_findings"
        if self.executions_left == 0:
            return "executions"
        return "seconds" if self.seconds_left == 0 else None
