"""Names a step, and finds the one among many that causes the error."""

from collections.abc import Callable, Collection, Sequence

from tensorfuzz import Step
from tensorfuzz.metrics import thresholds


def chiefly_to_blame(
    names: Sequence[str], error_of: Callable[[Collection[str]], float]
) -> str | None:
    """Halve the steps for as long as one half causes at least half of the error that all do."""
    enough = min(error_of(set(names)), 1) * thresholds.CHIEF_SHARE
    while len(names) > 1 and enough:
        halves = names[: len(names) // 2], names[len(names) // 2 :]
        if (half := next((each for each in halves if error_of(set(each)) >= enough), None)) is None:
            return None
        names = half
    return names[0] if names and enough else None


def names_of(step: Step) -> tuple[str, ...]:
    return (step.layer, step.node) if step.layer else (step.node,)


def title_of(step: Step) -> str:
    return step.node + (f" in the layer {step.layer}" if step.layer else "")


def with_operation(step: Step) -> str:
    return step.node + (f" ({step.operation})" if step.operation not in step.node else "")
