"""The mutator that estimates a gradient from outputs alone."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, Outcome, hookimpl
from tensorfuzz.mutators.base import NumericMutator, Work
from tensorfuzz.mutators.steps import root_mean_square, step_sizes

_SLOTS = 32
_PROBE_SHARE = 0.75
_SIGNALS = 2**20


class _Probes(NamedTuple):
    """The pairs of one call, waiting for their outcome."""

    count: int
    plus: Array
    minus: Array
    slots: Array
    directions: dict[str, Array]


class Estimate(NumericMutator):
    """Probes in opposite pairs to learn which way a signal rises, then steps that way.

    Keeping only the best child wastes what all the others showed. This uses every probe.
    """

    _aims: Array = PrivateAttr()
    """The seed and signal that each slot serves, as one number."""
    _idle: Array = PrivateAttr()
    _slopes: dict[str, Array] = PrivateAttr()
    """By column, `(2, slots, d)`: from the last probes, for a peak, and from many, for a ramp."""
    _probes: _Probes | None = None

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        self._layouts = self._layouts if context.steering else {}
        self._aims, self._idle = np.full(_SLOTS, -1), np.zeros(_SLOTS, int)
        self._slopes = {
            name: np.zeros((2, _SLOTS, int(np.prod(layout.shape))), np.float32)
            for name, layout in self._layouts.items()
        }

    @hookimpl
    def mutate(
        self, inputs: Arrays, previous: Arrays, seed_ids: Array, signals: Array, rng: Generator
    ) -> Arrays:
        slots = self._assign_slots(np.where(signals < 0, -1, seed_ids * _SIGNALS + signals))
        plus, minus = _pair_up(slots, rng)
        self._probes = probes = _Probes(len(slots), plus, minus, slots[plus], {})

        def change(work: Work) -> Array:
            draw, noise = work.draw, work.draw.normal()
            slope = self._slopes[work.name][rng.integers(2, size=len(slots)), slots]
            length = root_mean_square(slope) * (slots >= 0)[:, None]
            direction = np.where(draw.chance(0.3), np.sign(slope), slope / length)
            unknown = length[:, 0] == 0
            direction[unknown] = noise[unknown]
            direction[plus] = probes.directions[work.name] = noise[plus]
            step = direction * np.maximum(step_sizes(work, work.of(previous)), work.layout.unit)
            step[minus] = -step[plus]
            return np.asarray(work.parent + step)

        return self._apply(change, inputs, rng, together=1)

    @hookimpl
    def observe(self, outcome: Outcome) -> None:
        probes, self._probes = self._probes, None
        if probes is None or not len(probes.plus):
            return
        closeness = np.full(probes.count, np.nan)
        closeness[outcome.rows] = outcome.closeness[np.arange(len(outcome.rows)), outcome.signals]
        # Only the sign: sizes differ by orders of magnitude between probes.
        higher, lower = closeness[probes.plus], closeness[probes.minus]
        votes = (higher > lower).astype(np.float32) - (higher < lower)
        used, pairs = np.unique(probes.slots, return_counts=True)
        ballots = (probes.slots == used[:, None]) * votes
        for name, directions in probes.directions.items():
            latest, lasting = self._slopes[name]
            found = ballots @ directions
            latest[used] = found + 0.3 * latest[used]
            lasting[used] = found + np.exp(-pairs / found.shape[1])[:, None] * lasting[used]

    @hookimpl
    def save_state(self) -> Arrays:
        slopes = {f"slopes/{name}": each.copy() for name, each in self._slopes.items()}
        return {"aims": self._aims.copy(), "idle": self._idle.copy(), **slopes}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._aims, self._idle = state["aims"].copy(), state["idle"].copy()
        self._slopes = {name: state[f"slopes/{name}"].copy() for name in self._slopes}

    def _assign_slots(self, aims: Array) -> Array:
        """Return each row's slot, or -1. An aim with several rows takes over the idlest slot."""
        self._idle += 1
        self._idle[np.isin(self._aims, aims[aims >= 0])] = 0
        wanted, counts = np.unique(aims[aims >= 0], return_counts=True)
        for aim in wanted[(counts > 1) & ~np.isin(wanted, self._aims)]:
            if self._idle[slot := self._idle.argmax()] > 0:
                self._aims[slot], self._idle[slot] = aim, 0
                for slopes in self._slopes.values():
                    slopes[:, slot] = 0
        matches = (aims[:, None] == self._aims) & (aims >= 0)[:, None]
        return np.where(matches.any(axis=1), matches.argmax(axis=1), -1)


def _pair_up(slots: Array, rng: Generator) -> tuple[Array, Array]:
    """Return the two halves of each probe: rows that share a slot, and so a parent."""
    order = np.argsort(slots, kind="stable")
    ordered = slots[order]
    place = np.arange(len(slots)) - np.searchsorted(ordered, ordered)
    starts = np.flatnonzero((place[:-1] % 2 == 0) & (ordered[:-1] == ordered[1:]))
    starts = starts[(ordered[starts] >= 0) & (rng.random(len(starts)) < _PROBE_SHARE)]
    return order[starts], order[starts + 1]
