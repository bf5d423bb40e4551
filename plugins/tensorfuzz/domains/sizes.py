"""The axes whose size varies, and which of their sizes are valid."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Axis, InputConfig, ModelInfo, Plugin, hookimpl
from tensorfuzz.domains.axis_names import AxisNames
from tensorfuzz.domains.axis_ranges import AxisRanges
from tensorfuzz.domains.keys import goes_by_position
from tensorfuzz.domains.size_probe import Attempt, SizeProbe
from tensorfuzz.domains.size_search import FreeAxis, Place, find_sizes
from tensorfuzz.engine import row_shapes

_ADVICE = "To say that such sizes must work, give their range in `axes`."


class Sizes(Plugin):
    """Varies the axes that `axes` names, that the seeds differ in, or that a model leaves free."""

    _note: Callable[[str], None] = PrivateAttr()
    _found: dict[Place, Axis] | None = None
    """The free axes, with the sizes at which a seed runs."""
    _probe: SizeProbe = PrivateAttr()
    _places: list[Place] = PrivateAttr()
    """Those that vary though the user has not asked, so that a size may be invalid."""
    _seed_sizes: set[tuple[int, ...]] = PrivateAttr()
    _reasons: set[str] = PrivateAttr(default_factory=set)
    """The sorts of error for which the user has been told that rows are left out."""

    @hookimpl
    def begin(self, note: Callable[[str], None], stored: Mapping[str, Any] | None) -> None:
        self._note = note
        if stored is not None:
            self._found = {
                (column, at): Axis(name=name, low=low, high=high, step=step)
                for column, axes in stored.items()
                for at, name, low, high, step in axes
            }

    @hookimpl
    def inferred(self) -> dict[str, Any]:
        record = defaultdict(list)
        for (column, at), axis in (self._found or {}).items():
            record[column].append([at, axis.name, axis.low, axis.high, axis.step])
        return dict(record)

    @hookimpl
    def axes(
        self,
        seeds: Arrays,
        inputs: Mapping[str, InputConfig],
        stated: Mapping[str, Axis],
        limits: Mapping[str, InputConfig],
        kept: Collection[str],
        models: Sequence[tuple[ModelInfo, Attempt]],
    ) -> tuple[dict[str, tuple[Axis | None, ...]], list[str]]:
        names = AxisNames(seeds, [info for info, _ in models], inputs, stated)
        self._probe = SizeProbe(models, seeds)
        if self._found is None:
            # With nothing to compare with, `max_change` says that a row must stay like its seed.
            near = [name for name, each in limits.items() if each.max_change and len(models) == 1]
            held = set(_held(seeds, limits, [*kept, *near]))
            free = {name: each for name, each in names.free().items() if held.isdisjoint(each)}
            self._found = self._search(free, stated, seeds, limits)
        self._places = [place for place, axis in self._found.items() if axis.name not in stated]
        sizes = (_sizes(seeds[column], at) for column, at in self._places)
        self._seed_sizes = set(zip(*sizes, strict=True))
        ranges = AxisRanges(names.by_place, stated, self._found, self._note)
        return ranges.by_column(seeds), [self._found[place].name for place in self._places]

    @hookimpl
    def excludes(self, row: Arrays) -> bool:
        sizes = tuple(row[column].shape[1 + at] for column, at in self._places)
        if not sizes or sizes in self._seed_sizes or not (why := self._probe.refusal_of_row(row)):
            return False
        if (reason := why.partition(":")[0]) not in self._reasons:
            self._reasons.add(reason)
            shapes = ", ".join(dict.fromkeys(f"{c!r} {row[c].shape[1:]}" for c, _ in self._places))
            self._note(f"Some resized rows are left out: at {shapes}, {why}. {_ADVICE}")
        return True

    def _search(
        self,
        axes: Mapping[str, Sequence[Place]],
        stated: Collection[str],
        seeds: Arrays,
        mutated: Collection[str],
    ) -> dict[Place, Axis]:
        # A lone axis that is stated has no range to find, and no other to be tied to.
        is_settled = len(axes) < 2 and axes.keys() <= set(stated)
        if is_settled or (first := self._probe.seed_id) is None:
            return {}
        free = []
        for name, places in axes.items():
            sizes, *others = {_sizes(seeds[column], at) for column, at in places}
            if not others:  # Some exporters give one name to axes that have nothing in common.
                free.append(FreeAxis(name, tuple(places), sizes[first:] + sizes[:first]))
        found, left_out = find_sizes(free, stated, mutated, self._probe.refusal_of_sizes)
        for each in left_out:
            self._note(f"{each} {_ADVICE}")
        return found


def _held(
    seeds: Arrays, limits: Mapping[str, InputConfig], kept: Collection[str]
) -> Iterator[Place]:
    """Yield the axes whose size the input limits state, or may depend on."""
    for name, config in limits.items():
        rank = row_shapes(seeds[name]).shape[1]
        for at in range(rank):
            is_pinned = config.shape is not None and isinstance(config.shape[at], int)
            is_counted_on = config.project or goes_by_position(config, at - rank)
            if is_pinned or is_counted_on or name in kept:
                yield name, at


def _sizes(column: Array, at: int) -> tuple[int, ...]:
    return tuple(row_shapes(column)[:, at].tolist())
