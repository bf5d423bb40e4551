"""Finds the operation whose gradient another is a part of.

JAX writes a derivative out as plain operations, some of them in among the forward pass. But each
keeps the stack of the call that it was derived from.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable

from tensorfuzz.models.jax.flat import Flat, Op


def derivatives(flat: Flat, forward_outputs: Collection[str]) -> dict[Op, Op | None]:
    """Return each operation that only gradients need, with the one that it differentiates."""
    needed, forward = set(forward_outputs), set[Op]()
    for op in reversed(flat.ops):
        if needed.intersection(op.writes):
            needed.update(op.reads)
            forward.add(op)
    found: dict[Op, Op | None] = {}
    by_call: dict[Hashable, list[Op]] = defaultdict(list)
    for op in flat.ops:
        if op in forward:
            by_call[op.call].append(op)
        else:
            found[op] = _source(op, by_call[op.call])
    return found


def _source(op: Op, earlier: list[Op]) -> Op | None:
    """One call may hold several operations, and a loop in Python makes it many times."""
    limited = [each for each in earlier if each.operation.limited] or earlier
    if len({each.kind for each in limited}) != 1:
        return None
    sharing = [each for each in limited if {*each.reads, *each.writes} & {*op.reads}]
    if sharing or len(limited) == 1 or not op.site.backward:
        return (sharing or limited)[-1]
    return None
