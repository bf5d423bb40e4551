"""Keeps account of the times that a model's process is lost, until a failure explains each."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.execution.patience import Patience
from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.errors import HUNG, ProcessLostError

SUPERVISION: ContextVar[Any] = ContextVar("supervision", default=None)
"""The command's `Supervision`, in a process that another one watches."""


class Guard:
    def __init__(self, config: Config) -> None:
        self.patience, self.config = Patience(config.call_limit), config
        self.time_left: Callable[[], float] = lambda: math.inf
        self.journal: Any = None
        """Keeps the batch that is under way on disk."""
        self.suspects: dict[str, tuple[Arrays, Array]] = {}
        """By how a process was lost: the rows and seed ids that were under way."""
        self._lost, self._explained = set[str](), set[str]()
        self._batch: tuple[Arrays, Array] | None = None
        self._is_running = self._suspects_hang = self.has_hung = False
        self._waited_for: Arrays | None = None
        self._hung_row: Arrays | None = None

    @contextmanager
    def running(self, inputs: Arrays, seed_ids: Array) -> Iterator[None]:
        if self.journal:
            self.journal.write(inputs, seed_ids)
        self._batch, self._is_running = (inputs, seed_ids), True
        try:
            yield
        finally:
            self._is_running = False

    @property
    def is_hasty(self) -> bool:
        """Once a call has hung, the search cannot wait so long for each. Confirming still does."""
        return self._suspects_hang and self._is_running and self._waited_for is None

    @contextmanager
    def waiting_for(self, row: Arrays) -> Iterator[None]:
        """Give a row the whole timeout, unless it has just had that."""
        last = self._hung_row
        is_known = last is not None and all(np.array_equal(row[n], last[n]) for n in last)
        self._waited_for = None if is_known else row
        try:
            yield
        finally:
            self._waited_for = None

    def lose(self, loss: ProcessLostError) -> None:
        if loss.hung and self.is_hasty:
            return
        self._lost.add(loss.how)
        self._suspects_hang |= loss.hung
        if loss.hung and self._waited_for is not None:
            self._hung_row, self.has_hung = self._waited_for, True

    def suspect(self, how: str, batch: tuple[Arrays, Array] | None = None) -> None:
        """By default, the last batch that this process ran."""
        if (batch := batch or self._batch) and how not in self._explained:
            self.suspects[how] = batch

    def is_unexplained(self, error: object) -> bool:
        return isinstance(error, ProcessLostError) and error.how not in self._explained

    def excuse_hang(self, seconds: float) -> None:
        """Every row of a batch has come back alone. If that took long, the batch was only slow."""
        self.patience.longest = max(self.patience.longest, seconds)
        self._suspects_hang = self.has_hung
        if seconds > self.patience.timeout / 2:
            self._lost.discard(HUNG)
            self.suspects.pop(HUNG, None)

    def explain(self, errors: Iterable[Any]) -> None:
        """These are the errors of rows that are reported."""
        for how in {each.how for each in errors if self.is_unexplained(each)}:
            self._explained.add(how)
            self.suspects.pop(how, None)

    def unchecked(self) -> Iterator[str]:
        for how in () if self.config.allow_flaky else sorted(self._lost - self._explained):
            yield (
                f"The model's process {how}, and no finding accounts for that. If it ran out of "
                "memory, lower `batch_size`. If it was only slow, raise `timeout`. "
                "`allow_flaky` accepts it. Any batch that was under way is the run's fatal.npz."
            )

    def save_state(self) -> dict[str, list[str]]:
        return {"lost": sorted(self._lost), "explained": sorted(self._explained)}

    def load_state(self, state: Mapping[str, list[str]]) -> None:
        self._lost.update(state["lost"])
        self._explained.update(state["explained"])
        self.has_hung |= HUNG in self._explained
        self._suspects_hang |= self.has_hung
