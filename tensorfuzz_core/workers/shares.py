"""One worker's share of a batch, seen through whatever becomes of the worker."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.search.mutation import Job, Mutants, MutationStage
from tensorfuzz_core.spec.arrays import Array, Arrays, frozen, take
from tensorfuzz_core.spec.exchange import Corpus
from tensorfuzz_core.workers.link import Link, Ticket, WorkerLostError
from tensorfuzz_core.workers.messages import unpacked

_ATTEMPTS = 2


class Share:
    """It is sent as soon as it is made. `made` holds the children if the driver has made them."""

    def __init__(self, link: Link, job: Job, corpus: Corpus, made: Mutants | None) -> None:
        self._link, self._job, self._corpus, self._made = link, job, corpus, made
        self._ticket = link.persist(self._send)

    @cached_property
    def result(self) -> tuple[Mutants, Execution | None] | None:
        """None if it hangs a worker, or ends two."""
        for _ in range(_ATTEMPTS):
            try:
                if self._link.is_replaced(self._ticket):
                    self._ticket = self._send()
                reply = self._link.receive(self._ticket)
                return (self._made, reply) if self._made else reply
            except WorkerLostError as lost:
                self._link.replace(lost)
                if lost.loss.hung:
                    break
        return None

    def finished(self, stage: MutationStage) -> tuple[Mutants, Execution | None]:
        """What workers cannot finish the driver does, a call at a time, and so finds the rows."""
        if self.result:
            return self.result[0], self.result[1] and unpacked(self.result[1])
        made = self._made = self._made or stage.mutate(self._job, self._corpus)
        return made, stage.run(made.inputs, made.schedule.seed_ids, self._job.watch)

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
