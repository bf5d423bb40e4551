"""Finds the sizes to search along the axes that a model leaves free, by trying them on a seed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tensorfuzz_core.spec.descriptions import Axis

# A row may grow to twice its size. A lone short axis may grow by this much, since code that works
# in windows or blocks often goes wrong only past the first.
_GROWTH, _LEAST_GROWTH = 2, 64
# Models that take only some sizes take multiples of a stride or of a patch.
_STEPS = (*range(1, 9), 14, 16, 32, 64, 128)


class Place(NamedTuple):
    """One axis of one column."""

    column: str
    at: int


@dataclass(frozen=True)
class FreeAxis:
    name: str
    places: tuple[Place, ...]
    sizes: tuple[int, ...]
    """Of each seed. The first is that of the seed which is tried."""


Accepts = Callable[[Mapping[Place, int]], bool]
Found = dict[Place, Axis]


def find_sizes(
    axes: Sequence[FreeAxis], stated: Collection[str], mutated: Collection[str], accepts: Accepts
) -> Found:
    """Return the range of each axis for which another size is accepted.

    A file need not say that ids and their mask have one length, or that an image must be square.
    So axes that cannot change alone are tried together with those of the same size.
    """
    found: Found = {}
    every = [place for axis in axes for place in axis.places]
    likenesses: Sequence[Callable[[FreeAxis], Hashable]] = (
        lambda axis: axis.name,
        lambda axis: (axis.sizes, axis.places[0].at),
        lambda axis: axis.sizes,
    )
    tried: set[tuple[Place, ...]] = set()
    for likeness in likenesses:
        groups = defaultdict(list)
        for axis in (each for each in axes if each.places[0] not in found):
            groups[likeness(axis)].append(axis)
        for group in groups.values():
            places = tuple(place for axis in group for place in axis.places)
            names = [axis.name for axis in group if axis.name in stated] or [group[0].name]
            if places in tried or len(names) > 1 or not any(p.column in mutated for p in places):
                continue
            tried.add(places)
            rank = sum(other.column == places[0].column for other in every)
            if sizes := _range(FreeAxis(names[0], places, group[0].sizes), rank, accepts):
                found |= dict.fromkeys(places, sizes)
    return found


def _range(axis: FreeAxis, rank: int, accepts: Accepts) -> Axis | None:
    """`rank` is the number of free axes that share a row's growth."""
    start, smallest, largest = axis.sizes[0], min(axis.sizes), max(axis.sizes)

    @cache
    def is_accepted(size: int) -> bool:
        return accepts(dict.fromkeys(axis.places, size))

    def leads_somewhere(step: int) -> bool:
        # Size 1 proves nothing, as it broadcasts against any other.
        nearby = [size for size in (start - step, start + step) if size > 1]
        return not any((size - start) % step for size in axis.sizes) and any(
            map(is_accepted, nearby)
        )

    steps = (step for step in _STEPS if step <= start)
    if (step := next(filter(leads_somewhere, steps), None)) is None:
        return None
    most = max(largest * _GROWTH ** (1 / rank), largest + _LEAST_GROWTH ** (1 / rank))
    low = _furthest(range(smallest, 0, -step), is_accepted)
    high = _furthest(range(largest, max(round(most), largest + step) + 1, step), is_accepted)
    return Axis(name=axis.name, low=low, high=high, step=step) if low < high else None


def _furthest(sizes: range, is_accepted: Callable[[int], bool]) -> int:
    """Return the last size before they are refused. The first is a seed's."""
    if all(map(is_accepted, sizes[1:][-2:])):
        return sizes[-1]
    good, bad = 0, len(sizes)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if is_accepted(sizes[middle]) else (good, middle)
    return sizes[good]
