"""Adds a step's novel rows and new leaders to the corpus, and keeps that within its memory."""

import numpy as np

from tensorfuzz_core.search.corpus import CorpusStore
from tensorfuzz_core.search.elites import EliteArchive
from tensorfuzz_core.search.scheduler import MutatorScheduler
from tensorfuzz_core.spec.arrays import Array, take
from tensorfuzz_core.spec.exchange import Outcome


def keep(
    corpus: CorpusStore,
    elites: EliteArchive,
    scheduler: MutatorScheduler,
    outcome: Outcome,
    ids: Array,
    mutator_ids: Array,
) -> None:
    seed_ids, closeness = outcome.seed_ids, outcome.closeness
    winners, signals = elites.winners(seed_ids, outcome.signals, closeness)
    if not len(kept := np.union1d(np.flatnonzero(outcome.novel), winners)):
        return
    facts = {
        "ids": ids,
        "parent_ids": outcome.parent_ids,
        "seed_ids": seed_ids,
        "novel": outcome.novel,
    }
    names = [scheduler.mutators[mutator_id].name for mutator_id in mutator_ids[kept]]
    positions = corpus.add(take(outcome.inputs, kept), take(facts, kept), names)
    positions = positions[np.searchsorted(kept, winners)]
    elites.promote(seed_ids[winners], signals, positions, closeness[winners, signals])


def prune(corpus: CorpusStore, elites: EliteArchive) -> Array:
    """Return the ids of the novel rows that had to go."""
    if corpus.is_full:
        elites.thin(corpus.room_when_full)
    moved_to, evicted = corpus.prune(elites.rows.ravel())
    elites.rows = moved_to[elites.rows]
    return evicted
