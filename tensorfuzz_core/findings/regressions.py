"""Inputs that failed before, each with its seed. They are tried before anything else."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tensorfuzz_core.spec.arrays import (
    Array,
    Arrays,
    concatenate,
    frozen,
    is_ragged,
    prefixed,
    ragged,
    row_count,
    take,
    under,
)
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.results import Finding
from tensorfuzz_core.spec.shapes import cast

METADATA = "finding"
_SEED, _MATES = f"{METADATA}/seed", f"{METADATA}/mates"


@dataclass(frozen=True)
class Regressions:
    inputs: Arrays
    seeds: Arrays
    mates: Arrays = field(default_factory=dict)
    """Empty unless some row has any. Then each row of these is a batch, perhaps of no rows."""

    @classmethod
    def of(cls, findings: Sequence[Finding]) -> Self:
        return cls.joined([cls.one(f.inputs, f.seed, f.mates or {}) for f in findings])

    @classmethod
    def one(cls, inputs: Arrays, seed: Arrays, mates: Arrays) -> Self:
        return cls(stacked([inputs]), stacked([seed]), stacked([mates]))

    @classmethod
    def joined(cls, parts: Sequence["Regressions"]) -> Self:
        if not parts:
            return cls({}, {})
        mates = [
            part.mates
            or {n: ragged([c[:0]] * len(part)) for n, c in take(part.inputs, slice(1)).items()}
            for part in parts
        ]
        return cls(
            concatenate([part.inputs for part in parts]),
            concatenate([part.seeds for part in parts]),
            concatenate(mates) if any(part.mates for part in parts) else {},
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Read what `arrays` gave. Rows that come with no seeds are their own."""
        inputs = {n: c for n, c in arrays.items() if not n.startswith(f"{METADATA}/")}
        return cls(inputs, under(_SEED, arrays) or inputs, under(_MATES, arrays))

    def __len__(self) -> int:
        return row_count(self.inputs) if self.inputs else 0

    def arrays(self) -> dict[str, Array]:
        return {**self.inputs, **prefixed(_SEED, self.seeds), **prefixed(_MATES, self.mates)}

    def batch(self, row: int) -> Arrays:
        """Return a row after the other rows of its batch."""
        own = take(self.inputs, slice(row, row + 1))
        mates = {name: column[row] for name, column in self.mates.items()}
        return concatenate([mates, own]) if mates and row_count(mates) else own

    def fitted(self, seeds: Arrays, varying: Collection[str]) -> "Regressions":
        """Return the rows with the names and types that the run's seeds have."""
        is_lone = len(seeds) == len(self.inputs) == 1  # A lone column may go by any name.
        names = dict(zip(seeds, self.inputs if is_lone else seeds, strict=True))
        ours, theirs = _layout(seeds, varying), _layout(self.inputs, [names[n] for n in varying])
        if any(theirs.get(names[name]) != layout for name, layout in ours.items()):
            raise ConfigError(f"The earlier findings hold {theirs}, and the seeds hold {ours}.")
        first = take(seeds, slice(1))
        inputs, own, mates = (
            frozen({n: cast(each[names[n]], column) for n, column in first.items() if each})
            for each in (self.inputs, self.seeds, self.mates)
        )
        return Regressions(inputs, own, mates)

    def among(self, seeds: Arrays) -> tuple[Arrays, Array]:
        """Return the seeds with any of ours that they lack, and each row's position in them."""
        positions = []
        for row in range(len(self)):
            own = take(self.seeds, slice(row, row + 1))
            if not (equal := equal_rows(seeds, own)).any():
                positions.append(row_count(seeds))
                seeds = concatenate([seeds, own])
            else:
                positions.append(int(equal.argmax()))
        return seeds, np.array(positions, int)


def equal_rows(one: Arrays, other: Arrays) -> Array:
    """NaN counts as equal to itself. `other` may have one row, for all."""
    return np.asarray(np.all([_equal(column, other[name]) for name, column in one.items()], axis=0))


def _equal(ours: Array, theirs: Array) -> Array:
    if is_ragged(ours) or is_ragged(theirs):
        pairs = ((row, theirs[at % len(theirs)]) for at, row in enumerate(ours))
        return np.concatenate([_equal(one[None], other[None]) for one, other in pairs])
    if ours.shape[1:] != theirs.shape[1:]:
        return np.zeros(len(ours), bool)
    same = (ours == theirs) | ((ours != ours) & (theirs != theirs))
    return np.asarray(same.reshape(len(same), -1).all(axis=1))


def stacked(rows: Sequence[Arrays]) -> Arrays:
    """Stack what all the rows have."""
    names = [name for name in (rows[0] if rows else ()) if all(name in row for row in rows)]
    return concatenate([{name: row[name][None] for name in names} for row in rows]) if rows else {}


def _layout(columns: Arrays, varying: Collection[str]) -> dict[str, str]:
    layout = {}
    for name, column in take(columns, slice(1)).items():
        is_open = name in varying or is_ragged(columns[name])
        shape = f"({', '.join(['any'] * (column.ndim - 1))})" if is_open else column.shape[1:]
        layout[name] = f"{'text' if column.dtype.kind == 'T' else 'numbers'} of shape {shape}"
    return layout
