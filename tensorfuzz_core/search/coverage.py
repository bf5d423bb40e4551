"""Decides which rows did something new: by vectors that the index compares, or by decisions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.execution.watch import Watch
from tensorfuzz_core.host.component import Component, Lazy
from tensorfuzz_core.host.randomness import RngFor
from tensorfuzz_core.spec.arrays import NUMERIC_KINDS, Array, Arrays, flat, read_only
from tensorfuzz_core.spec.exchange import Exploration, Target
from tensorfuzz_core.spec.shapes import places_before, shape_groups


class Coverage:
    """Any of its three plugins may be off. The first two go together."""

    def __init__(
        self,
        vectors: Component | None,
        index: Component | None,
        decisions: Component | None,
        note: Callable[[str], None],
    ) -> None:
        self._vectors, self._index, self._decisions, self._note = vectors, index, decisions, note
        self.signal_names = [f"decisions: {name}" for name in self._ask("signal_names") or ()]
        self._width: int | None = None
        self._unindexed = np.zeros(0, np.int64)
        """The ids of the novel rows that the index knows nothing of."""

    def admit(
        self, run: Execution, ids: Array, parent_ids: Array, eligible: Array, rng: RngFor
    ) -> Array:
        """Return a mask of the eligible rows that the index took in."""
        novel, rows = np.zeros(len(run), bool), np.flatnonzero(eligible)
        plugin, index = self._vectors, self._index
        if not (plugin and index and len(rows)):
            return novel
        run = run.take(eligible)
        read = [run.model.outputs, run.reference or {}]
        groups = shape_groups(*read, run.inputs if plugin.wants("cover", "inputs") else {})
        parts = [self._cover(plugin, each) for each in [*map(run.take, groups or ())] or [run]]
        vectors = np.concatenate(parts)[places_before(groups)] if groups else parts[0]
        if not np.isfinite(vectors).all():
            finite = np.isfinite(vectors).all(axis=1)
            self._note(f"{plugin.title} gave non-finite vectors. Such rows are not kept.")
            vectors, rows = vectors[finite], rows[finite]
        if len(rows):
            new = index.call(
                "admit",
                vectors=read_only(vectors),
                ids=ids[rows],
                parent_ids=parent_ids[rows],
                rng=Lazy(lambda: rng(index)),
            )
            novel[rows] = index.mask(new, len(rows), "a mask of new rows")
        return novel

    def explore(
        self,
        run: Execution,
        ids: Array,
        eligible: Array,
        indexed: Array,
        signals: Array,
        watch: Watch,
        rng: RngFor,
    ) -> Exploration:
        """Add what the decisions show to the `indexed` rows. Closeness is never left as None."""
        plugin, nowhere = self._decisions, np.full((len(run), len(self.signal_names)), -np.inf)
        if not (plugin and watch):
            return Exploration(indexed, closeness=nowhere)
        answer = plugin.call(
            "explore",
            decisions=MappingProxyType(run.model.decisions),
            ids=read_only(ids),
            eligible=read_only(eligible),
            indexed=read_only(indexed),
            signals=read_only(np.maximum(signals, -1)),
            rng=Lazy(lambda: rng(plugin)),
        )
        found = answer if isinstance(answer, Exploration) else Exploration(answer)
        novel = plugin.mask(found.novel, len(run), "a mask of new rows") & eligible
        closeness = nowhere if found.closeness is None else np.asarray(found.closeness, float)
        if closeness.shape != nowhere.shape or found.restarts.keys() - range(nowhere.shape[1]):
            raise plugin.fault(f"must give closeness and restarts for {nowhere.shape[1]} signals.")
        self._unindexed = np.concatenate([self._unindexed, ids[novel & ~indexed]])
        closeness = np.where(eligible[:, None] & np.isfinite(closeness), closeness, -np.inf)
        return replace(found, novel=novel | indexed, closeness=closeness)

    def targets(self, first_signal: int) -> Mapping[int, Sequence[Target]]:
        return {first_signal + own: each for own, each in (self._ask("targets") or {}).items()}

    def report(self) -> tuple[Any, int | None]:
        """Return the result's `decisions` and `last_new_way`."""
        reaches, last_new = self._ask("report") or ((), None)
        return tuple(reaches), last_new

    def forget(self, ids: Array) -> None:
        """These novel rows have left the corpus."""
        indexed = ids[~np.isin(ids, self._unindexed)]
        self._unindexed = self._unindexed[~np.isin(self._unindexed, ids)]
        if self._index and len(indexed):
            self._index.call("forget", ids=indexed)

    def save_state(self) -> Arrays:
        return {"unindexed": self._unindexed}

    def load_state(self, state: Arrays) -> None:
        self._unindexed = state["unindexed"]

    def _ask(self, hook: str) -> Any:
        return self._decisions and self._decisions.call(hook)

    def _cover(self, plugin: Component, run: Execution) -> Array:
        with np.errstate(all="ignore"):
            answer = plugin.call(
                "cover", inputs=run.inputs, outputs=run.model.outputs, reference=run.reference
            )
        vectors = flat(plugin.rows(answer, len(run), "vectors"))
        self._width = self._width or vectors.shape[1]
        if vectors.dtype.kind not in NUMERIC_KINDS or not 0 < vectors.shape[1] == self._width:
            raise plugin.fault(
                f"returned {vectors.dtype} vectors of width {vectors.shape[1]}. "
                "They must be numbers, and of the same width, at least 1, for every batch."
            )
        return vectors if vectors.dtype.kind == "f" else vectors.astype(np.float32)
