"""Which of the novel rows are worth mutating again."""

from dataclasses import dataclass, field

import numpy as np

from tensorfuzz import Array, Corpus, Outcome


@dataclass
class PowerSchedule:
    """Favours rows whose children have been novel, and rows that have had few children yet."""

    greed: int
    """The odds of a row are its share of novel children, to this power."""
    ids: Array = field(default_factory=lambda: np.zeros(0, int))
    record: Array = field(default_factory=lambda: np.zeros((0, 2)))
    """For each id: its children, and the novel ones among them."""

    def draw(self, corpus: Corpus, count: int, rng: np.random.Generator) -> Array:
        rows = np.flatnonzero(corpus.novel)
        ids, record = corpus.ids[rows], np.zeros((len(rows), 2))
        record[np.isin(ids, self.ids)] = self.record[np.isin(self.ids, ids)]
        self.ids, self.record = ids, record
        odds = ((record[:, 1] + 0.5) / (record[:, 0] + 2)) ** self.greed
        return np.asarray(rng.choice(rows, count, p=odds / odds.sum()))

    def observe(self, outcome: Outcome) -> None:
        known = np.isin(outcome.parent_ids, self.ids)
        places = np.searchsorted(self.ids, outcome.parent_ids[known])
        np.add.at(self.record[:, 0], places, 1)
        np.add.at(self.record[:, 1], places, outcome.novel[known])
