"""Makes the mutants that an iteration has scheduled, and runs them. A worker does just this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from itertools import pairwise, repeat
from types import MappingProxyType
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from tensorfuzz_core.execution.executor import Execution, Executor
from tensorfuzz_core.execution.watch import Watch
from tensorfuzz_core.host.component import Component, Lazy
from tensorfuzz_core.host.randomness import Randomness
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.search.corpus import parents_of
from tensorfuzz_core.search.gradients import GradientQuota, Gradients
from tensorfuzz_core.search.threads import block_size, blocks_of, in_background, may_thread
from tensorfuzz_core.spec.arrays import (
    NUMERIC_KINDS,
    Array,
    Arrays,
    empty_like_rows,
    frozen,
    is_ragged,
    read_only,
    take,
)
from tensorfuzz_core.spec.exchange import Corpus, Decision, Target
from tensorfuzz_core.spec.shapes import Shape, fitted, fitted_like, put, shape_groups

_FEWEST_TO_OVERLAP = 1024


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The children that an iteration is to make. Every array has one entry for each."""

    parents: Array
    """Positions in the corpus."""
    seed_ids: Array
    signals: Array
    mutator_ids: Array
    """Positions in the list of mutators, with each one's children together."""

    @classmethod
    def joined(cls, schedules: list[Self]) -> Self:
        names = [each.name for each in fields(cls)]
        return cls(**{n: np.concatenate([getattr(each, n) for each in schedules]) for n in names})

    def __len__(self) -> int:
        return len(self.parents)

    def take(self, rows: Array | slice) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})


@dataclass(frozen=True, kw_only=True)
class Job:
    """With the corpus, this settles the children exactly, so a lost job can be done again."""

    schedule: Schedule
    iteration: int
    spare: int | None
    """The executions that mutators may take, for `gradient` and `measure`."""
    targets: Mapping[int, Sequence[Target]]
    """What each of decision coverage's signals is aimed at."""
    watch: Watch
    share: int = 0
    """Sets it apart from the iteration's other jobs."""


@dataclass(frozen=True, kw_only=True)
class Mutants:
    schedule: Schedule
    """The children that kept to the limits."""
    inputs: Arrays
    gradient_costs: Array
    """Executions, by mutator."""


Results: TypeAlias = Callable[[], tuple[Mutants, Execution | None]]
"""Waits for a job to be done."""


class Stage(Protocol):
    """Where mutants are made and run: in this process, or on the workers."""

    def can_overlap(self, rows: int, corpus: Corpus) -> bool:
        """Whether it gains by being given such a job before the last one's results are taken in."""

    def start(self, job: Job, corpus: Corpus) -> Results:
        """The corpus may grow until the results are in, but must not be pruned."""


@dataclass(frozen=True, kw_only=True)
class MutationStage:
    targets: Mapping[Component, tuple[str, ...]]
    limits: Limits
    executor: Executor
    gradients: Gradients | None
    randomness: Randomness

    @property
    def learners(self) -> list[str]:
        """The mutators with state, which must see each batch's outcome before the next is made."""
        return [m.name for m in self.targets if m.has("observe") or m.has("save_state")]

    def can_overlap(self, rows: int, corpus: Corpus) -> bool:
        # A large model keeps every core busy, and its batches take too long to do several at once.
        is_quick = rows >= _FEWEST_TO_OVERLAP and not self.executor.is_large
        return is_quick and not self.learners and self._is_threaded(rows, corpus)

    def start(self, job: Job, corpus: Corpus) -> Results:
        made = self._begin(job, corpus)
        return lambda: (new := made(), self.run(new.inputs, new.schedule.seed_ids, job.watch))

    def run(self, inputs: Arrays, seed_ids: Array, watch: Watch) -> Execution | None:
        return self.executor.execute_mutants(inputs, seed_ids, watch) if len(seed_ids) else None

    def mutate(self, job: Job, corpus: Corpus) -> Mutants:
        return self._begin(job, corpus)()

    def _is_threaded(self, rows: int, corpus: Corpus) -> bool:
        return self.limits.is_thread_safe and rows >= block_size(corpus)

    def _begin(self, job: Job, corpus: Corpus) -> Callable[[], Mutants]:
        """Start on what threads may do, and return a function that does the rest."""
        count, quota = len(job.schedule), GradientQuota(job.spare)
        journal = self.executor.guard.journal  # Rows that are made in it need no copy.
        room_for = journal.room if journal else empty_like_rows
        inputs = {
            n: np.empty(count, object) if is_ragged(c) else room_for(c, count)
            for n, c in corpus.inputs.items()
        }
        valid, costs = np.empty(count, bool), np.zeros(len(self.targets), int)
        make = partial(self._make, job, corpus, quota, inputs, valid)
        ends = np.searchsorted(job.schedule.mutator_ids, np.arange(len(costs) + 1)).tolist()
        shares = {m: slice(*pair) for m, pair in zip(self.targets, pairwise(ends), strict=True)}
        threaded = [*filter(may_thread, shares)] if self._is_threaded(count, corpus) else []
        blocks = {m: enumerate(blocks_of(shares[m], corpus)) for m in threaded}
        wait = in_background([partial(make, m, *block) for m in threaded for block in blocks[m]])

        def finish() -> Mutants:
            for mutator_id, (mutator, rows) in enumerate(shares.items()):
                if rows.start < rows.stop and mutator not in threaded:
                    before = quota.spent
                    make(mutator, 0, rows)
                    costs[mutator_id] = quota.spent - before
            wait()
            kept = slice(None) if valid.all() else valid
            schedule = job.schedule.take(kept)
            return Mutants(schedule=schedule, inputs=take(inputs, kept), gradient_costs=costs)

        return finish

    def _make(
        self,
        job: Job,
        corpus: Corpus,
        quota: GradientQuota,
        inputs: Arrays,
        valid: Array,
        mutator: Component,
        block: int,
        rows: slice,
    ) -> None:
        """Fill these rows of `inputs` and of `valid`."""
        mine, owner = job.schedule.take(rows), (job.iteration, mutator, job.share, block)
        rng = Lazy(cache(partial(self.randomness.for_iteration, *owner)))
        room = {name: column[rows] for name, column in inputs.items()}
        varying = {name: corpus.inputs[name][mine.parents] for name in self.limits.axes.by_column}
        groups: Sequence[Array | slice] = shape_groups(varying) or (slice(None),)
        for alike in groups:
            part = mine.take(alike)
            children = self._ask(mutator, replace(job, schedule=part), corpus, rng, quota)
            # Each mutator's rows are limited at once, while they are still in the cache.
            children, valid[rows][alike] = self.limits.enforce(
                children, part.seed_ids, None if varying else room
            )
            for name, column in children.items():
                put(room[name], alike, column)

    def _ask(
        self, mutator: Component, job: Job, corpus: Corpus, rng: Lazy, quota: GradientQuota
    ) -> Arrays:
        schedule = job.schedule
        limits, seed_ids, signals = self.limits, schedule.seed_ids, schedule.signals
        inputs = take(corpus.inputs, schedule.parents)
        numeric = [name for name in self.targets[mutator] if name in limits.ranges]

        def gradient(rows: Arrays, stand_in_for: Array) -> Arrays:
            assert self.gradients is not None
            whole = self._merged(mutator, take(inputs, stand_in_for), rows)
            watch = job.watch & Watch.RISKS
            return self.gradients(
                whole, seed_ids[stand_in_for], signals[stand_in_for], job.targets, watch, quota
            )

        def measure(rows: Arrays, stand_in_for: Array) -> Mapping[str, Decision]:
            whole, own = (
                self._merged(mutator, take(inputs, stand_in_for), rows),
                seed_ids[stand_in_for],
            )
            whole, valid = limits.enforce(whole, own)
            if not (job.watch and valid.all() and quota.affords(len(own))):
                return {}
            quota.spent += len(own)
            return self.executor.execute(whole, own, job.watch).model.decisions

        def previous() -> Arrays:
            rows = take(corpus.inputs, parents_of(corpus, schedule.parents))
            return frozen(fitted_like(rows, inputs))

        with np.errstate(all="ignore"):  # The limits bring infinities back, and drop NaN.
            changed = mutator.call(
                "mutate",
                inputs=inputs,
                seeds=Lazy(lambda: limits.seeds_like(inputs, seed_ids)),
                ranges=MappingProxyType({name: limits.ranges[name] for name in numeric}),
                rng=rng,
                bounds=Lazy(
                    lambda: {name: limits.bounds(name, inputs, seed_ids) for name in numeric}
                ),
                previous=Lazy(previous),
                corpus=Lazy(lambda: _seen_in_size(corpus, inputs)),
                seed_ids=read_only(seed_ids),
                signals=read_only(signals),
                gradient=gradient if self.gradients else None,
                goals=Lazy(lambda: [job.targets.get(each, ()) for each in signals.tolist()]),
                measure=measure,
            )
        return self._merged(mutator, inputs, changed)

    def _merged(self, mutator: Component, parents: Arrays, changed: object) -> Arrays:
        """Return the parents with a mutator's changes, once those are checked."""
        mutated = self.limits.mutated
        if changed is None:
            raise mutator.fault("returned nothing from mutate(). Is a return statement missing?")
        if not isinstance(changed, Mapping) or not changed.keys() & set(mutated):
            raise mutator.fault(
                f"must return a mapping from names to arrays, with one of {list(mutated)} in it."
            )
        children = dict(parents)
        for name, values in changed.items():
            if name not in parents:
                raise mutator.fault(f"returned {name!r}, which is not one of {list(parents)}.")
            parent, axes = parents[name], self.limits.columns[name].axes
            if name in mutated or (axes and np.shape(values) != parent.shape):
                child = children[name] = mutator.rows(values, len(parent), f"the column {name!r}")
                kinds = NUMERIC_KINDS if parent.dtype.kind in NUMERIC_KINDS else "T"
                sides = zip(axes or repeat(None), child.shape[1:], parent.shape[1:], strict=False)
                fits = child.ndim == parent.ndim and all(
                    new and (axis or new == old) for axis, new, old in sides
                )
                if not fits or child.dtype.kind not in kinds:
                    raise mutator.fault(
                        f"turned {name!r} from {parent.dtype} of shape {parent.shape} into "
                        f"{child.dtype} of shape {child.shape}."
                    )
                if name not in mutated:
                    children[name] = child.astype(parent.dtype)
        return self.limits.axes.settled(parents, children)


@dataclass(frozen=True)
class _InSize:
    """A ragged column whose rows come out in one size."""

    column: Array
    row_shape: Shape

    def __len__(self) -> int:
        return len(self.column)

    def __getitem__(self, rows: Any) -> Array:
        chosen = np.arange(len(self))[rows]
        found = fitted(self.column[np.ravel(chosen)], self.row_shape)
        return found.reshape(*np.shape(chosen), *self.row_shape)


def _seen_in_size(corpus: Corpus, parents: Arrays) -> Corpus:
    sized: Any = {
        n: _InSize(c, parents[n].shape[1:]) for n, c in corpus.inputs.items() if is_ragged(c)
    }
    return replace(corpus, inputs={**corpus.inputs, **sized}) if sized else corpus
