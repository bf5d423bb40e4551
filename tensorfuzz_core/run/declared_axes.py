"""Chooses the axes that vary though the user has not asked: those that the model declares free."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorfuzz_core.config.settings import InputConfig
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.execution.size_probe import SizeProbe
from tensorfuzz_core.inputs.axes import Names, default_name
from tensorfuzz_core.inputs.checks import goes_by_position
from tensorfuzz_core.inputs.free_axes import Found, FreeAxis, Place, find_sizes
from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.descriptions import Axis
from tensorfuzz_core.spec.shapes import row_shapes, widest

Record = Mapping[str, Sequence[Any]]
"""As a run stores them. For each column: the position, name, ends and step of its free axes."""


class DeclaredAxes:
    def __init__(
        self,
        seeds: Arrays,
        runners: Sequence[Runner],
        names: Mapping[str, Names],
        stated: Collection[str],
    ) -> None:
        """`stated` are the names under `axes`."""
        self._seeds, self._stated, self.names = seeds, stated, dict(names)
        self.probe, plain = SizeProbe(runners, seeds), widest(seeds)
        ours, *theirs = (dict(_declared(plain, runner)) for runner in runners)
        self._free = [
            place
            for place, size in ours.items()
            if size is None and all(each.get(place) is None for each in theirs)
        ]
        for column, at in self._free:  # So that `axes` can refer to those that have no name.
            if (name := default_name(column, at)) in stated:
                known = self.names.get(column) or (None,) * (plain[column].ndim - 1)
                self.names[column] = (*known[:at], name, *known[at + 1 :])

    def probed(self, mutated: Mapping[str, InputConfig], kept: Collection[str]) -> Record:
        """Return the sizes to search. The columns in `kept` keep theirs."""
        held = set(self._held(mutated, kept))
        chosen = {
            name: places
            for name, places in self._by_name().items()
            if set(places) & set(self._free) and not set(places) & held
        }
        # A lone axis that is stated has no range to find, and no other to be tied to.
        is_settled = len(chosen) < 2 and chosen.keys() <= set(self._stated)
        if is_settled or (first := self.probe.seed_id) is None:
            return {}
        axes = []
        for name, places in chosen.items():
            columns = (row_shapes(self._seeds[column])[:, at] for column, at in places)
            sizes = {tuple(np.roll(each, -first).tolist()) for each in columns}
            if len(sizes) == 1:  # Some exporters give one name to axes that have nothing in common.
                axes.append(FreeAxis(name, tuple(places), *sizes))
        record = defaultdict(list)
        for place, axis in find_sizes(axes, self._stated, mutated, self.probe.accepts).items():
            record[place.column].append([place.at, axis.name, axis.low, axis.high, axis.step])
        return dict(record)

    def _by_name(self) -> dict[str, list[Place]]:
        names = {place: default_name(*place) for place in self._free}
        for column, own in self.names.items():
            names |= {Place(column, at): name for at, name in enumerate(own) if name}
        places = defaultdict(list)
        for place, name in names.items():
            places[name].append(place)
        return places

    def _held(self, mutated: Mapping[str, InputConfig], kept: Collection[str]) -> Iterator[Place]:
        """Yield the axes whose size the input limits state, or may depend on."""
        for name, config in mutated.items():
            for at in range(rank := row_shapes(self._seeds[name]).shape[1]):
                is_pinned = config.shape is not None and isinstance(config.shape[at], int)
                is_counted_on = config.project or goes_by_position(config, at - rank)
                if is_pinned or is_counted_on or name in kept:
                    yield Place(name, at)


def _declared(seeds: Arrays, runner: Runner) -> Iterator[tuple[Place, int | None]]:
    for name, column in runner.binding.items():
        for at, size in enumerate(runner.adapter.declared_sizes(name, seeds[column].shape[1:])):
            yield Place(column, at), size


def from_record(record: Record) -> Found:
    return {
        Place(column, at): Axis(name=name, low=low, high=high, step=step)
        for column, axes in record.items()
        for at, name, low, high, step in axes
    }
