"""Inputs that failed before, each with its seed. They are tried before anything else."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tensorfuzz_core.spec.arrays import Array, Arrays, frozen, prefixed, row_count, take, under
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.results import Finding

METADATA = "finding"
_SEED = f"{METADATA}/seed"


@dataclass(frozen=True)
class Regressions:
    inputs: Arrays
    seeds: Arrays

    @classmethod
    def of(cls, findings: Sequence[Finding]) -> Self:
        return cls(stacked([f.inputs for f in findings]), stacked([f.seed for f in findings]))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Read what `arrays` gave. Rows that come with no seeds are their own."""
        inputs = {n: c for n, c in arrays.items() if not n.startswith(f"{METADATA}/")}
        return cls(inputs, under(_SEED, arrays) or inputs)

    def __len__(self) -> int:
        return row_count(self.inputs) if self.inputs else 0

    def arrays(self) -> dict[str, Array]:
        return {**self.inputs, **prefixed(_SEED, self.seeds)}

    def fitted(self, seeds: Arrays) -> "Regressions":
        """Return the rows with the names and types that the run's seeds have."""
        names = dict(
            zip(seeds, self.inputs if len(seeds) == len(self.inputs) == 1 else seeds, strict=True)
        )
        ours, theirs = _layout(seeds), _layout(self.inputs)
        if any(theirs.get(names[name]) != layout for name, layout in ours.items()):
            raise ConfigError(f"The earlier findings hold {theirs}, and the seeds hold {ours}.")
        inputs, own = (
            frozen({name: each[names[name]].astype(column.dtype) for name, column in seeds.items()})
            for each in (self.inputs, self.seeds)
        )
        return Regressions(inputs, own)

    def among(self, seeds: Arrays) -> tuple[Arrays, Array]:
        """Return the seeds with any of ours that they lack, and each row's position in them."""
        positions = []
        for row in range(len(self)):
            own = take(self.seeds, slice(row, row + 1))
            if not (equal := equal_rows(seeds, own)).any():
                positions.append(row_count(seeds))
                seeds = {name: np.concatenate([seeds[name], own[name]]) for name in seeds}
            else:
                positions.append(int(equal.argmax()))
        return seeds, np.array(positions, int)


def equal_rows(one: Arrays, other: Arrays) -> Array:
    """Columns that are not mutated may hold NaN, which counts as equal to itself."""
    same = [(c == other[n]) | ((c != c) & (other[n] != other[n])) for n, c in one.items()]
    return np.asarray(np.all([each.reshape(len(each), -1).all(axis=1) for each in same], axis=0))


def stacked(rows: Sequence[Arrays]) -> dict[str, Array]:
    """Stack what all the rows have."""
    names = [name for name in (rows[0] if rows else ()) if all(name in row for row in rows)]
    return {name: np.stack([row[name] for row in rows]) for name in names}


def _layout(columns: Arrays) -> dict[str, str]:
    kinds = {n: "text" if c.dtype.kind == "T" else "numbers" for n, c in columns.items()}
    return {name: f"{kinds[name]} of shape {c.shape[1:]}" for name, c in columns.items()}
