"""Makes the children that a step has ordered, and runs them. A worker does just this."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from tensorfuzz_core.arrays import (
    NUMERIC_KINDS,
    Array,
    Arrays,
    Deferred,
    concatenate,
    read_only,
    take,
)
from tensorfuzz_core.component import Component, Lazy
from tensorfuzz_core.corpus import parents_of
from tensorfuzz_core.evaluation import Evaluation, Evaluator
from tensorfuzz_core.exchange import Corpus
from tensorfuzz_core.gradients import Allowance, Gradients
from tensorfuzz_core.limits import Limits
from tensorfuzz_core.mutation import Order
from tensorfuzz_core.randomness import Randomness

_MOST_PORTIONS, _FEWEST_ROWS, _FEWEST_BYTES = 4, 256, 2**19


@dataclass(frozen=True, kw_only=True)
class Job:
    """With the corpus, this settles the children exactly, so a lost job can be done again."""

    order: Order
    step: int
    spare: int | None
    """The executions that gradients may take."""
    share: int = 0
    """Sets it apart from the step's other jobs."""


@dataclass(frozen=True, kw_only=True)
class Brood:
    order: Order
    """The children that kept to the limits."""
    inputs: Arrays
    gradient_costs: Array
    """Executions, by mutator."""


class _Litter(NamedTuple):
    """One mutator's children, and where they stand in the order."""

    start: int
    end: int
    children: Future[Arrays]


def joined(
    broods: Sequence[Brood], runs: Sequence[Evaluation | None]
) -> tuple[Brood, Evaluation | None]:
    """Join the parts of a step. Their inputs are not copied, since few are ever read again."""
    ran = [run for run in runs if run is not None]
    if len(broods) == 1:
        return broods[0], ran[0] if ran else None
    order = Order.joined([brood.order for brood in broods])
    inputs = Deferred.joining([brood.inputs for brood in broods], [len(b.order) for b in broods])
    costs = np.sum([brood.gradient_costs for brood in broods], axis=0)
    brood = Brood(order=order, inputs=inputs, gradient_costs=costs)
    return brood, Evaluation.joined(ran, inputs) if ran else None


@dataclass(frozen=True, kw_only=True)
class Breeder:
    targets: Mapping[Component, tuple[str, ...]]
    limits: Limits
    evaluator: Evaluator
    gradients: Gradients | None
    randomness: Randomness
    tapped: bool
    overlaps: bool
    """Whether mutators may work on a second thread while the model runs."""

    def produce(self, job: Job, corpus: Corpus) -> tuple[Brood, Evaluation | None]:
        broods, runs = [], []
        with self._portions(job, corpus) as portions:
            for brood in portions:
                broods.append(brood)
                runs.append(self.run(brood.inputs, brood.order.seed_ids))
        return joined(broods, runs)

    def breed(self, job: Job, corpus: Corpus) -> Brood:
        with self._portions(job, corpus) as portions:
            return joined(list(portions), [])[0]

    def run(self, inputs: Arrays, seed_ids: Array) -> Evaluation | None:
        return self.evaluator.evaluate(inputs, seed_ids, self.tapped) if len(seed_ids) else None

    @contextmanager
    def _portions(self, job: Job, corpus: Corpus) -> Iterator[Iterator[Brood]]:
        """Yield a large job in portions, so that the model can start before the mutators end."""
        count = len(job.order)
        size = count * sum(column[:1].nbytes for column in corpus.inputs.values())
        portions = max(1, min(_MOST_PORTIONS, count // _FEWEST_ROWS, size // _FEWEST_BYTES))
        ends = [count * number // portions for number in range(portions + 1)]
        helper = ThreadPoolExecutor(1) if self.overlaps and portions > 1 else None
        try:
            litters, costs = self._litters(job, corpus, helper)
            yield (
                self._portion(job.order, litters, start, end, costs * (start == 0))
                for start, end in pairwise(ends)
            )
        finally:
            if helper:
                helper.shutdown(cancel_futures=True)

    def _litters(
        self, job: Job, corpus: Corpus, helper: ThreadPoolExecutor | None
    ) -> tuple[list[_Litter], Array]:
        allowance, costs = Allowance(job.spare), np.zeros(len(self.targets), int)
        ends = np.searchsorted(job.order.makers, np.arange(len(costs) + 1)).tolist()
        litters, ours = [], []
        for maker, (mutator, (start, end)) in enumerate(
            zip(self.targets, pairwise(ends), strict=True)
        ):
            if start < end:
                rng = Lazy(partial(self.randomness.for_step, job.step, mutator, job.share))
                ask = partial(
                    self._ask, mutator, job.order.take(slice(start, end)), corpus, rng, allowance
                )
                # The model is only ever called from the thread that the user called us from.
                if helper and not mutator.wants("mutate", "gradient"):
                    litters.append(_Litter(start, end, helper.submit(ask)))
                else:
                    litters.append(_Litter(start, end, Future()))
                    ours.append((maker, ask, litters[-1].children))
        for maker, ask, children in ours:
            before = allowance.spent
            children.set_result(ask())
            costs[maker] = allowance.spent - before
        return litters, costs

    def _portion(
        self, order: Order, litters: list[_Litter], start: int, end: int, costs: Array
    ) -> Brood:
        pieces = [
            take(each.children.result(), slice(max(0, start - each.start), end - each.start))
            for each in litters
            if each.start < end and start < each.end
        ]
        order = order.take(slice(start, end))
        inputs, valid = self.limits.enforce(concatenate(pieces), order.seed_ids)
        if not valid.all():
            order, inputs = order.take(valid), take(inputs, valid)
        return Brood(order=order, inputs=inputs, gradient_costs=costs)

    def _ask(
        self, mutator: Component, order: Order, corpus: Corpus, rng: Lazy, allowance: Allowance
    ) -> Arrays:
        limits, seed_ids, signals = self.limits, order.seed_ids, order.signals
        inputs = take(corpus.inputs, order.parents)
        numeric = [name for name in self.targets[mutator] if name in limits.ranges]

        def gradient(rows: Arrays, stand_in_for: Array) -> Arrays:
            assert self.gradients is not None
            whole = self._merged(mutator, take(inputs, stand_in_for), rows)
            return self.gradients(whole, seed_ids[stand_in_for], signals[stand_in_for], allowance)

        with np.errstate(all="ignore"):  # The limits bring infinities back, and drop NaN.
            changed = mutator.call(
                "mutate",
                inputs=inputs,
                seeds=Lazy(lambda: take(limits.seeds, seed_ids)),
                ranges=MappingProxyType({name: limits.ranges[name] for name in numeric}),
                rng=rng,
                bounds=Lazy(lambda: {name: limits.bounds(name, seed_ids) for name in numeric}),
                previous=Lazy(lambda: take(corpus.inputs, parents_of(corpus, order.parents))),
                corpus=corpus,
                seed_ids=read_only(seed_ids),
                signals=read_only(signals),
                gradient=gradient if self.gradients else None,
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
            if name in mutated:
                parent = parents[name]
                child = children[name] = mutator.rows(values, len(parent), f"the column {name!r}")
                kinds = NUMERIC_KINDS if parent.dtype.kind in NUMERIC_KINDS else "T"
                if child.shape != parent.shape or child.dtype.kind not in kinds:
                    raise mutator.fault(
                        f"turned {name!r} from {parent.dtype} of shape {parent.shape} into "
                        f"{child.dtype} of shape {child.shape}."
                    )
        return children
