"""Finds the sizes to search along the axes that a model leaves free, by trying them on a seed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from tensorfuzz import Axis

# A row may grow to twice its size. A lone short axis may grow by this much, since code that works
# in windows or blocks often goes wrong only past the first.
_GROWTH, _LEAST_GROWTH = 2, 64
# Models that take only some sizes take multiples of a stride or of a patch.
_STEPS = (*range(1, 9), 14, 16, 32, 64, 128)

Place = tuple[str, int]
"""A column, and the position of an axis in its rows."""
Refusal = Callable[[Mapping[Place, int]], str | None]
"""Says why these sizes are not valid, or returns None if they are."""


@dataclass(frozen=True)
class FreeAxis:
    name: str
    places: tuple[Place, ...]
    sizes: tuple[int, ...]
    """Of each seed. The first is that of the seed which is tried."""


def find_sizes(
    axes: Sequence[FreeAxis], stated: Collection[str], mutated: Collection[str], refusal: Refusal
) -> tuple[dict[Place, Axis], list[str]]:
    """Return the range of each axis that can vary, and sentences on the sizes that are left out.

    A file need not say that ids and their mask have one length, or that an image must be square.
    So axes that cannot change alone are tried together with those of the same size.
    """
    found, left_out = dict[Place, Axis](), dict[Place, str | None]()
    columns = [column for axis in axes for column, _ in axis.places]
    likenesses: Sequence[Callable[[FreeAxis], Hashable]] = (
        lambda axis: axis.name,
        lambda axis: (axis.sizes, axis.places[0][1]),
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
            if places in tried or len(names) > 1 or not any(c in mutated for c, _ in places):
                continue
            tried.add(places)
            trials = _Trials(FreeAxis(names[0], places, group[0].sizes), refusal)
            if sizes := trials.accepted_range(rank=columns.count(places[0][0])):
                found |= dict.fromkeys(places, sizes)
            left_out |= dict.fromkeys(places, None if names[0] in stated else trials.left_out())
    return found, list(dict.fromkeys(filter(None, left_out.values())))


class _Trials:
    """The sizes that are tried along one axis."""

    def __init__(self, axis: FreeAxis, refusal: Refusal) -> None:
        self._axis, self._refusal = axis, refusal
        self._reasons: dict[int, str | None] = {}

    def accepted_range(self, rank: int) -> Axis | None:
        """`rank` is the number of free axes that share a row's growth."""
        sizes = self._axis.sizes
        steps = (step for step in _STEPS if step <= sizes[0])
        if (step := next(filter(self._leads_somewhere, steps), None)) is None:
            return None
        smallest, largest = min(sizes), max(sizes)
        most = max(largest * _GROWTH ** (1 / rank), largest + _LEAST_GROWTH ** (1 / rank))
        most = max(round(most), largest + step)
        low = _furthest(range(smallest, 0, -step), self._is_accepted)
        high = _furthest(range(largest, most + 1, step), self._is_accepted)
        return Axis(name=self._axis.name, low=low, high=high, step=step) if low < high else None

    def left_out(self) -> str | None:
        """Tell of the refused size nearest to the seeds' on each side, since it may be a fault."""
        start, refused = self._axis.sizes[0], [size for size, why in self._reasons.items() if why]
        below, above = [s for s in refused if s < start], [s for s in refused if s > start]
        nearest = sorted(below)[-1:] + sorted(above)[:1]
        reasons = "; ".join(f"at {size}, {self._reasons[size]}".rstrip(".") for size in nearest)
        name = self._axis.name
        return f"Some sizes of the axis {name!r} are not searched: {reasons}." if nearest else None

    def _is_accepted(self, size: int) -> bool:
        if size not in self._reasons:
            self._reasons[size] = self._refusal(dict.fromkeys(self._axis.places, size))
        return self._reasons[size] is None

    def _leads_somewhere(self, step: int) -> bool:
        start = self._axis.sizes[0]
        if any((size - start) % step for size in self._axis.sizes):
            return False
        # Size 1 proves nothing, as it broadcasts against any other.
        return any(self._is_accepted(size) for size in (start - step, start + step) if size > 1)


def _furthest(sizes: range, is_accepted: Callable[[int], bool]) -> int:
    """Return the last size before they are refused. The first is a seed's."""
    if all(map(is_accepted, sizes[1:][-2:])):
        return sizes[-1]
    good, bad = 0, len(sizes)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if is_accepted(sizes[middle]) else (good, middle)
    return sizes[good]
