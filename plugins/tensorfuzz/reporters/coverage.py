"""Says in words what a run did and did not test of the model's decisions."""

from collections.abc import Iterator

from tensorfuzz import Reach, Result
from tensorfuzz.reporters.wording import plural

_MOST_DECISIONS, _MOST_BRANCHES = 6, 8
_LATE = 0.25  # Of the run. New branches come ever more slowly, so a long wait proves little.


def untested(result: Result) -> list[Reach]:
    """Choices and leaves go first, since they stand for whole parts of a model."""
    return sorted(
        (each for each in result.decisions if each.untested), key=lambda each: each.kind == "side"
    )


def stretched(result: Result) -> list[Reach]:
    return sorted(
        (each for each in result.decisions if each.stretch), key=lambda each: each.stretch or 0
    )


def summary(result: Result) -> str | None:
    if not (branches := sum(each.ways for each in result.decisions)):
        return None
    taken = branches - sum(len(each.untested) for each in result.decisions)
    count = plural(sum(bool(each.ways) for each in result.decisions), "decision")
    text = f"{taken:,} of {branches:,} branches were taken, in {count}."
    if (last := result.last_new_way or 0) <= result.plan.seed_count:
        return f"{text} The search added none to those of the seeds."
    if last > _LATE * result.executions:
        return f"{text} Coverage was still growing at execution {last:,}: search for longer."
    return f"{text} Coverage stopped growing at execution {last:,}."


def gap(reach: Reach) -> str:
    if reach.kind == "side":
        return f"never {' or '.join(reach.untested)}"
    listed = ", ".join(reach.untested[:_MOST_BRANCHES]) + ", ..." * (
        len(reach.untested) > _MOST_BRANCHES
    )
    what = "leaves never reached" if reach.kind == "leaf" else "never chosen"
    return f"{len(reach.untested):,} of {reach.ways:,} {what}: {listed}"


def stretch(result: Result) -> str | None:
    if not (every := stretched(result)):
        return None
    least, most = (f"{each.stretch:.3g}" for each in (every[0], every[-1]))
    span = most if least == most else f"{least} to {most}"
    return f"Activations reached {span} times their largest size on the seeds."


def lines(result: Result) -> Iterator[tuple[str, str]]:
    if text := " ".join(filter(None, [summary(result), stretch(result)])):
        yield "Coverage", text
    gaps = untested(result) if result.clean else []
    for each in gaps[:_MOST_DECISIONS]:
        yield "Untested", f"{each.decision}: {gap(each)}"
    if len(gaps) > _MOST_DECISIONS:
        yield "Untested", f"and {len(gaps) - _MOST_DECISIONS:,} more, which the report lists"
