"""One comparison of a model with its source. It is made once, and then only read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np

from tensorfuzz import Arrays, Bench, Context
from tensorfuzz.comparing.memo import Memo
from tensorfuzz.comparing.mode_choice import ModeChoice
from tensorfuzz.comparing.modes import BlackBox, Mode, Rounded
from tensorfuzz.comparing.options import BudgetOptions, DefectOptions
from tensorfuzz.comparing.seeds import Seed, evenly
from tensorfuzz.comparing.twin.twin import Twin
from tensorfuzz.metrics import choosing, thresholds
from tensorfuzz.metrics.errors import Metric

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    context: Context
    bench: Bench
    metric: Metric
    mode: Mode
    seeds: Sequence[Seed]
    """A sample, if there are many."""
    unbudgeted: tuple[str, ...]
    """The outputs for which the user has set no budget."""
    masked: tuple[str, ...]
    """The outputs in which the source has -inf on the seeds, in some places and never in all."""
    is_random: bool
    """The model gives a seed another result on each call, and its source does not."""
    memo: Memo = field(default_factory=Memo)

    @property
    def twin(self) -> Twin | None:
        return self.mode.twin

    def lifted(self, rows: Arrays) -> Arrays:
        """Return what the twin gives."""
        assert self.twin is not None
        return self.memo("lifted", rows, self.twin.run)

    def expected(self, rows: Arrays, reference: Arrays) -> Arrays:
        """Return what the twin should give, where the source gave `reference`."""
        if not (isinstance(self.mode, Rounded) and self.mode.source_rounds):
            return reference
        return self.memo("source", rows, lambda some: self.bench.reference.walk(some, {}, None))

    def derived(self, make: Callable[["Comparison"], _T]) -> _T:
        """Return something that follows from this comparison, and is costly to work out."""
        return self.bench.once((make, self), partial(make, self))


def comparison_of(context: Context, outputs: Sequence[str] | None = None) -> Comparison:
    """Any objective may ask first. `outputs` are compared unless the user has listed others."""
    every = context.objectives
    options = next((each for each in every if isinstance(each, DefectOptions)), DefectOptions())
    names, _ = choosing.paired_outputs(options.output or outputs, context, "objectives.defect")
    assert context.bench is not None
    with np.errstate(all="ignore"):
        make = partial(_compare, context, context.bench, names, options.tolerance)
        return context.bench.once((Comparison, *names), make)


def _compare(
    context: Context, bench: Bench, names: Sequence[str], tolerance: float | None
) -> Comparison:
    budgets = [each for each in context.objectives if isinstance(each, BudgetOptions)]
    metric = Metric(context, names, has_classes=any(each.limits_labels for each in budgets))
    budgeted = {name for each in budgets for name in each.covers(metric)}
    ids = evenly(list(bench.seeds), thresholds.SEEDS_TO_SURVEY)
    seeds = [Seed(at, *bench.seeds[at]) for at in ids]
    choice = ModeChoice(context, metric, seeds, tolerance)
    mode = choice.choose(has_budget=bool(budgeted))
    source_is_random = isinstance(mode, BlackBox) and mode.source_is_random
    return Comparison(
        context=context,
        bench=choice.bench,
        metric=metric,
        mode=mode,
        seeds=seeds,
        unbudgeted=tuple(name for name in names if name not in budgeted),
        masked=tuple(name for name in metric.floats if _is_masked(seeds, name)),
        is_random=not source_is_random and choice.variation(bench.model.predict) > mode.tolerance,
    )


def _is_masked(seeds: Sequence[Seed], name: str) -> bool:
    places = [seed.reference[name] == -np.inf for seed in seeds if seed.reference[name].size]
    return any(each.any() for each in places) and not any(each.all() for each in places)
