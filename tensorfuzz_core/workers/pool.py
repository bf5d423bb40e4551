"""Shares each batch among the workers. The driver keeps the corpus, the index and the findings."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from tempfile import NamedTemporaryFile
from typing import cast

import numpy as np

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.execution.guard import Guard
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.presets import Preset, load_preset
from tensorfuzz_core.host.registry import Registry
from tensorfuzz_core.search.mutation import Job, Mutants, MutationStage, Results, Schedule
from tensorfuzz_core.spec.arrays import Array, Arrays, Deferred, concatenate, take
from tensorfuzz_core.spec.errors import ConfigError, ProcessLostError, TensorFuzzError, summarize
from tensorfuzz_core.spec.exchange import Corpus
from tensorfuzz_core.workers.link import Link
from tensorfuzz_core.workers.remote import RemoteModel
from tensorfuzz_core.workers.shares import Share
from tensorfuzz_core.workers.worker import Preparing


class Pool:
    def __init__(
        self,
        config: Config,
        preparing: Preparing,
        cleanup: ExitStack,
        note: Callable[[str], None],
        guard: Guard,
        launcher: Component,
    ) -> None:
        """Without workers, `launcher` gives the one process that the models run in."""
        preset = load_preset(registry := Registry(), config.search)
        if config.has_workers:
            plugin, source = registry.load("launcher", preset.launcher)
            launcher = Component("launcher", preset.launcher, cast(type, plugin)(), source)
        cleanup.callback(launcher.call, "close")
        is_local = launcher.call("connect", address=config.cluster, workers=config.workers)
        self._launcher, self._note, self._guard, self.is_equipped = launcher, note, guard, False
        self._ahead: Share | None = None
        """The last that the first worker was given."""

        def on_loss(loss: ProcessLostError) -> None:
            guard.lose(loss)
            if config.has_workers:
                note(f"A worker {loss.how}, and was replaced.")

        timeout = max(config.call_limit, config.worker_timeout)
        files = map(cleanup.enter_context, map(NamedTemporaryFile, ["r"] * config.workers))
        self._links = [Link(launcher, timeout, note, on_loss, file) for file in files]
        cleanup.callback(self._close)
        run = self._pickled(preparing)
        shares_cores = is_local and config.has_workers
        environment = _local_environment(config.workers, preset) if shares_cores else {}
        for link in self._links:
            link.set_up("load", os.getcwd(), sys.path, environment, run, link.stack_file.name)

    def remote(self, model: Component) -> Component:
        return RemoteModel(model, self._idle_link, self._guard)

    def _idle_link(self) -> Link:
        """Wait for its job first, so that a hang or crash is put down to the right rows."""
        if self._ahead:
            _ = self._ahead.result
        return self._links[0]

    def equip(self, stage: MutationStage, seeds: object, seed_run: Execution) -> None:
        if any(isinstance(each, ProcessLostError) for each in seed_run.errors):
            self._note("A seed is fatal, and each worker would run it. So the search uses one.")
            return
        self._stage, self.is_equipped = stage, True
        if learners := stage.learners:
            self._note(f"The mutator {learners[0]!r} has state, so whole rows go to the workers.")
        source = self._pickled(seeds)
        for link in self._links:
            link.set_up("equip", source)
        for link in self._links:
            link.persist(link.wait_until_ready)

    def can_overlap(self, rows: int, corpus: Corpus) -> bool:
        return not self._stage.learners

    def start(self, job: Job, corpus: Corpus) -> Results:
        """Each worker runs its mutants as soon as it has made them, which saves a round trip."""
        links, shares = self._links[: len(job.schedule)], []
        for number, link in enumerate(links):
            schedule = job.schedule.take(slice(number, None, len(links)))
            own = replace(
                job, schedule=schedule, spare=job.spare and job.spare // len(links), share=number
            )
            made = self._stage.mutate(own, corpus) if self._stage.learners else None
            shares.append(Share(link, own, corpus, made))
        self._ahead = shares[0]
        return partial(_gathered, shares, self._stage)

    def _pickled(self, value: object) -> bytes:
        try:
            return bytes(self._launcher.call_unguarded("pickled", value=value))
        except Exception as error:
            raise ConfigError(
                f"A Python object in the settings cannot be sent to the workers: "
                f"{summarize(error)}. Give it as a path, or as file.py:name."
            ) from error

    def _close(self) -> None:
        for link in self._links:
            with suppress(TensorFuzzError):  # It is dead or busy, and is killed either way.
                link.close()
            link.stop(for_good=True)


def _gathered(shares: list[Share], stage: MutationStage) -> tuple[Mutants, Execution | None]:
    parts, runs = zip(*(share.finished(stage) for share in shares), strict=True)
    starts = np.cumsum([0, *(len(each.schedule) for each in parts)])
    inputs = Deferred(np.arange(starts[-1]), partial(_fetch, shares, starts))
    mutants = Mutants(
        schedule=Schedule.joined([each.schedule for each in parts]),
        inputs=inputs,
        gradient_costs=np.sum([each.gradient_costs for each in parts], axis=0),
    )
    ran = [run for run in runs if run is not None]
    return mutants, Execution.joined(ran, inputs) if ran else None


def _fetch(shares: list[Share], starts: Array, rows: Array) -> Arrays:
    owners = np.searchsorted(starts[1:-1], rows, "right")
    involved = np.unique(owners) if len(rows) else [0]
    fetched = concatenate([shares[at].rows(rows[owners == at] - starts[at]) for at in involved])
    if (np.diff(owners) >= 0).all():
        return fetched
    return take(fetched, np.argsort(np.argsort(owners, kind="stable")))


def _local_environment(workers: int, preset: Preset) -> dict[str, str]:
    """Each worker gets its share of the cores, and the user's home, which a launcher may hide."""
    threads = str(max(1, (os.cpu_count() or 1) // workers))
    shared = dict.fromkeys(preset.thread_variables, threads)
    homes = dict.fromkeys(("HOME", "USERPROFILE"), os.path.expanduser("~"))
    return {name: os.environ.get(name, value) for name, value in (shared | homes).items()}
