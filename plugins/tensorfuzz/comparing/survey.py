"""What the seeds show as a whole. Some causes fail a model only by how many seeds they affect."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz._outputs import take
from tensorfuzz.comparing.classifier import Cause, Causes, Effect
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.memo import are_equal
from tensorfuzz.comparing.modes import Rounded
from tensorfuzz.comparing.seeds import evenly, most_outliers
from tensorfuzz.metrics import thresholds


@dataclass(frozen=True)
class Survey:
    """Seeds go by their ids."""

    errors: Mapping[int, float]
    failing: Mapping[Cause, Mapping[int, float]]
    """For each cause that fails the model: the error that it gives each seed."""
    excused: Mapping[Cause, int]
    """For each of the others: how many seeds it affects, mildly."""


def survey(comparison: Comparison) -> Survey:
    seeds, metric = comparison.bench.seeds, comparison.metric
    errors = {at: float(metric.error(*seed[1:])[0]) for at, seed in seeds.items()}
    failing, excused = dict[Cause, Mapping[int, float]](), dict[Cause, int]()
    if not isinstance(comparison.mode, Rounded):
        return Survey(errors, failing, excused)
    least = thresholds.SHOWS_IN_THE_MODEL * thresholds.RTOLS["float16"]
    suspects = sorted((at for at in errors if errors[at] > least), key=lambda at: -errors[at])
    # The sample counts the affected seeds. The worst join it, since one of them may be ruined.
    sample = evenly(suspects, thresholds.SEEDS_TO_SURVEY)
    chosen = dict.fromkeys([*suspects[: thresholds.SEEDS_TO_SAMPLE], *sample])
    # If the time runs out, the counts are too low. So what fails would fail with more time too.
    with comparison.context.on_the_clock() as has_time:
        effects = {at: _effects(Causes(comparison, *seeds[at])) for at in chosen if has_time()}
    for cause in (Cause.CLIPPING, Cause.COARSENESS, Cause.RUNTIME):
        affected = {at: each[cause] for at, each in effects.items() if each[cause].counts[0]}
        if not affected:
            continue
        count = max(len(affected), len(affected.keys() & sample) * len(suspects) // len(sample))
        if count <= most_outliers(len(seeds)) and all(
            each.is_mild[0] for each in affected.values()
        ):
            excused[cause] = count
        else:
            failing[cause] = {at: float(each.size[0]) for at, each in affected.items()}
    return Survey(errors, failing, excused if len(effects) == len(chosen) else {})


def among_seeds(
    comparison: Comparison, rows: Arrays, seed_ids: Array, chosen: Collection[int]
) -> Array:
    """Return a mask of the rows that are one of the chosen seeds, unchanged."""
    mask = np.isin(seed_ids, list(chosen))
    for at in np.flatnonzero(mask):
        mask[at] = are_equal(take(rows, [int(at)]), comparison.bench.seeds[int(seed_ids[at])][0])
    return mask


def seed_errors(comparison: Comparison, cause: Cause, rows: Arrays, seed_ids: Array) -> Array:
    """Return the error of each seed on which this cause fails the model. Other rows get NaN."""
    effects, found = (
        comparison.derived(survey).failing.get(cause, {}),
        np.full(len(seed_ids), np.nan),
    )
    hit = among_seeds(comparison, rows, seed_ids, effects)
    found[hit] = [effects[at] for at in seed_ids[hit]]
    return found


def _effects(causes: Causes) -> dict[Cause, Effect]:
    return {
        Cause.CLIPPING: causes.clipping,
        Cause.COARSENESS: causes.coarseness,
        Cause.RUNTIME: causes.departure,
    }
