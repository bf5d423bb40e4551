"""Keeps track of the closest row to failing, for each seed and signal."""

from collections.abc import Callable

import numpy as np

from tensorfuzz_core.arrays import Array, read_only
from tensorfuzz_core.exchange import Leaders
from tensorfuzz_core.judging import Ruling, joint_closeness


class Leaderboard:
    def __init__(self, seed_rulings: list[Ruling], owners: Array) -> None:
        self._closeness = joint_closeness(seed_rulings)
        seed_count, signal_count = self._closeness.shape
        self.rows = np.repeat(np.arange(seed_count)[:, None], signal_count, axis=1)
        self._settled = np.zeros(self.rows.shape, bool)
        self._owners = owners
        # The ends of the ground that each signal has covered, which give its gains a scale.
        self._top = self._closeness.max(axis=0)
        self._bottom = np.where(np.isfinite(self._closeness), self._closeness, np.inf).min(axis=0)
        # The group that each seed would fall into, by objective. None where it is not known.
        self._headings = [
            np.array([None if r.failed[s] else r.group(s) for s in range(seed_count)], object)
            for r in seed_rulings
        ]

    @property
    def view(self) -> Leaders:
        return Leaders(
            rows=read_only(self.rows),
            closeness=read_only(self._closeness),
            settled=read_only(self._settled),
        )

    def gains(self, seed_ids: Array, closeness: Array) -> Array:
        """Return how far each row beats its seed's leaders, as `Outcome.gain` defines it."""
        standing = self._closeness[seed_ids]
        beats = closeness > standing
        if not beats.any():
            return np.zeros(closeness.shape)
        self._top = np.maximum(self._top, closeness.max(axis=0))
        self._bottom = np.minimum(self._bottom, np.where(beats, closeness, np.inf).min(axis=0))
        with np.errstate(all="ignore"):
            share = (closeness - standing) / (self._top - self._bottom)
        return np.where(beats, np.nan_to_num(share, nan=1).clip(np.finfo(float).tiny, 1), 0)

    def winners(self, seed_ids: Array, signals: Array, closeness: Array) -> tuple[Array, Array]:
        """Return the rows and the signals of the new leaders: the best for each seed and signal.

        A row also wins by a tie on the signal that it was made for. Leaders then drift across
        plateaus, such as the last few floats before an edge, where some points fail and most not.
        """
        standing = self._closeness[seed_ids]
        aimed = signals[:, None] == np.arange(closeness.shape[1])
        rows, won = np.nonzero((closeness > standing) | (aimed & (closeness == standing)))
        order = np.argsort(-closeness[rows, won], kind="stable")
        rows, won = rows[order], won[order]
        _, first = np.unique(seed_ids[rows] * closeness.shape[1] + won, return_index=True)
        return rows[first], won[first]

    def crown(self, seed_ids: Array, signals: Array, positions: Array, closeness: Array) -> None:
        self.rows[seed_ids, signals] = positions
        self._closeness[seed_ids, signals] = closeness

    def settle(self, is_found: Callable[[int, str], bool]) -> None:
        """Mark the seeds whose group has been found, given a test by objective and group."""
        for objective, headings in enumerate(self._headings):
            done = [group is not None and is_found(objective, group) for group in headings]
            self._settled[np.ix_(np.array(done), self._owners == objective)] = True
