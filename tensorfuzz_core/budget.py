"""Counts executions and seconds against a run's budgets."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tensorfuzz_core.config import Config


class Budget:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.executions = 0
        self._started = time.monotonic()

    def start_clock(self) -> None:
        self._started = time.monotonic()

    @contextmanager
    def clock_paused(self) -> Iterator[None]:
        paused = time.monotonic()
        try:
            yield
        finally:
            self._started += time.monotonic() - paused

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def seconds_left(self) -> float | None:
        limit = self._config.time_limit
        return None if limit is None else max(0.0, limit - self.seconds)

    @property
    def executions_left(self) -> int | None:
        limit = self._config.executions
        return None if limit is None else limit - self.executions

    def affordable(self, count: int) -> int:
        left = self.executions_left
        return count if left is None else max(0, min(count, left))

    def stop_reason(self, findings: int) -> str | None:
        if findings == self._config.max_findings:
            return "max_findings"
        if self.executions_left == 0:
            return "executions"
        return "seconds" if self.seconds_left == 0 else None
