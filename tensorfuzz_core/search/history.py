"""Samples a run's progress, ever more thinly, so that a run of any length has a short record."""

import numpy as np

from tensorfuzz_core.search.elites import EliteArchive
from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.results import History

_MOST_SAMPLES = 256
_SIGNALS_FOR_EACH_OBJECTIVE = 6
_COUNTS = ("executions", "seconds", "corpus_size", "coverage")


class HistoryRecorder:
    def __init__(self) -> None:
        self._samples: list[Array] = []
        self._stride = 1

    def is_due(self, iteration: int) -> bool:
        return iteration % self._stride == 0

    def add(self, sample: Array) -> None:
        """A sample holds the counts of a History, in its order, and then each signal's best."""
        self._samples.append(sample)
        if len(self._samples) > _MOST_SAMPLES:
            self._samples, self._stride = self._samples[::2], 2 * self._stride

    def history(self, latest: Array, elites: EliteArchive) -> History:
        names, owners = elites.signal_names, elites.view.objectives
        samples = [each for each in self._samples if each[0] < latest[0]]
        table = np.array([*samples, latest]).T
        counts, signals = table[: len(_COUNTS)], table[len(_COUNTS) :]
        valued = np.isfinite(signals)
        rise = signals[:, -1] - np.where(valued, signals, np.finfo(float).max).min(axis=1)
        order = [at for at in np.argsort(-rise, kind="stable") if valued[at].any()]
        chosen = [
            at
            for owner in np.unique(owners)
            for at in [at for at in order if owners[at] == owner][:_SIGNALS_FOR_EACH_OBJECTIVE]
        ]
        closeness = {names[at]: signals[at] for at in chosen}
        return History(**dict(zip(_COUNTS, counts, strict=True)), closeness=closeness)

    def save_state(self) -> Arrays:
        table = np.array(self._samples or np.zeros((0, len(_COUNTS))))
        counts = dict(zip(_COUNTS, table.T, strict=False))
        return counts | {"closeness": table[:, len(_COUNTS) :], "stride": np.array(self._stride)}

    def load_state(self, state: Arrays) -> None:
        table = np.column_stack([state[name] for name in (*_COUNTS, "closeness")])
        self._samples, self._stride = list(table), int(state["stride"])
