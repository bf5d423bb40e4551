"""The mutator for axes whose size varies."""

import numpy as np
from numpy.random import Generator
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Axis, Column, Context, Plugin, hookimpl


def telling_size(low: int, high: int, current: int, rng: Generator) -> int:
    """Favour the sizes at which code breaks. The result may lie just outside the bounds."""
    anywhere = int(np.exp(rng.uniform(np.log(max(low, 1)), np.log(high + 1))))
    power, side = 2 ** round(np.log2(anywhere)), rng.choice([-1, 1])
    return int(rng.choice([low, high, anywhere, anywhere | 1, power, power + side, current + side]))


class Resize(Plugin):
    """Crops, pads, repeats or stretches an axis, to a bound, an odd size or near a power of two."""

    _columns: dict[str, Column] = PrivateAttr()
    _takes_zeros: dict[str, bool] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._columns = {name: each for name, each in context.columns.items() if each.axes}
        self._takes_zeros = {
            name: each.dtype.kind != "T" and (each.mutated or not context.seeds[name].all())
            for name, each in self._columns.items()
        }

    @hookimpl
    def targets(self) -> list[str]:
        return list(self._columns)

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        axes = list({axis: 0 for each in self._columns.values() for axis in each.axes if axis})
        if rng.random() < 0.6:
            axes = [axes[rng.integers(len(axes))]]
        children = {name: inputs[name] for name in self._columns}
        for axis in axes:
            places = [
                (n, at)
                for n, c in self._columns.items()
                for at, a in enumerate(c.axes, 1)
                if a == axis
            ]
            old = children[places[0][0]].shape[places[0][1]]
            sources, is_padded = _sources(old, _new_size(axis, old, rng), rng)
            for name, at in places:
                children[name] = children[name].take(sources, at)
                if is_padded and self._takes_zeros[name]:
                    np.moveaxis(children[name], at, 0)[old:] = 0
        return children


def _new_size(axis: Axis, old: int, rng: Generator) -> int:
    wanted = telling_size(axis.low, axis.high, old, rng)
    # Away from the old size, so that a change of less than a step is still a change.
    steps = (np.ceil if wanted > old else np.floor)((wanted - axis.low) / axis.step)
    size = min(max(axis.low + int(steps) * axis.step, axis.low), axis.high)
    return size if size != old else old + (axis.step if old < axis.high else -axis.step)


def _sources(old: int, new: int, rng: Generator) -> tuple[Array, bool]:
    """Return where each position is read from, and whether those past the end are padding."""
    positions, way = np.arange(new), rng.integers(4)
    if way == 0:
        return positions * old // new, False
    if new < old:
        return positions + (0, old - new, rng.integers(old - new + 1))[way - 1], False
    return (positions % old, False) if way == 1 else (positions.clip(max=old - 1), bool(way == 2))
