"""A worker: it holds the models, the mutators and a copy of the corpus."""

import os
import pickle
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tensorfuzz_core.arrays import Array, Arrays, as_column, frozen, take
from tensorfuzz_core.breeding import Brood, Job
from tensorfuzz_core.evaluation import Evaluation
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.preparation import Preparation
from tensorfuzz_core.workers.messages import Reply, Thrown, Update, packed


class Worker:
    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._notes: list[str] = []
        self._held: dict[int, Arrays] = {}
        """The latest step's children, which stay here unless the driver asks for some."""

    def do(self, task: str, *arguments: Any) -> Reply:
        try:
            value, error = getattr(self, task)(*arguments), None
        except (Exception, SystemExit) as raised:
            value, error = None, Thrown.of(raised)
        notes = self._preparation.reporting.notes if hasattr(self, "_preparation") else []
        news, self._notes = notes[len(self._notes) :], notes
        return Reply(value, error, news)

    def load(self, folder: str, path: list[str], environment: dict[str, str], run: bytes) -> None:
        os.environ.update(environment)
        with suppress(OSError):  # On another machine, a run of live objects needs no folder.
            os.chdir(folder)
        sys.path += [each for each in path if each not in sys.path]
        config, files = pickle.loads(run)
        self._preparation = Preparation(config, files, self._cleanup)
        self._models = {each.component.key: each.component for each in self._preparation.runners}

    def equip(self, source: bytes) -> None:
        prepared = self._preparation.prepare(Regressions({}, {}), pickle.loads(source))
        self._breeder, self._corpus = (
            prepared.breeder,
            prepared.search.corpus,
        )

    def call(self, key: str, hook: str, arguments: dict[str, Any]) -> Any:
        with np.errstate(all="ignore"):
            result = self._models[key].call_unguarded(hook, **arguments)
        if hook == "predict" and isinstance(result, Mapping):  # Some tensors cannot be pickled.
            return {name: as_column(value) for name, value in result.items()}
        return result

    def update(self, update: Update) -> None:
        if update.keep is not None:
            self._corpus.retain(update.keep)
        self._corpus.append(update.inputs, update.facts)

    def produce(self, job: Job, update: Update) -> tuple[Brood, Evaluation | None]:
        self.update(update)
        brood, run = self._breeder.produce(job, self._corpus.view)
        return self._hold(job, brood), run and packed(run)

    def breed(self, job: Job, update: Update) -> Brood:
        self.update(update)
        return self._hold(job, self._breeder.breed(job, self._corpus.view))

    def run(self, inputs: Arrays, seed_ids: Array) -> Evaluation | None:
        return (run := self._breeder.run(frozen(inputs), seed_ids)) and packed(run)

    def rows(self, step: int, positions: Array) -> Arrays | None:
        return take(self._held[step], positions) if step in self._held else None

    def close(self) -> None:
        self._cleanup.close()

    def _hold(self, job: Job, brood: Brood) -> Brood:
        self._held = {job.step: brood.inputs}
        return replace(brood, inputs={})
