"""The axes whose size varies, and which columns have them."""

from collections.abc import Collection, Mapping

from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.descriptions import Axis
from tensorfuzz_core.spec.shapes import fitted


class Axes:
    def __init__(
        self, by_column: Mapping[str, tuple[Axis | None, ...]], by_default: Collection[str]
    ) -> None:
        """`by_default` names the axes whose sizes were found by trying them."""
        self.by_column, self.by_default = by_column, by_default
        self.varying = {axis.name: axis for axes in by_column.values() for axis in axes if axis}

    def settled(self, parents: Arrays, children: Arrays) -> Arrays:
        """Give each axis one valid size in all columns: the nearest to any that has changed."""
        sizes: dict[str, int] = {}
        for column, axes in self.by_column.items():
            pairs = zip(parents[column].shape[1:], children[column].shape[1:], strict=True)
            for axis, (old, new) in zip(axes, pairs, strict=True):
                if axis and new != old:
                    steps = (min(max(new, axis.low), axis.high) - axis.low) // axis.step
                    sizes.setdefault(axis.name, axis.low + steps * axis.step)
        return self.resized(children, sizes) if sizes else children

    def resized(self, rows: Arrays, sizes: Mapping[str, int]) -> Arrays:
        changed = dict(rows)
        for column, axes in self.by_column.items():
            pairs = zip(axes, rows[column].shape[1:], strict=True)
            shape = tuple(sizes.get(axis.name, own) if axis else own for axis, own in pairs)
            changed[column] = fitted(rows[column], shape)
        return changed
