"""The guided search's sampler."""

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Array, Arrays, Context, Corpus, Leaders, Outcome, Parents, Plugin, hookimpl
from tensorfuzz.samplers.length_penalty import LengthPenalty
from tensorfuzz.samplers.power_schedule import PowerSchedule

_MEMORY = 400  # A signal's record fades over this many of its own rows.
_EVEN_SHARE = 0.25  # Spread over all signals, since the last steps to an edge gain the least.
_PATIENCE = 100  # A leader's turn halves after this many children that gain nothing.
_REPEAT_PENALTY = 4  # A child that lands in a known group counts as this many of those.
_NEWEST = 32
_SHARE_FOR_A_GOAL = 0.2  # Of an objective's share. All the goals of coverage get at most one.
_MOST_BOOST = 8  # That grows up to so many times, where goals gain and the objectives are flat.
_SEVERITY_SHARE = 0.2  # Of the aimed parents, once something has failed.
_LARGE_BATCH = 1024
_STALLED = 1e-3  # A child's mean reward. Climbs earn several times this, and plateaus far less.


class Promising(Plugin):
    """Mutates the rows closest to failing, for the signals and seeds that are still improving."""

    explore: float | None = Field(None, ge=0, le=1)
    """The share of parents drawn from the seeds and the novel rows instead. Default: 0.15. Text
    gives closeness little slope, so there it is 0.7, and 0.85 if the model writes text too. With
    log-probabilities to climb, it is 0.3."""
    overlap: bool = True
    """With workers or large batches, choose the next parents before the last batch is judged.
    A large batch does so only once closeness has stopped rising."""

    _effort: Array = PrivateAttr()
    _reward: Array = PrivateAttr()
    _staleness: Array = PrivateAttr()
    """`(seeds, signals)`: children since the leader last made a gain that mattered."""
    _is_severity: Array = PrivateAttr()
    _schedule: PowerSchedule | None = None
    _usual: float = PrivateAttr()
    _penalty: LengthPenalty = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        is_text = any(column.max_length for column in context.columns.values())
        writes_text = any(each.dtype.kind == "T" for each in context.seed_outputs.values())
        has_scores = any(name in context.layers for name in context.model.vocabularies)
        # Most prompts only lead back to a known reply, so the few that do not get nearly all turns.
        self._schedule = (
            PowerSchedule(6 if writes_text and not has_scores else 3) if is_text else None
        )
        self._usual = 0.15 if not is_text else 0.3 if has_scores else 0.85 if writes_text else 0.7
        self._penalty = LengthPenalty(context)
        self._effort = self._reward = np.zeros(0)
        self._staleness = np.zeros((0, 0))

    @hookimpl
    def sample(
        self, corpus: Corpus, count: int, rng: np.random.Generator, leaders: Leaders
    ) -> Parents:
        if self._staleness.shape != leaders.rows.shape:
            self._staleness = np.zeros(leaders.rows.shape)
            self._effort, self._reward = np.zeros((2, leaders.rows.shape[1]))
        draw = self._schedule.draw if self._schedule else _explore
        rows, signals = np.zeros(count, int), np.full(count, -1)
        explore = self._usual if self.explore is None else self.explore
        is_open, self._is_severity = np.asarray(~leaders.settled.all(axis=0)), leaders.is_severity
        turn = (rng.random(count) - explore) / max(1 - explore, 1e-9)
        for kind, aimed in (
            (~leaders.is_severity, turn >= 0),
            (leaders.is_severity, turn >= 1 - _SEVERITY_SHARE),
        ):
            if (chosen := is_open & kind).any():
                # Each objective gets an equal share, however many signals it has.
                owners = np.unique(leaders.objectives[chosen])
                shares = [
                    self._signal_odds(chosen & (leaders.objectives == each)) for each in owners
                ]
                weights = np.where(leaders.is_coverage, self._coverage_share(chosen, leaders), 1)
                signals[aimed] = _draw(np.sum(shares, axis=0) * weights, aimed.sum(), rng)
        for signal in (np.flatnonzero(np.bincount(signals + 1)) - 1).tolist():
            mine = np.flatnonzero(signals == signal)
            if signal < 0:
                rows[mine] = draw(corpus, len(mine), rng)
            else:
                seeds = _draw(self._seed_odds(leaders, signal), len(mine), rng)
                rows[mine] = leaders.rows[:, signal][seeds]
        # Large batches leave a climb few generations, and overlapping would halve them.
        overlap = self.overlap and (count < _LARGE_BATCH or self._has_stalled(is_open))
        return Parents(self._penalty.thinned(rows, corpus, rng), signals=signals, overlap=overlap)

    @hookimpl
    def observe(self, outcome: Outcome) -> None:
        if self._schedule:
            self._schedule.observe(outcome)
        aimed = np.flatnonzero(outcome.signals >= 0)
        seeds, signals = outcome.seed_ids[aimed], outcome.signals[aimed]
        count = len(self._effort)
        effort = np.bincount(signals, minlength=count)
        reward = np.sqrt(outcome.gain[aimed, signals])
        fade = np.exp(-effort / _MEMORY)
        self._effort = self._effort * fade + effort
        self._reward = self._reward * fade + np.bincount(signals, reward, count)
        wasted = outcome.repeated[aimed] & ~self._is_severity[signals]
        np.add.at(
            self._staleness.reshape(-1), seeds * count + signals, 1.0 + _REPEAT_PENALTY * wasted
        )
        # Any gain refreshes a leader, whichever signal the child was made for.
        rows, gained = np.divmod(np.flatnonzero(outcome.gain > 0), max(1, count))
        relief = np.minimum(1, 3 * outcome.gain[rows, gained] ** 0.25)
        np.multiply.at(self._staleness, (outcome.seed_ids[rows], gained), 1 - relief)

    @hookimpl
    def save_state(self) -> Arrays:
        state = {
            "effort": self._effort,
            "reward": self._reward,
            "staleness": self._staleness.copy(),
        }
        return state | (
            {"ids": own.ids, "record": own.record.copy()} if (own := self._schedule) else {}
        )

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._effort, self._reward = state["effort"], state["reward"]
        self._staleness = state["staleness"].copy()
        if self._schedule:
            self._schedule = PowerSchedule(
                self._schedule.greed, state["ids"], state["record"].copy()
            )

    def _has_stalled(self, is_open: Array) -> bool:
        return bool(self._reward[is_open].sum() <= _STALLED * self._effort[is_open].sum())

    def _coverage_share(self, is_open: Array, leaders: Leaders) -> float:
        """Return the share of decision coverage's goals, where each objective has 1."""
        goals, others = is_open & leaders.is_coverage, is_open & ~np.asarray(leaders.is_coverage)
        if not goals.any():
            return 0
        ours, theirs = (
            (self._reward[each].sum() + 0.1) / (self._effort[each].sum() + 100)
            for each in (goals, others)
        )
        boost = min(max(ours / theirs, 1), _MOST_BOOST)
        return float(min(1, goals.sum() * _SHARE_FOR_A_GOAL) * boost)

    def _signal_odds(self, is_open: Array) -> Array:
        payoff = is_open * (self._reward + 0.1) / (self._effort + 1)
        odds = (1 - _EVEN_SHARE) * payoff / payoff.sum() + _EVEN_SHARE * is_open / is_open.sum()
        return np.asarray(odds)

    def _seed_odds(self, leaders: Leaders, signal: int) -> Array:
        """Favour the closest seeds, each for as long as it keeps gaining."""
        seeds = np.flatnonzero(~leaders.settled[:, signal])
        seeds = seeds[np.argsort(-leaders.closeness[seeds, signal], kind="stable")]
        odds = np.zeros(len(leaders.rows))
        freshness = 1 / (1 + self._staleness[seeds, signal] / _PATIENCE) ** 2
        # A stale seed gives up its place in the queue as well as its own turn.
        place = 1 + np.cumsum(freshness) - freshness
        odds[seeds] = freshness if leaders.is_severity[signal] else freshness / place**3
        return odds


def _draw(odds: Array, count: int, rng: np.random.Generator) -> Array:
    """`rng.choice` spends longer on checking its arguments than on a small draw."""
    ladder = np.cumsum(odds)
    return np.asarray(np.searchsorted(ladder[:-1], rng.random(count) * ladder[-1], "right"))


def _explore(corpus: Corpus, count: int, rng: np.random.Generator) -> Array:
    """Draw evenly from the seeds, the newest novel rows and all novel rows."""
    novel = np.flatnonzero(corpus.novel)
    seed_count = int(corpus.seed_ids.max()) + 1
    pools = np.array([[0, seed_count], [max(0, len(novel) - _NEWEST), len(novel)], [0, len(novel)]])
    start, end = pools[rng.integers(3, size=count)].T
    return np.asarray(novel[start + (rng.random(count) * (end - start)).astype(int)])
