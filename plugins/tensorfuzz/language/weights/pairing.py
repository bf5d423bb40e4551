"""Pairing the rows of one stored matrix with the source's."""

import numpy as np

from tensorfuzz import Array
from tensorfuzz.language.weights import limits
from tensorfuzz.language.weights.rounding import Rows, chunks, fit, sound
from tensorfuzz.language.weights.source import Matrix, Place, Pool, nearest

_PROBES = 6  # The rows that are looked for before the rest count as not in the source.
_SAMPLE = 64  # The rows on which an order is tried.


class Pairing:
    """A fused matrix has rows from several of the source's, which are found one after another."""

    def __init__(self, stored: Rows, pool: Pool) -> None:
        self.stored, self.pool = stored, pool
        self.matrices: list[Matrix] = []
        count = len(stored.values)
        self.owners = np.full(count, -1)
        """For each stored row, the index in `matrices` of the one that its partner is in."""
        self.partners = np.full(count, -1)

    def locate(self, anywhere: bool) -> tuple[int, Place] | None:
        """Return a row that has no partner yet, and its place in a matrix not yet met."""
        left = self._unpaired()
        for row in spread(left, _PROBES) if anywhere else left[:1]:
            probe = self.stored.pick(int(row))
            place = self.pool.find(probe, anywhere) if probe.values.any() else None
            if place and place.matrix not in self.matrices:
                return int(row), place
        return None

    def pair(self, row: int, place: Place) -> None:
        """Pair all rows that can be, beginning with one that `locate` has found."""
        found: tuple[int, Place] | None = row, place
        while found:
            row, place = found
            self.matrices.append(place.matrix)
            owner = len(self.matrices) - 1
            if not self._pair_in_order(owner, place.row - row):
                self._pair_nearest(owner)
            found = self.locate(anywhere=False) or self.locate(anywhere=True)
        # Few rows are left by now, so more of their columns can be compared.
        for owner in range(len(self.matrices)):
            self._pair_nearest(owner)

    def sound_rows(self) -> Array:
        """Return which rows are sound roundings of their partners."""
        is_sound = np.zeros(len(self.owners), bool)
        for owner, matrix in enumerate(self.matrices):
            if (rows := np.flatnonzero(self.owners == owner)).size:
                is_sound[rows] = sound(self.stored, rows, matrix.rows, self.partners[rows])
        return is_sound

    def _unpaired(self) -> Array:
        return np.flatnonzero(self.owners < 0)

    def _pair_in_order(self, owner: int, shift: int) -> bool:
        source, rows = self.matrices[owner].rows, self._unpaired()
        rows = rows[(rows + shift >= 0) & (rows + shift < len(source))]
        sample = spread(rows, _SAMPLE)
        if fit(self.stored.pick(sample), source[sample + shift]).mean() < limits.IN_ORDER:
            return False
        self._offer(owner, rows, rows + shift)
        return True

    def _pair_nearest(self, owner: int) -> None:
        if not (rows := self._unpaired()).size:
            return
        partners = nearest(self.stored.values, rows, self.matrices[owner].rows)
        # A row that was zeroed is not a copy of the source's padding row.
        is_taken = np.isin(partners, self.partners[self.owners == owner])
        is_zeroed = np.zeros(len(rows), bool)
        is_zeroed[is_taken] = ~self.stored.values[rows[is_taken]].any(axis=1)
        self._offer(owner, rows[~is_zeroed], partners[~is_zeroed])

    def _offer(self, owner: int, rows: Array, partners: Array) -> None:
        source = self.matrices[owner].rows
        for chunk in chunks(len(rows), source.shape[1]):
            does_fit = fit(self.stored.pick(rows[chunk]), source[partners[chunk]])
            self.owners[rows[chunk][does_fit]] = owner
            self.partners[rows[chunk][does_fit]] = partners[chunk][does_fit]


def spread(items: Array, count: int) -> Array:
    """Return at most `count` of the items, evenly spread from the first on."""
    if len(items) <= count:
        return items
    # Strides of a round length would meet only one lane of every attention head.
    return np.asarray(items[np.linspace(0, len(items) - 1, count).astype(int)])
