"""Watches whichever frameworks a plain function runs operations in."""

import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

from tensorfuzz import Arrays
from tensorfuzz.models.causes.provenance import Provenance


def eager_causes(run: Callable[[], Arrays], wanted: Collection[str]) -> dict[str, str] | None:
    """Return None if the function ran no operation that can be watched."""
    provenance = Provenance()
    watchers: list[Any] = []
    # A framework that has not been imported is not in use.
    if "tensorflow" in sys.modules:
        from tensorfuzz.models.graph.causes import EagerWatcher

        watchers.append(EagerWatcher(provenance))
    if "torch" in sys.modules:
        from tensorfuzz.models.torch.causes import Watcher

        watchers.append(Watcher(provenance))
    if not watchers:
        return None
    with ExitStack() as stack:
        for watcher in watchers:
            stack.enter_context(watcher)
        outputs = run()
    if not any(watcher.saw_any for watcher in watchers):
        return None
    return provenance.causes(provenance.recognised(outputs), wanted)
