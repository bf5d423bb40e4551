"""Finds causes in code that runs its operations one by one, in any framework."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import Any

from tensorfuzz import Arrays
from tensorfuzz.models.numerics.provenance import Provenance


def eager_causes(
    run: Callable[[], Arrays], wanted: Collection[str], kinds: Sequence[Callable[[Provenance], Any]]
) -> dict[str, str] | None:
    """`kinds` make a watcher for each framework. Return None if none saw an operation."""
    provenance = Provenance()
    watchers = [kind(provenance) for kind in kinds]
    with ExitStack() as stack:
        for watcher in watchers:
            stack.enter_context(watcher)
        outputs = run() if watchers else {}
    if not any(watcher.saw_any for watcher in watchers):
        return None
    return provenance.causes(provenance.recognised(outputs), wanted)
