"""Decides which rows did something new: coverage measures, the index compares."""

from collections.abc import Callable

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.host.component import Component, Lazy
from tensorfuzz_core.spec.arrays import NUMERIC_KINDS, Array, flat, read_only
from tensorfuzz_core.spec.shapes import places_before, shape_groups


class Novelty:
    def __init__(self, coverage: Component, index: Component, note: Callable[[str], None]) -> None:
        self._coverage, self.index, self._note = coverage, index, note
        self._width: int | None = None

    def admit(
        self, run: Execution, ids: Array, parent_ids: Array, eligible: Array, rng: Lazy
    ) -> Array:
        """Return a mask of the eligible rows that the index took in."""
        novel, rows = np.zeros(len(run), bool), np.flatnonzero(eligible)
        if not len(rows):
            return novel
        run = run.take(eligible)
        read = [run.model.outputs, run.reference or {}]
        groups = shape_groups(*read, run.inputs if self._coverage.wants("cover", "inputs") else {})
        parts = [self._cover(run.take(each)) for each in groups or ()]
        vectors = np.concatenate(parts)[places_before(groups)] if groups else self._cover(run)
        if not np.isfinite(vectors).all():
            finite = np.isfinite(vectors).all(axis=1)
            self._note(f"{self._coverage.title} gave non-finite vectors. Such rows are not kept.")
            vectors, rows = vectors[finite], rows[finite]
        if len(rows):
            new = self.index.call(
                "admit",
                vectors=read_only(vectors),
                ids=ids[rows],
                parent_ids=parent_ids[rows],
                rng=rng,
            )
            novel[rows] = self.index.mask(new, len(rows), "a mask of new rows")
        return novel

    def _cover(self, run: Execution) -> Array:
        with np.errstate(all="ignore"):
            answer = self._coverage.call(
                "cover", inputs=run.inputs, outputs=run.model.outputs, reference=run.reference
            )
        vectors = flat(self._coverage.rows(answer, len(run), "vectors"))
        self._width = self._width or vectors.shape[1]
        if vectors.dtype.kind not in NUMERIC_KINDS or not 0 < vectors.shape[1] == self._width:
            raise self._coverage.fault(
                f"returned {vectors.dtype} vectors of width {vectors.shape[1]}. "
                "They must be numbers, and of the same width, at least 1, for every batch."
            )
        return vectors if vectors.dtype.kind == "f" else vectors.astype(np.float32)
