"""Chooses the cheapest changes with which a model meets its budget."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tensorfuzz.repairing.quantised.changes import Change, Kind, of_kind

Plan: TypeAlias = frozenset[Change]
Meets: TypeAlias = Callable[[Plan, float], bool]
"""Whether the changed model meets the budget with its errors so many times as large."""

_MOST_DROPS = 6
"""Widenings to try without, one at a time, since each costs size."""


class Headrooms(NamedTuple):
    """The first that is in reach is aimed for."""

    cheap: Sequence[float]
    widened: Sequence[float]
    """These are for a plan that widens weights."""


def cheapest(
    options: Sequence[Change], fixed: Plan, meets: Meets, headrooms: Headrooms
) -> Plan | None:
    """Of each kind, the best options come first. Return None if all of them are not enough."""
    cheap = fixed | {each for each in options if not each.kind.widens}
    starts = [(plan, headroom) for headroom in headrooms.cheap for plan in (fixed, cheap)]
    starts += [(fixed | set(options), headroom) for headroom in headrooms.widened]
    if (start := next((each for each in starts if meets(*each)), None)) is None:
        return None
    plan, headroom = start
    # The costliest kind is cut down first, while all the cheaper ones still help.
    for kind in reversed(Kind):
        own = [each for each in of_kind(options, kind) if each in plan - fixed]
        plan = _fewest(own, plan - set(own), lambda some: meets(some, headroom))
        for each in [each for each in own if each in plan and kind.widens][-_MOST_DROPS:-1]:
            if meets(plan - {each}, headroom):
                plan -= {each}
    return plan


def _fewest(ranked: Sequence[Change], rest: Plan, meets: Callable[[Plan], bool]) -> Plan:
    """All of them are known to be enough. Halving keeps the trials few in a large model."""
    if not ranked or meets(rest):
        return rest
    too_few, enough = 0, len(ranked)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        if meets(rest | set(ranked[:middle])):
            enough = middle
        else:
            too_few = middle
    return rest | set(ranked[:enough])
