"""Finds the operation that carries values from one position to another, where it should not."""

import re
from contextlib import suppress

from tensorfuzz import Array, Arrays, Step
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import gaps
from tensorfuzz.models.numerics.operations import Role, role_of
from tensorfuzz.objectives.positions.axis import PositionAxis
from tensorfuzz.objectives.positions.leaks import Trial, largest_sizes

_MIXES = re.compile(
    r"sum|mean|max(?!imum)|min(?!imum)|norm|var|std|cum|pool|fft|flip|rev|roll|sort|topk|sample|resize",
    re.IGNORECASE,
)


def leaking_step(axis: PositionAxis, trial: Trial) -> Step | None:
    """Follow the change back from the outputs, to where it first reaches the counted positions.

    A tensor shows that only if it has an axis of their size. Through any other, the last operation
    that mixes positions is taken to be the one.
    """
    if axis.size(trial.rows) != axis.size(trial.others):
        return None
    usual, other = _steps(axis, trial.rows), _steps(axis, trial.others)
    states = {
        name: _has_leaked(value, other[name][1], trial.counted[0])
        for name, (_, value) in usual.items()
        if name in other and value.shape == other[name][1].shape
    }
    name = next((each for each in reversed(states) if states[each] is not False), None)
    culprit, is_direct = None, True
    while name:
        step = usual[name][0]
        # Once the positions are out of sight, an axis may have their size by chance.
        is_direct &= bool(states[name])
        if is_direct or (_mixes(step) and (states[name] or not (culprit and _mixes(culprit)))):
            culprit = step
        sources = [each for each in step.reads if states.get(each, False) is not False]
        leaked = [each for each in sources if states[each]]
        name = max(leaked or sources, key=list(states).index, default=None)
    return culprit


def _mixes(step: Step) -> bool:
    return role_of(step.operation) is Role.PRODUCT or bool(_MIXES.search(step.operation))


def _steps(axis: PositionAxis, row: Arrays) -> dict[str, tuple[Step, Array]]:
    seen: dict[str, tuple[Step, Array]] = {}

    def visit(step: Step, value: Array) -> Array:
        seen[step.name] = step, value
        return value

    with suppress(Exception):  # The finding stands without an operation's name.
        axis.handle.walk(row, None, visit)
        return seen
    return {}


def _has_leaked(usual: Array, other: Array, counted: Array) -> bool | None:
    """Return None for a tensor that has changed, at positions that cannot be told."""
    least = thresholds.RTOLS["float32"] * largest_sizes(usual[None])[0]
    changed = gaps(other, usual) > least
    axes = [at for at, side in enumerate(usual.shape) if side == len(counted)]
    if changed.any() and not axes:
        return None
    for at in axes:
        changed = changed.compress(counted, at)
    return bool(changed.any())
