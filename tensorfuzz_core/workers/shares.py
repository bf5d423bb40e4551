"""One worker's share of a batch, seen through whatever becomes of the worker."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.search.mutation import Job, Mutants
from tensorfuzz_core.spec.arrays import Array, Arrays, frozen, take
from tensorfuzz_core.spec.errors import FatalInputError, TensorFuzzError
from tensorfuzz_core.spec.exchange import Corpus
from tensorfuzz_core.workers.link import Link, Ticket, WorkerLostError

_ATTEMPTS = 3


class Share:
    """It is sent as soon as it is made. `made` holds the children if the driver has made them."""

    def __init__(
        self,
        link: Link,
        job: Job,
        corpus: Corpus,
        made: Mutants | None,
        note: Callable[[str], None],
    ) -> None:
        self._link, self._job, self._corpus, self._made, self._note = link, job, corpus, made, note
        self._ticket = link.persist(self._send)

    @cached_property
    def result(self) -> tuple[Mutants, Execution | None]:
        for attempt in range(_ATTEMPTS):
            try:
                if self._link.is_replaced(self._ticket):
                    self._ticket = self._send()
                reply = self._link.receive(self._ticket)
                return (self._made, reply) if self._made else reply
            except WorkerLostError as error:
                lost = error
            self._note(f"A worker {lost.what}, and was replaced.")
            self._link.replace()
            if attempt == 1 or (lost.hung and not attempt):
                self._look_for_a_fatal_input()
        raise TensorFuzzError(
            f"Workers were lost {_ATTEMPTS} times on one batch, and on none of its inputs alone. "
            f"The last {lost.what}. If they run out of memory, lower batch_size."
        )

    def rows(self, positions: Array) -> Arrays:
        """Return copies of some children, since a view would keep them all in shared memory."""
        return frozen(deepcopy(dict(take(self._inputs, positions))))

    @cached_property
    def _inputs(self) -> Arrays:
        if self._made:
            return self._made.inputs
        try:
            return self._link.inputs_of(self._ticket)
        except WorkerLostError:  # Its whole machine has gone.
            return self._link.persist(self._mutate).inputs

    def _send(self) -> Ticket:
        if self._made:
            return self._link.send(
                "run", self._made.inputs, self._made.schedule.seed_ids, self._job.watch
            )
        return self._link.send_job("mutate_and_run", self._job, self._corpus)

    def _mutate(self) -> Mutants:
        ticket = self._link.send_job("mutate", self._job, self._corpus)
        mutants: Mutants = self._link.receive(ticket)[0]
        return replace(mutants, inputs=self._link.inputs_of(ticket))

    def _look_for_a_fatal_input(self) -> None:
        """One row at a time, which costs one more worker where halving would cost a dozen."""
        mutants, started = self._made or self._mutate(), time.monotonic()
        inputs, seed_ids = mutants.inputs, mutants.schedule.seed_ids
        for rows in np.arange(len(seed_ids))[:, None]:
            try:
                self._link.persist(
                    partial(
                        self._link.ask, "run", take(inputs, rows), seed_ids[rows], self._job.watch
                    )
                )
            except WorkerLostError as lost:
                raise FatalInputError(
                    f"The model {'hangs' if lost.hung else 'crashes its process'} on an input made "
                    f"from seed {seed_ids[rows][0]}: a worker {lost.what} on it, run alone.",
                    take(inputs, rows),
                ) from None
        self._link.longest = max(self._link.longest, time.monotonic() - started)
