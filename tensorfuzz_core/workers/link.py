"""The driver's hold on one worker, which it can replace."""

import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import IO, Any, TypeVar

import numpy as np

from tensorfuzz_core.execution.patience import LOADING, SLOWDOWN
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.search.mutation import Job
from tensorfuzz_core.spec.arrays import Array, Arrays, is_ragged, take
from tensorfuzz_core.spec.errors import HUNG, ProcessLostError, TensorFuzzError
from tensorfuzz_core.spec.exchange import Corpus
from tensorfuzz_core.workers.messages import Update
from tensorfuzz_core.workers.worker import Worker

_T = TypeVar("_T")
_CLOSING_SECONDS = 2
_UPDATE_BYTES = 2**26


class WorkerLostError(TensorFuzzError):
    def __init__(self, loss: ProcessLostError) -> None:
        self.loss = loss
        hint = " If it is only slow, raise `timeout`." if loss.hung else ""
        super().__init__(f"A process {loss.how} while it loaded the model or ran its seeds.{hint}")


@dataclass(frozen=True)
class Ticket:
    actor: Any
    seconds: float
    reply: Any
    inputs: Any = None
    """Of a job's children. They lie in the launcher's store, and so outlive the worker."""


class Link:
    def __init__(
        self,
        launcher: Component,
        timeout: float,
        note: Callable[[str], None],
        on_loss: Callable[[ProcessLostError], None],
        stack_file: IO[str],
    ) -> None:
        self._launcher, self._timeout, self._note = launcher, timeout, note
        self._on_loss, self.stack_file = on_loss, stack_file
        self.actor: Any = None
        self._template: Any = None
        """A worker that is set up, and only ever cloned."""
        self._setup: list[tuple[Any, ...]] = []
        self._starting: list[Ticket] = []
        self._known_ids: Array | None = None
        """Those in the worker's copy of the corpus, once that holds more than the seeds."""
        self.longest = 0.0

    def set_up(self, task: str, *arguments: Any) -> None:
        """Start a task that any replacement will need too."""
        self._setup.append((task, *arguments))
        self._start(self._setup[-1])

    def wait_until_ready(self) -> None:
        while self._starting:
            self.receive(self._starting.pop(0), counts=False)

    def replace(self, lost: WorkerLostError) -> None:
        self._on_loss(lost.loss)
        self.stop()
        self._known_ids, self._starting = None, []
        self.actor = self._template and self._launcher.call("clone", process=self._template)
        if self.actor is None:
            for task in self._setup:
                self._start(task)
            self.wait_until_ready()
            if clone := self._launcher.call("clone", process=self.actor):
                self._template, self.actor = self.actor, clone

    def close(self) -> None:
        if self.actor is not None:
            self.receive(self.send("close", seconds=_CLOSING_SECONDS))

    def stop(self, for_good: bool = False) -> None:
        for process in filter(None, [self.actor, for_good and self._template]):
            self._launcher.call("kill", process=process)
        self.actor = None

    def ask(self, task: str, *arguments: Any, seconds: float | None = None) -> Any:
        return self.receive(self.send(task, *arguments, seconds=seconds))

    def persist(self, work: Callable[[], _T]) -> _T:
        """Do some work, and again on a new worker if this one has died."""
        try:
            self.wait_until_ready()
            return work()
        except WorkerLostError as lost:
            if lost.loss.hung:
                raise
            self.replace(lost)
        return work()

    def send(self, task: str, *arguments: Any, seconds: float | None = None) -> Ticket:
        return self._submit("do", (task, *arguments), 1, seconds or self._patience)

    def send_job(self, task: str, job: Job, corpus: Corpus) -> Ticket:
        return self._submit("do_job", (task, job, self._update_for(corpus)), 2, self._patience)

    def is_replaced(self, ticket: Ticket) -> bool:
        return ticket.actor is not self.actor

    @property
    def _patience(self) -> float:
        return max(self._timeout, SLOWDOWN * self.longest)

    def inputs_of(self, ticket: Ticket) -> Arrays:
        inputs: Arrays = self._get(ticket.inputs, ticket.seconds)
        return inputs

    def receive(self, ticket: Ticket, counts: bool = True) -> Any:
        waited_from = time.monotonic()
        reply = self._get(ticket.reply, ticket.seconds)
        if counts:
            self.longest = max(self.longest, time.monotonic() - waited_from)
        for text in reply.notes:
            self._note(text)
        if reply.error:
            raise reply.error.rebuilt()
        return reply.value

    def _submit(self, method: str, arguments: Any, results: int, seconds: float) -> Ticket:
        futures = self._launcher.call(
            "submit", process=self.actor, method=method, arguments=arguments, results=results
        )
        return Ticket(self.actor, seconds, *futures)

    def _get(self, future: Any, seconds: float) -> Any:
        try:
            return self._launcher.call_unguarded("fetch", future=future, seconds=seconds)
        except (TimeoutError, ConnectionError) as error:
            how = HUNG if isinstance(error, TimeoutError) else getattr(error, "how", "died")
            raise WorkerLostError(ProcessLostError(how, self.stack_file.read())) from error

    def _update_for(self, corpus: Corpus) -> Update:
        """Return what makes the worker's corpus this one, which for a job that is done again may be
        an earlier one. A long backlog is sent ahead, in pieces."""
        known = self._known_ids
        known = np.flatnonzero(corpus.ids == corpus.parent_ids) + 1 if known is None else known
        start = int(np.searchsorted(corpus.ids, known[-1], "right"))
        keep = np.isin(known, corpus.ids[:start]) if start < len(known) else None
        self._known_ids = corpus.ids.copy()
        facts = {f.name: getattr(corpus, f.name) for f in fields(corpus) if f.name != "inputs"}
        piece = max(1, _UPDATE_BYTES * len(corpus) // _bytes(corpus.inputs))
        while True:
            rows = slice(start, start := start + piece)
            update = Update(keep=keep, inputs=take(corpus.inputs, rows), facts=take(facts, rows))
            if start >= len(corpus):
                return update
            self.ask("update", update)
            keep = None

    def _start(self, task: tuple[Any, ...]) -> None:
        self.actor = self.actor or self._launcher.call("spawn", actor=Worker)
        self._starting.append(self.send(*task, seconds=LOADING * self._timeout))


def _bytes(columns: Arrays) -> int:
    return sum(len(c) * c[-1].nbytes if is_ragged(c) else c.nbytes for c in columns.values())
