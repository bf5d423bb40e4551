"""Keeps track of the closest row to failing, for each seed and signal."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from tensorfuzz_core.execution.objective import Objective, joint_closeness, signal_owners
from tensorfuzz_core.search.corpus import CorpusStore
from tensorfuzz_core.search.evaluator import Evaluator
from tensorfuzz_core.spec.arrays import TEXT, Array, Arrays, read_only
from tensorfuzz_core.spec.exchange import Corpus, Leaders


class EliteArchive:
    def __init__(self, evaluator: Evaluator, coverage_signals: list[str]) -> None:
        """Decision coverage's signals follow those of the objectives."""
        self._objectives = objectives = evaluator.objectives
        self._seed_judgements = evaluator.seed_judgements
        self.signal_names = [n for each in objectives for n in each.signal_names()]
        self.signal_names += coverage_signals
        own, slots = joint_closeness(self._seed_judgements), len(coverage_signals)
        self.first_of_coverage = own.shape[1]
        self._of_seeds = np.hstack([own, np.full((len(own), slots), -np.inf)])
        self._closeness = self._of_seeds.copy()
        seed_count, signal_count = self._closeness.shape
        self.rows = np.repeat(np.arange(seed_count)[:, None], signal_count, axis=1)
        self._settled = np.zeros(self.rows.shape, bool)
        self._owners = np.append(
            signal_owners(objectives)[: own.shape[1]], [len(objectives)] * slots
        ).astype(int)
        self._is_coverage = self._owners == len(objectives)
        self._is_severity = np.zeros(signal_count, bool)
        for owner, objective in enumerate(objectives):
            if objective.climbs_severity and signal_count:
                self._is_severity[np.flatnonzero(self._owners == owner)[-1]] = True
        # The ends of the ground that each signal has covered, which give its gains a scale.
        self._top = self._closeness.max(axis=0)
        self._bottom = np.where(np.isfinite(self._closeness), self._closeness, np.inf).min(axis=0)

    @property
    def view(self) -> Leaders:
        leaderless = (self._is_severity | self._is_coverage) & (self._closeness == -np.inf)
        return Leaders(
            rows=read_only(self.rows),
            closeness=read_only(self._closeness),
            settled=read_only(self._settled | leaderless),
            objectives=read_only(self._owners),
            is_severity=read_only(self._is_severity),
            is_coverage=read_only(self._is_coverage),
        )

    @property
    def view_unwatched(self) -> Leaders:
        """The signals that come from inside the models count as settled."""
        view = self.view
        return replace(view, settled=read_only(view.settled | self._needs_watching))

    @cached_property
    def _needs_watching(self) -> Array:
        masks = [objective.reads_risks() for objective in self._objectives]
        return np.concatenate([*masks, self._is_coverage[self.first_of_coverage :]])

    @property
    def best(self) -> Array:
        return np.where(self._is_coverage, -np.inf, self._closeness.max(axis=0))

    def save_state(self) -> Arrays:
        """Each array has the signals on its last axis."""
        leaders = {"rows": self.rows, "closeness": self._closeness, "settled": self._settled}
        return leaders | {"top": self._top, "bottom": self._bottom}

    def load_state(self, state: Arrays) -> None:
        self.rows, self._closeness = state["rows"], state["closeness"]
        self._settled, self._top, self._bottom = state["settled"], state["top"], state["bottom"]

    def gains(self, seed_ids: Array, closeness: Array) -> Array:
        """Return how far each row beats its seed's leaders, as `Outcome.gain` defines it."""
        standing, gains = self._closeness.take(seed_ids, axis=0), np.zeros(closeness.shape)
        rows, signals = beats = _positions(closeness > standing)
        np.maximum.at(self._top, signals, closeness[beats])
        np.minimum.at(self._bottom, signals, closeness[beats])
        with np.errstate(all="ignore"):
            share = (closeness[beats] - standing[beats]) / (self._top - self._bottom)[signals]
        gains[rows, signals] = np.maximum(np.fmin(share, 1), np.finfo(float).tiny)
        return gains

    def winners(self, seed_ids: Array, signals: Array, closeness: Array) -> tuple[Array, Array]:
        """Return the rows and the signals of the new leaders: the best for each seed and signal.

        A row also wins by a tie on the signal that it was made for. Leaders then drift across
        plateaus, such as the last few floats before an edge, where some points fail and most not.
        """
        standing = self._closeness.take(seed_ids, axis=0)
        rows, won = level = _positions(closeness >= standing)
        ties = (signals[rows] == won) & (closeness[level] > -np.inf)
        wins = (closeness[level] > standing[level]) | ties
        rows, won = rows[wins], won[wins]
        order = np.argsort(-closeness[rows, won], kind="stable")
        rows, won = rows[order], won[order]
        _, first = np.unique(seed_ids[rows] * closeness.shape[1] + won, return_index=True)
        return rows[first], won[first]

    def promote(self, seed_ids: Array, signals: Array, positions: Array, closeness: Array) -> None:
        self.rows[seed_ids, signals] = positions
        self._closeness[seed_ids, signals] = closeness

    def restart(
        self, starts: Mapping[int, tuple[int, float]], corpus: Corpus, aims: Array
    ) -> Array:
        """Apply `Exploration.restarts`. Return the signals `aims`, with -1 in place of those."""
        for own, (row_id, closeness) in starts.items():
            signal = self.first_of_coverage + own
            self.rows[:, signal], self._closeness[:, signal] = np.arange(len(self.rows)), -np.inf
            self._top[signal], self._bottom[signal] = -np.inf, np.inf
            at = np.searchsorted(corpus.ids[:-1], [row_id])
            if corpus.ids[at] == row_id:
                self.promote(corpus.seed_ids[at], np.array([signal]), at, np.array([closeness]))
                self._top[signal] = self._bottom[signal] = closeness
            aims = np.where(aims == signal, -1, aims)
        return aims

    def prune(self, corpus: CorpusStore) -> Array:
        """Prune the corpus around the leaders. Return the ids of the novel rows that had to go."""
        if corpus.is_full:
            self._thin(corpus.room_when_full)
        moved_to, evicted = corpus.prune(self.rows.ravel())
        self.rows = moved_to[self.rows]
        return evicted

    def _thin(self, most: int) -> None:
        """Leave at most this many leaders beside the seeds, and the best for each signal.

        The seeds that are furthest behind on a signal go back to being their own leaders.
        """
        places = np.argsort(np.argsort(-self._closeness, axis=0, kind="stable"), axis=0)
        led = self.rows >= len(self.rows)
        by_merit = self.rows[led][np.argsort(places[led], kind="stable")]
        _, first = np.unique(by_merit, return_index=True)
        staying = np.union1d(by_merit[np.sort(first)[:most]], self.rows[places == 0])
        seeds, signals = np.nonzero(led & ~np.isin(self.rows, staying))
        self.promote(seeds, signals, seeds, self._of_seeds[seeds, signals])

    def settle(self, objective: Objective, group: str) -> None:
        """Mark the seeds and signals that lead to a group which has been found."""
        owner = self._objectives.index(objective)
        judgement = self._seed_judgements[owner]
        if judgement.by_cause:  # Another operation may yet spoil the same output.
            return
        signals = np.flatnonzero((self._owners == owner) & ~self._is_severity)
        leads_there = judgement.groups.astype(TEXT) == group
        if leads_there.shape[1] == 1:  # A seed that fails says nothing of where others head.
            self._settled[:, signals] |= leads_there & ~judgement.hits
        elif leads_there.shape[1] == len(signals):
            self._settled[:, signals] |= leads_there


def _positions(mask: Array) -> tuple[Array, Array]:
    """Several times as fast as `np.nonzero` on two axes."""
    return np.divmod(np.flatnonzero(mask), max(1, mask.shape[1]))
