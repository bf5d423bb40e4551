"""A worker: it holds the models, the mutators and a copy of the corpus."""

import faulthandler
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.execution.watch import Watch
from tensorfuzz_core.host.reporting import Reporting
from tensorfuzz_core.search.corpus import CorpusStore
from tensorfuzz_core.search.mutation import Job, Mutants, MutationStage
from tensorfuzz_core.spec.arrays import Array, Arrays, as_rows, frozen
from tensorfuzz_core.workers.messages import Reply, Thrown, Update, packed


class _Preparation(Protocol):
    """What a worker needs of a run. It comes pickled from the driver."""

    reporting: Reporting

    @property
    def runners(self) -> list[Runner]: ...

    def for_worker(self, seeds: object) -> tuple[MutationStage, CorpusStore]: ...


Preparing = Callable[[ExitStack], _Preparation]


class Worker:
    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._notes: list[str] = []

    def do(self, task: str, *arguments: Any) -> Reply:
        try:
            value, error = getattr(self, task)(*arguments), None
        except BaseException as raised:
            value, error = None, Thrown.of(raised)
        notes = self._preparation.reporting.notes if hasattr(self, "_preparation") else []
        news, self._notes = notes[len(self._notes) :], notes
        return Reply(value, error, news)

    def do_job(self, task: str, job: Job, update: Update) -> tuple[Reply, Arrays]:
        """The children's inputs are a second result, which the driver reads only if it must."""
        if (reply := self.do(task, job, update)).error:
            return reply, {}
        mutants, run = reply.value
        return replace(reply, value=(replace(mutants, inputs={}), run)), dict(mutants.inputs)

    def load(
        self, folder: str, path: list[str], environment: dict[str, str], run: bytes, stacks: str
    ) -> None:
        os.environ.update(environment)
        with suppress(OSError):  # On another machine, a run of live objects needs no folder.
            os.chdir(folder)
        sys.path += [each for each in path if each not in sys.path]
        self._preparation: _Preparation = pickle.loads(run)(self._cleanup)
        self._models = {each.component.key: each.component for each in self._preparation.runners}
        with suppress(OSError):  # The driver reads where a crash was, if it is on this machine.
            faulthandler.enable(os.open(stacks, os.O_WRONLY | os.O_APPEND))

    def equip(self, source: bytes) -> None:
        self._stage, self._corpus = self._preparation.for_worker(pickle.loads(source))

    def call(self, key: str, hook: str, arguments: dict[str, Any]) -> Any:
        with np.errstate(all="ignore"):
            result = self._models[key].call_unguarded(hook, **arguments)
        if hook == "predict" and isinstance(result, Mapping):  # Some tensors cannot be pickled.
            return {n: v if isinstance(v, np.ndarray) else as_rows(v) for n, v in result.items()}
        return result

    def update(self, update: Update) -> None:
        if update.keep is not None:
            self._corpus.retain(update.keep)
        self._corpus.append(update.inputs, update.facts)

    def mutate_and_run(self, job: Job, update: Update) -> tuple[Mutants, Execution | None]:
        mutants, _ = self.mutate(job, update)
        return mutants, self.run(mutants.inputs, mutants.schedule.seed_ids, job.watch)

    def mutate(self, job: Job, update: Update) -> tuple[Mutants, None]:
        self.update(update)
        return self._stage.mutate(job, self._corpus.view), None

    def run(self, inputs: Arrays, seed_ids: Array, watch: Watch) -> Execution | None:
        return (run := self._stage.run(frozen(inputs), seed_ids, watch)) and packed(run)

    def close(self) -> None:
        self._cleanup.close()
