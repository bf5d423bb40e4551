"""Finds the risky operation whose gradient another is a part of."""

import re
from collections.abc import Collection
from typing import Any

BACKWARD = re.compile(r"(^|/)gradient(_tape|s)(_\d+)?/")
_NAMED = re.compile(r"gradients(?:_\d+)?/(.*)_grad(?:_\d+)?/")
_LONGEST_DERIVATIVE = 4
"""In steps. That of acos takes a square, a difference, a root and a reciprocal."""


def differentiated(op: Any, risky: Collection[Any]) -> Any:
    """Return the one of the `risky` operations that it must be, or None."""
    if named := _NAMED.search(op.name):  # Inside a called function, a gradient bears its name.
        found = [each for each in risky if each.name == named[1]]
    else:
        found = _by_values(op, risky) if BACKWARD.search(op.name) else []
    return found[0] if len(found) == 1 else None


def _by_values(op: Any, risky: Collection[Any]) -> list[Any]:
    """A gradient is made from its operation's arguments or its result, so go back to those."""
    steps = [op]
    for _ in range(_LONGEST_DERIVATIVE):
        read = [tensor for step in steps for tensor in step.inputs]
        forward = [tensor for tensor in read if not BACKWARD.search(tensor.op.name)]
        makers = [tensor.op for tensor in forward if op.type == f"{tensor.op.type}Grad"]
        readers = {reader for tensor in forward for reader in tensor.consumers()}
        near = [each for each in makers or readers if each in risky]
        if found := [each for each in near if not BACKWARD.search(each.name)]:
            return found
        steps = [tensor.op for tensor in read if BACKWARD.search(tensor.op.name)]
    return []
