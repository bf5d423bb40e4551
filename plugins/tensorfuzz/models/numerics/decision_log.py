"""Collects what a pass learns of its decisions, and gives it to the rows that it belongs to.

A *margin* stands beside a truth value. It is positive where that is true, and its size is the
distance from the other branch.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, Decision

MOST_ELEMENTS = 64
"""So many of a decision's elements, or of the visits to it, have sides of their own."""
TRUTH = ("true", "false")


class Tensors:
    """What differs between frameworks, beside the functions that `library` spells as NumPy does."""

    def __init__(
        self,
        library: Any,
        count: Any,
        real: Callable[[Any], Any],
        concrete: Callable[[Any], Array] | None,
    ) -> None:
        """`real` makes floats of anything. `concrete` is None while a graph is being built."""
        self.library, self.count, self.real, self.concrete = library, count, real, concrete

    def by_row(self, tensor: Any, keeps_last: bool = False) -> Any:
        """Return `(n, d)`, or `(n, d, last)`. Return None if no axis can be the batch's."""
        count, shape = self.count, tuple(tensor.shape)
        leading, last = (shape[:-1], shape[-1:]) if keeps_last else (shape, ())
        if count in leading:
            tensor = self.library.moveaxis(tensor, leading.index(count), 0)
        elif count > 1 and (not leading or leading[0] % count):
            return None
        return tensor.reshape(count, -1, *last)

    def width(self, tensor: Any) -> int:
        """Return about how many elements each row has."""
        return int(-(-math.prod(tensor.shape) // self.count))

    def first(self, rows: Any, width: int) -> Any:
        return rows[:, :width]

    def shaped(self, tensor: Any, like: Any) -> Any:
        fits = math.prod(tensor.shape) == math.prod(like.shape)
        return tensor.reshape(like.shape) if fits else None

    def for_all(self, values: Any) -> Any:
        """Give every row the same values."""
        return self.library.broadcast_to(
            values.reshape(1, -1), (self.count, math.prod(values.shape))
        )

    def signed(self, truth: Any, gap: Any) -> Any:
        """Return the margin of a truth value that is `gap` from its other branch."""
        return self.library.where(truth, gap, -gap)

    def distances(self, margins: Any) -> list[Any]:
        """Return those from true and from false. NaN stands for a visit that a row did not make."""
        where = self.library.where
        return [where(m > 0, 0.0, where(m < 0, -m, math.inf)) for m in (margins, -margins)]


class _NumpyTensors(Tensors):
    """The same values by arithmetic. `np.where` is ten times as slow on a scattered mask."""

    def signed(self, truth: Any, gap: Any) -> Any:
        return np.asarray(gap * (2 * np.asarray(truth, bool).view(np.int8) - np.int8(1)))

    def distances(self, margins: Any) -> list[Any]:
        sizes = np.abs(margins, dtype=np.result_type(margins, 0.0))
        if not (sizes.size and sizes.min() > 0 and sizes.max() < math.inf):
            return super().distances(margins)
        from_false = sizes * (margins > 0)
        return [np.subtract(sizes, from_false, out=sizes), from_false]


def numpy_tensors(count: int) -> Tensors:
    def real(value: Any) -> Array:
        array = np.abs(value) if np.iscomplexobj(value) else np.asarray(value)
        return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)

    return _NumpyTensors(np, count, real, np.asarray)


class DecisionLog:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors, self._library = tensors, tensors.library
        self.count = tensors.count
        self._pooled: dict[str, Decision] = {}
        self._elements = defaultdict[str, list[Any]](list)
        self.loose: list[tuple[str, Any]] = []
        """In order, what had no batch axis: a margin, a list of them, a Decision, or None to mark
        a place that code comes to."""
        self.plain = set[str]()
        """Sites that decide on Python's own values. Outside a row's turn those are settings, or
        state such as a count of calls, and watching them would keep runs from repeating."""
        self._names: dict[str, Sequence[str]] = {}

    def sides(self, site: str, margins: Any, names: Sequence[str] = TRUTH) -> None:
        tensors, lib = self._tensors, self._library
        if (rows := tensors.by_row(margins)) is None and tensors.concrete:
            values, self._names[site] = tensors.concrete(margins).ravel(), names
            ends = (
                values if len(values) <= MOST_ELEMENTS else np.array([values.min(), values.max()])
            )
            self.loose.append((site, ends.tolist()))
            return
        rows = tensors.for_all(margins) if rows is None else rows
        both = tensors.distances(rows)
        somewhere = [lib.amin(each, axis=1) for each in both]
        width = rows.shape[1] or tensors.width(margins)
        everywhere = [lib.sum(each, axis=1) + (math.inf if width == 1 else 0) for each in both]
        self.record(
            site, Decision(distances=lib.stack(somewhere + everywhere, axis=1), names=names)
        )
        room = 2 * MOST_ELEMENTS - sum(each.shape[1] for each in self._elements[site])
        if width and 2 * width <= room:
            pairs = lib.stack([tensors.first(each, width) for each in both], axis=2)
            self._elements[site].append(lib.reshape(pairs, (-1, 2 * width)))

    def record(self, site: str, decision: Decision) -> None:
        """A row is as near to a branch as its nearest visit."""
        if (known := self._pooled.get(site)) is None:
            self._pooled[site] = decision
        elif known.distances.shape[1] == decision.distances.shape[1]:
            nearest = self._library.minimum(known.distances, decision.distances)
            self._pooled[site] = replace(known, distances=nearest)

    def nearest(self, site: str, decision: Decision) -> None:
        """Like `record`, for distances that have any axes before that of the branches."""
        tensors, lib, distances = self._tensors, self._library, decision.distances
        if (rows := tensors.by_row(distances, keeps_last=True)) is not None:
            self.record(site, replace(decision, distances=lib.amin(rows, axis=1)))
            return
        least = lib.amin(lib.reshape(distances, (-1, distances.shape[-1])), axis=0)
        if tensors.concrete:
            self.loose.append((site, replace(decision, distances=tensors.concrete(least))))
        else:
            self.record(site, replace(decision, distances=tensors.for_all(least)))

    def decisions(self, row_by_row: bool = False) -> dict[str, Decision]:
        """Distances are still the framework's tensors, but for those that had no batch axis."""
        found = self._by_turns(row_by_row) if self.loose else {}
        for site, decision in self._pooled.items():
            parts = self._elements[site]
            # A lone element's sides are the first two. But where code runs eagerly, a lone visit
            # may be a loop's first turn, which needs the same columns as in a longer call.
            if len(parts) > 1 or any(self._tensors.concrete or each.shape[1] > 2 for each in parts):
                decision = replace(
                    decision,
                    distances=self._library.concatenate([decision.distances, *parts], axis=1),
                )
            found[site] = decision
        return found

    def _by_turns(self, in_a_turn: bool) -> dict[str, Decision]:
        """Code may take the rows in turn. A place that it comes to once for each shows whose turn
        it is. What happens before the first turn counts for all rows."""
        count, visits = self._tensors.count, Counter(site for site, _ in self.loose)
        turns, rows = Counter[str](), range(count)
        margins = defaultdict[str, list[list[float]]](lambda: [[] for _ in range(count)])
        others: dict[str, Decision] = {}
        for at, (site, event) in enumerate(self.loose):
            if site in self.plain and not in_a_turn:
                continue
            if visits[site] == count:
                in_a_turn |= at > 0 and event is None  # The first mark is the model's own start.
                rows = range(turns[site], turns[site] + 1)
                turns[site] += 1
            if isinstance(event, Decision):
                if site not in others:
                    others[site] = replace(
                        event, distances=np.full((count, len(event.distances)), np.inf)
                    )
                if (own := others[site].distances[rows.start : rows.stop]).shape[1] == len(
                    event.distances
                ):
                    np.fmin(own, event.distances, out=own)
            elif event is not None:
                for row in rows:
                    margins[site][row] += event if isinstance(event, list) else [event]
        log = DecisionLog(numpy_tensors(count))
        for site, lists in margins.items():
            log.sides(site, _table(lists), self._names.get(site, TRUTH))
        return log.decisions() | others


def _table(lists: list[list[float]]) -> Array:
    """Of a long loop, keep the first turns, the two extremes, and a sign of each doubling."""
    first, extras = MOST_ELEMENTS - 18, 16
    width = max(map(len, lists))
    width = width if width <= first else MOST_ELEMENTS
    table = np.full((len(lists), width), np.nan)
    for row, values in zip(table, lists, strict=True):
        if len(values) > first:
            later = [values[at] for n in range(extras) if (at := first << n) < len(values)]
            values = [*values[:first], min(values), max(values), *later]
        row[: len(values)] = values
    return table


def as_arrays(
    decisions: dict[str, Decision], concrete: Callable[[Any], Array]
) -> dict[str, Decision]:
    return {name: replace(d, distances=concrete(d.distances)) for name, d in decisions.items()}


def weighed(decisions: Mapping[str, Decision], weights: Arrays) -> Iterator[tuple[Any, Array]]:
    """Yield distances with their weights, cut to the branches that both have."""
    for name in (each for each in weights if each in decisions):
        distances = decisions[name].distances[:, : weights[name].shape[1]]
        yield distances, weights[name][:, : distances.shape[1]]
