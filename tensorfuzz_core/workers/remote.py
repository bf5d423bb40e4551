"""A model that runs in another process, which it may hang or end."""

import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from tensorfuzz_core.execution.guard import Guard
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.workers.link import Link, WorkerLostError


class RemoteModel(Component):
    """Seeds and findings run on a worker too, so the driver needs no runtime and cannot crash."""

    def __init__(self, local: Component, idle_link: Callable[[], Link], guard: Guard) -> None:
        super().__init__(local.kind, local.name, local.plugin, key=local.key)
        self.title, self._idle_link, self._guard = local.title, idle_link, guard
        self._sound_inputs: object = None
        self._warm: dict[Hashable, object] = {}
        """For each kind of call, the last worker that has had one."""
        self._repeating = set[str]()
        """The ways to lose a worker that have been seen to repeat."""

    def call_unguarded(self, hook: str, **arguments: object) -> Any:
        if not self.has(hook):
            return None
        link, kind = self._idle_link(), self._guard.patience.kind(self.key, hook, arguments)
        for _ in range(2):  # It may have been killed from outside.
            link.persist(partial(self._warm_up, link, kind, hook, arguments))
            try:
                return self._ask(link, kind, hook, arguments)
            except WorkerLostError as lost:
                link.replace(lost)
                loss = lost.loss
            if not (loss.hung and self._guard.is_hasty):
                self._guard.suspect(loss.how)
            if loss.hung or loss.how in self._repeating:
                break
        self._repeating.add(loss.how)
        if hook != "gradient":
            raise loss
        del self._hooks[hook]  # The search can do without, and the loss is on record.
        return None

    def _warm_up(self, link: Link, kind: Hashable, hook: str, arguments: dict[str, Any]) -> None:
        """A new worker compiles on rows that are known to be sound, and has the time for that."""
        is_cold = hook in ("predict", "trace") and self._warm.get(kind) is not link.actor
        if is_cold and self._sound_inputs:
            self._ask(link, kind, hook, arguments | {"inputs": self._sound_inputs}, is_first=True)

    def _ask(
        self, link: Link, kind: Hashable, hook: str, given: dict[str, Any], is_first: bool = False
    ) -> Any:
        patience, started = self._guard.patience, time.monotonic()
        least = 0 if self._guard.is_hasty else None
        seconds = patience.seconds(None if is_first else kind, given, least)
        result = link.ask("call", self.key, hook, given, seconds=seconds)
        patience.learn(kind, given, time.monotonic() - started)
        if hook in ("predict", "trace"):
            self._sound_inputs, self._warm[kind] = self._sound_inputs or given["inputs"], link.actor
        return result
